"""Clips and bursts: decoding, cuts, key frames, and how neighbouring frames inform each other."""

"""Bursts and video: reading frames, and `coherent` smoothing of their logits."""

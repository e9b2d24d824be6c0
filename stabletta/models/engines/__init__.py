"""Engines run a network fast: pixels `[B, 3, H, W]` in, float32 logits `[B, C]` out."""

"""Engines run a network fast: pixels `[B, 3, H, W]` in, float32 logits and features `[B, C + D]` out."""

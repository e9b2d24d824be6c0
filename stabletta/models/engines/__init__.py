"""Engines run a network fast: pixels `[B, 3, H, W]` in, float32 logits and features `[B, C + D]` out."""

import gc
import os

# Data workers and ZeroGPU's workers are forked. One that freed an ONNX Runtime session which its parent had dropped
# would wait for ever for threads that only the parent has.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=gc.freeze)

"""The entry for Hugging Face Spaces."""

import os

if os.environ.get("SPACES_ZERO_GPU"):
    import spaces  # noqa: F401  It must come before anything starts CUDA.

from stabletta.ui.app import launch
from stabletta.ui.host import Host

if __name__ == "__main__":
    launch(Host.configured())

"""Make a pretrained image classifier better at test time, and see why."""

import lazy_loader

__version__ = "0.1.0"
# The names in __init__.pyi are imported on first use, since torch takes seconds and `--help` needs none of it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

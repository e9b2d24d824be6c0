"""Where the bundled assets and the cache are."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the assets inside the package; a checkout has them beside it.
ASSETS = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent / "assets"
EXAMPLES = ASSETS / "examples"
REFERENCE_PARTNER = EXAMPLES / "stream.jpg"

_SCRATCH: ContextVar[str | None] = ContextVar("scratch cache", default=None)


def example_photos() -> list[Path]:
    return sorted(EXAMPLES.glob("*.jpg"))


def cache_folder(kind: str) -> Path:
    root = _SCRATCH.get() or os.environ.get("STABLETTA_CACHE") or Path.home() / ".cache" / "stabletta"
    return Path(root) / kind


@contextmanager
def scratch_cache() -> Iterator[None]:
    """Delete what this thread caches inside the block when the block ends, however it ends."""
    with tempfile.TemporaryDirectory(prefix="stabletta-") as folder:
        token = _SCRATCH.set(folder)
        try:
            yield
        finally:
            _SCRATCH.reset(token)

"""Where the bundled assets and the cache are."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

PathLike = str | os.PathLike[str]

PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the assets inside the package; a checkout has them beside it.
ASSETS = PACKAGE / "assets" if (PACKAGE / "assets").is_dir() else PACKAGE.parent / "assets"
EXAMPLES = ASSETS / "examples"
REFERENCE_PARTNER = EXAMPLES / "stream.jpg"

_SCRATCH: ContextVar[Mapping[str, str] | None] = ContextVar("scratch folders", default=None)


def example_photos() -> list[Path]:
    return sorted(EXAMPLES.glob("*.jpg"))


def cache_folder(kind: str) -> Path:
    root = (_SCRATCH.get() or {}).get(kind) or os.environ.get("STABLETTA_CACHE") or Path.home() / ".cache" / "stabletta"
    return Path(root) / kind


def forget_old(cache: Path, days: int) -> None:
    """Delete the files and folders in a folder of the cache that have not changed for so many days, where possible."""
    for entry in cache.glob("*"):
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > days * 86400:
                (shutil.rmtree if entry.is_dir() else os.unlink)(entry)


@contextmanager
def cached_in(folder: Path | str, *kinds: str) -> Iterator[None]:
    """Put what this thread caches of these kinds inside the block in `folder`, and not in the user's cache."""
    token = _SCRATCH.set(dict.fromkeys(kinds, str(folder)))
    try:
        yield
    finally:
        _SCRATCH.reset(token)


@contextmanager
def scratch_cache(*kinds: str) -> Iterator[None]:
    """Delete what this thread caches of these kinds inside the block when the block ends, however it ends."""
    with tempfile.TemporaryDirectory(prefix="stabletta-") as folder, cached_in(folder, *kinds):
        yield

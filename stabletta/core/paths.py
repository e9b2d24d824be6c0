"""Where the bundled assets and the cache are."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the assets inside the package; a checkout has them beside it.
ASSETS = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent / "assets"
EXAMPLES = ASSETS / "examples"
REFERENCE_PARTNER = EXAMPLES / "stream.jpg"


def example_photos() -> list[Path]:
    return sorted(EXAMPLES.glob("*.jpg"))


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("STABLETTA_CACHE") or Path.home() / ".cache" / "stabletta") / kind

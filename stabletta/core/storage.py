"""Files that are whole or absent, and that carry a format number."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stabletta.core.errors import StablettaError, first_line

_UNFINISHED: set[Path] = set()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file that takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _UNFINISHED.add(scratch)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
            _UNFINISHED.discard(scratch)
    except OSError as error:
        raise StablettaError(f"Cannot write {path}: {error.strerror}. Finished files are intact.") from error


def discard_unfinished() -> None:
    """Delete the files that are being written, for a process that must end without unwinding."""
    for scratch in list(_UNFINISHED):
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_bytes(path, (json.dumps(content, indent=1, allow_nan=False) + "\n").encode())


def read_json(path: Path, kind: str, newest_format: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise StablettaError(f"Cannot read {path} as {kind}: {first_line(error)}") from error
    return checked_format(content, path, kind, newest_format)


def checked_format(content: object, path: Path, kind: str, newest_format: int) -> dict[str, Any]:
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise StablettaError(f"{path} is not {kind}: it has no format number.")
    if content["format"] > newest_format:
        raise StablettaError(f"{path} has format {content['format']}, from a newer stabletta. Upgrade to read it.")
    return content

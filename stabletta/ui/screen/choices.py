"""What a visitor has chosen, as one tab sees it."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stabletta.core.errors import StablettaError
from stabletta.ui.screen.jobs import Pending

SHARED = ("tab", "attempt", "photo", "corruption", "severity", "names")
"""These choices are the same in every tab. Any other belongs to one."""

Reader = Callable[[Any], Any]
"""A function that turns whatever a browser sent, or None, into a valid value."""


def full_name(tab: str, name: str) -> str:
    return name if name in SHARED else f"{tab}-{name}"


def stamp(*values: object) -> str:
    """Return a short digest of the values, such as the choices under which a button was pressed."""
    return hashlib.sha256(repr(values).encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True)
class Choices:
    tab: str
    readers: Mapping[str, Reader]
    sent: Mapping[str, Any]
    uploads: Mapping[str, Any] = field(default_factory=dict)
    """The `names` of each upload's files, and later their `paths` or a `problem`, under the value of its choice."""
    uploaded: Collection[str] = ()
    """The only paths that a visitor may name."""
    lost: set[str] = field(default_factory=set)
    """Uploads that the server has deleted, and that the browser must send again."""

    def __getitem__(self, name: str) -> Any:
        key = full_name(self.tab, name)
        return self.readers[key](self.sent.get(key))

    def file_names(self, name: str) -> list[str]:
        return [str(one) for one in self.uploads.get(self[name], {}).get("names", ())]

    def files(self, name: str) -> tuple[Path, ...]:
        upload = self.uploads.get(self[name])
        if upload is None:
            return ()
        if upload.get("problem"):
            raise StablettaError(str(upload["problem"]))
        paths = upload.get("paths")
        if paths and all(path in self.uploaded and _keep(path) for path in paths):
            return tuple(map(Path, paths))
        self.lost.update([self[name]] if paths else [])
        raise Pending("Uploading…")


def _keep(path: str) -> bool:
    """Renew an upload, which Gradio deletes by its age, and tell whether it exists. Its times do not change."""
    try:
        times = Path(path).stat()
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    except OSError:
        return False
    return True

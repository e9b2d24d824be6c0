"""What a visitor has chosen, as one tab sees it."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stabletta.core.errors import StablettaError
from stabletta.ui.screen.jobs import Pending
from stabletta.ui.uploads import Upload, renewed

_SHARED = ("tab", "attempt", "stray", "photo", "corruption", "severity", "names")
"""These choices are the same in every tab. Any other belongs to one."""
# Trying a corruption on a photo must not stop an evaluation.
_NOT_SHARED = ("evaluate-corruption", "evaluate-severity")

Reader = Callable[[Any], Any]
"""A function that turns whatever a browser sent, or None, into a valid value."""


def full_name(tab: str, name: str) -> str:
    own = f"{tab}-{name}"
    return name if name in _SHARED and own not in _NOT_SHARED else own


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def stamp(*values: object) -> str:
    """Return a short digest of the values, such as the choices under which a button was pressed."""
    return digest(repr(values))


@dataclass(frozen=True)
class Choices:
    """The valid value of each choice. A drawing may set one too, and the browser then holds and shows that value."""

    tab: str
    readers: Mapping[str, Reader]
    sent: Mapping[str, Any]
    made: dict[str, Any] = field(default_factory=dict)
    """The choices that the drawing has set, by their full names."""
    missing: set[str] = field(default_factory=set)
    """The keys of the uploads that the browser must send: they have not arrived, or the server has deleted them."""

    def __getitem__(self, name: str) -> Any:
        key = full_name(self.tab, name)
        return self.readers[key](self.made.get(key, self.sent.get(key)))

    def __setitem__(self, name: str, value: Any) -> None:
        self.made[full_name(self.tab, name)] = value

    def of(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self[name] for name in names}

    def next_press(self) -> str:
        """Take the earliest press of a button that no drawing has dealt with, and return its name."""
        first, *later = self["pressed"] or [""]
        self["pressed"] = later
        return str(first)

    def upload(self, name: str) -> Upload | None:
        return Upload.read(self[name])

    def files(self, name: str) -> tuple[Path, ...]:
        """Return the files that were uploaded for this choice, or raise `Pending` while they are on their way."""
        upload = self.upload(name)
        if upload is None:
            return ()
        if upload.problem:
            raise StablettaError(upload.problem)
        if upload.paths and renewed(*upload.paths):
            return tuple(map(Path, upload.paths))
        self.missing.add(upload.key)
        raise Pending("Uploading…")

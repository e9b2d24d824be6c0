"""Where the Label tab's labels are kept.

The browser writes each label to its own storage first, on a shelf, and sends the shelves with every request. Labels for
uploads stay there and nowhere else. Those for the host's folder go into its table, and the browser then drops them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from stabletta.core.errors import StablettaError
from stabletta.core.text import counted
from stabletta.labelling.evidence import Evidence
from stabletta.labelling.label_table import Entry, read_entries, save_entries
from stabletta.ui.screen.choices import digest

_UPLOADS = "uploads"
_LONGEST_LABEL = 200
_LATEST_TIME = 10**14


@dataclass(frozen=True)
class Kept:
    """All the labels for some pictures, and what the browser has to know about them."""

    shelf: str
    entries: Mapping[str, Entry]
    receipts: Mapping[str, int] = field(default_factory=dict)
    """The browser's own time for each label that is now in the table."""
    problem: str = ""


def keep(shelves: Mapping[str, Any], evidence: Evidence, table: Path | None) -> Kept:
    """Take in what the browser has sent, and save it if there is a table."""
    if table is None:
        return Kept(_UPLOADS, _entries(shelves.get(_UPLOADS), evidence))
    # Another folder may be served at the same address tomorrow.
    shelf = digest(str(table.resolve()))
    sent = _entries(shelves.get(shelf), evidence)
    try:
        if sent:
            save_entries(table, sent)
    except StablettaError as error:
        waiting = f"{counted(len(sent), 'label')} will wait in this browser until the table can be saved."
        return Kept(shelf, {**_stored_in(table), **sent}, problem=f"{error} {waiting}")
    return Kept(shelf, _stored_in(table), {key: round(1000 * entry.time) for key, entry in sent.items()})


def _entries(shelf: object, evidence: Evidence) -> dict[str, Entry]:
    """Return the valid entries of a shelf that are for these pictures."""
    entries = {}
    for key, one in shelf.items() if isinstance(shelf, dict) else ():
        label, time = (one.get("label"), one.get("time")) if isinstance(one, dict) else (None, None)
        if key in evidence.rows and isinstance(label, str) and isinstance(time, int) and 0 <= time < _LATEST_TIME:
            file = evidence.pictures.names[evidence.rows[key]]
            entries[key] = Entry(file, label.strip()[:_LONGEST_LABEL], time / 1000, bool(one.get("confirmed")))
    return entries


def _stored_in(table: Path) -> Mapping[str, Entry]:
    """Return a table's entries. It is read again only when it has changed."""
    if not table.exists():
        return {}
    status = table.stat()
    return _read(table, status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _read(table: Path, *_version: int) -> Mapping[str, Entry]:
    return read_entries(table)

"""Where the Label tab's labels are kept.

The browser writes each label to its own storage first, on a shelf, and sends the shelves with every request. Labels for
uploads stay there and nowhere else. Those for the host's folder go into its table, and the browser then drops them.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from stabletta.labelling.evidence import Evidence
from stabletta.labelling.label_table import Entry, read_entries
from stabletta.ui.screen.choices import digest

UPLOADS = "uploads"
_LONGEST_LABEL = 200
_LATEST_TIME = 1e11


def shelf_of(table: Path) -> str:
    """Name the shelf for a folder. Another folder may be served at the same address tomorrow."""
    return digest(str(table.resolve()))


def sent_entries(shelves: Mapping[str, Any], shelf: str, evidence: Evidence) -> dict[str, Entry]:
    """Return the valid entries that the browser holds for these pictures."""
    sent, entries = shelves.get(shelf), {}
    for key, one in sent.items() if isinstance(sent, dict) else ():
        label, time = (one.get("label"), one.get("time")) if isinstance(one, dict) else (None, None)
        is_valid = isinstance(label, str) and isinstance(time, int | float) and math.isfinite(time)
        if is_valid and key in evidence.rows:
            file, seconds = evidence.pictures.names[evidence.rows[key]], min(max(one["time"] / 1000, 0), _LATEST_TIME)
            entries[key] = Entry(file, one["label"].strip()[:_LONGEST_LABEL], seconds, bool(one.get("confirmed")))
    return entries


def stored_in(table: Path) -> Mapping[str, Entry]:
    """Return a table's entries. It is read again only when it has changed."""
    if not table.exists():
        return {}
    status = table.stat()
    return _read(table, status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _read(table: Path, *_version: int) -> Mapping[str, Entry]:
    return read_entries(table)

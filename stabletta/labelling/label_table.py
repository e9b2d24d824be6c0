"""The plain table in which the app keeps a folder's labels. It is the user's: rows and columns are never dropped."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from stabletta.core.errors import StablettaError
from stabletta.core.overwriting import require_writable
from stabletta.core.paths import cache_folder
from stabletta.core.records import Record, write_records
from stabletta.data.table_files import TableFile, read_records

FORMAT = 1
NAME = "stabletta-labels.csv"
_COLUMNS = ("file", "your_label", "confirmed", "time", "picture", "format")


@dataclass(frozen=True)
class Entry:
    """The latest word on one picture."""

    file: str
    label: str
    """It is empty if the label was taken back."""
    time: float = 0
    """In seconds since 1970. Of two entries for a picture, the later one holds."""
    confirmed: bool = False
    """Whether the user has kept the label after it was called suspect."""


def table_for(pictures: Path) -> Path:
    """Return where the labels of a folder or an archive are kept: with it or, if that is read-only, here."""
    named = f"{pictures.resolve().name}.{NAME}"
    own, here = pictures / NAME if pictures.is_dir() else pictures.with_name(named), Path(named)
    if own.is_file():
        return own
    try:
        require_writable(own.parent, own)
    except StablettaError:
        return here
    return own


def read_entries(table: TableFile) -> dict[str, Entry]:
    """Return the entries by their pictures' keys. A row that was typed in without a key goes by its file's name."""
    return {key: _entry(row) for key, row in _rows(table).items()}


def save_entries(table: Path, entries: Mapping[str, Entry]) -> None:
    """Add entries, unless the table has later ones. Several windows and servers may do so at once."""
    lock = cache_folder("locks") / hashlib.sha256(bytes(table.resolve())).hexdigest()[:32]
    require_writable(lock.parent, table)
    with FileLock(lock):
        rows = _rows(table)
        later = {key: new for key, new in entries.items() if key not in rows or new.time > _entry(rows[key]).time}
        if later:
            for (key, entry), row in zip(later.items(), as_records(later), strict=True):
                rows[key] = {**rows.get(key, {}), **rows.pop(entry.file, {}), **row}
            columns = dict.fromkeys([*_COLUMNS, *(column for row in rows.values() for column in row)], "")
            write_records(table, (columns | row for row in rows.values()))


def as_records(entries: Mapping[str, Entry]) -> Iterator[Record]:
    for key, entry in entries.items():
        time = datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="milliseconds")
        yield dict(zip(_COLUMNS, (entry.file, entry.label, "yes" * entry.confirmed, time, key, FORMAT), strict=True))


def by_row(entries: Mapping[str, Entry], keys: Sequence[str], names: Sequence[str]) -> dict[int, Entry]:
    """Return the entries of the pictures that have these keys and names.

    A row that was typed in comes first. It is the later one, since saving a label replaces it.
    """
    found = (entries.get(name) or entries.get(key) for key, name in zip(keys, names, strict=True))
    return {row: entry for row, entry in enumerate(found) if entry}


def _rows(table: TableFile) -> dict[str, dict[str, str]]:
    if isinstance(table, Path) and not table.exists():
        return {}
    rows = read_records(table, ("file", "your_label"))
    newest = max((int(row["format"]) for row in rows if row.get("format", "").isdecimal()), default=FORMAT)
    if newest > FORMAT:
        raise StablettaError(f"{table} has format {newest}, from a newer stabletta. Upgrade to read it.")
    keyed: dict[str, dict[str, str]] = {}
    for number, row in enumerate(rows):
        key = row.get("picture") or row["file"] or f"row {number}"
        if keyed.setdefault(key, row) != row:
            raise StablettaError(f"{table} has two rows for {row['file']}. Keep one.")
    return keyed


def _entry(row: Mapping[str, str]) -> Entry:
    time = 0.0
    with suppress(ValueError):  # A row that was typed in has no time.
        time = datetime.fromisoformat(row.get("time", "")).timestamp()
    return Entry(row["file"], row["your_label"], time, bool(row.get("confirmed")))

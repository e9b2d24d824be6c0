"""The labels that a user has given so far: in a file of their own, in Python, or in the app."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stabletta.core.errors import StablettaError
from stabletta.core.text import listing
from stabletta.data.table_files import read_records
from stabletta.data.tables import FileNames, Table, labels_by_line
from stabletta.labelling.evidence import Evidence
from stabletta.labelling.label_table import Entry, by_row

LabelSource = str | os.PathLike[str] | Mapping[str, str | int] | None


@dataclass(frozen=True)
class Given:
    """Labels by the picture's name, and when they were given."""

    labels: Mapping[str, str] = field(default_factory=dict)
    time: float = math.inf

    @classmethod
    def read(cls, source: LabelSource, names: Sequence[str]) -> "Given":
        """Read a table, or a dictionary from files to labels. A blank label is none."""
        if source is None:
            return cls()
        if not isinstance(source, Mapping):
            path = Path(source)
            return cls(labels_by_line(path, names) or Table(path, names).labels(), path.stat().st_mtime)
        files, labels = FileNames(names), {}
        for file, label in source.items():
            found = files.find(os.fspath(file))
            if len(found) != 1:
                raise StablettaError(
                    f"{file} names {len(found) or 'none'} of the pictures. Give its path in the folder."
                )
            if label is not None and str(label).strip():
                labels[found[0]] = str(label).strip()
        return cls(labels)


@dataclass(frozen=True)
class Merged:
    """The labels that hold, by the picture's row."""

    entries: Mapping[int, Entry]
    notes: Sequence[str]
    """Sentences about the labels that do not hold."""

    @classmethod
    def of(cls, evidence: Evidence, given: Given, saved: Mapping[str, Entry]) -> "Merged":
        """Join a file's labels and the app's. Where they differ, the later one holds."""
        names, notes, differing = evidence.pictures.names, [], []
        entries = by_row(saved, evidence.keys, names)
        known = {*evidence.keys, *names}
        gone = [entry.file for key, entry in saved.items() if entry.label and key not in known]
        if gone:
            notes.append(
                f"Saved labels are kept but not used, since their files have changed or gone: {listing(gone)}."
            )
        for row, name in enumerate(names):
            label, own = given.labels.get(name), entries.get(row)
            if label and not (own and own.label == label):
                differing += [name] * bool(own and own.label)
                if own is None or own.time < given.time:
                    entries[row] = Entry(name, label)
        if differing:
            notes.append(f"The app's labels and the given ones differ, and the later hold: {listing(differing)}.")
        return cls({row: entry for row, entry in entries.items() if entry.label}, notes)

    @property
    def labels(self) -> dict[int, str]:
        return {row: entry.label for row, entry in self.entries.items()}

    @property
    def confirmed(self) -> list[int]:
        return [row for row, entry in self.entries.items() if entry.confirmed]


def require_kept(out: Path, labelled: Sequence[str]) -> None:
    """Refuse to replace an earlier table of answers if it holds a label that the new one would lack."""
    rows = read_records(out, ("file", "your_label")) if out.is_file() and out.stat().st_size else []
    files = FileNames(labelled)
    lost = [row["file"] for row in rows if row["your_label"] and not files.has(row["file"])]
    if lost:
        raise StablettaError(
            f"{out} holds labels of yours that would be lost, for {listing(lost, 3)}. "
            f"Give it as --labels too, or choose another --out."
        )

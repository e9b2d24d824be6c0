"""The labels that a user has given so far: in a file of their own, in Python, or in the app."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from stabletta.core.errors import StablettaError, warn
from stabletta.core.labels import normalised
from stabletta.core.text import listing
from stabletta.data.file_names import FileNames
from stabletta.data.table_files import read_records
from stabletta.data.tables import Table, labels_by_line
from stabletta.labelling.answers import Answers
from stabletta.labelling.evidence import Evidence
from stabletta.labelling.label_table import Entry, by_row

LabelSource = str | os.PathLike[str] | Mapping[str, str | int] | None
_COLUMNS_OF_ANSWERS = ("file", "label", "confidence", "your_label")


@dataclass(frozen=True)
class Given:
    """Labels by the picture's name, and when they were given."""

    labels: Mapping[str, str] = field(default_factory=dict)
    time: float = math.inf
    echoed: frozenset[str] = frozenset()
    """The pictures whose labels a table of answers only repeats. They are older than the file."""

    @classmethod
    def read(cls, source: LabelSource, names: Sequence[str]) -> "Given":
        """Read a table, or a dictionary from files to labels. A blank label is none."""
        if source is None:
            return cls()
        files = FileNames(names)
        if isinstance(source, Mapping):
            texts = {file: "" if label is None else str(label).strip() for file, label in source.items()}
            return cls({_one_picture(files, os.fspath(file)): text for file, text in texts.items() if text})
        path, echoed = Path(source), []
        labels = labels_by_line(path, names) or Table(path, names).labels()
        if not labels:
            warn(f"{path} holds no labels yet. In a table of answers, yours go in the column your_label.")
        with suppress(StablettaError):  # Any other table repeats nothing.
            rows = read_records(path, _COLUMNS_OF_ANSWERS)
            echoed = [name for row in rows if _is_echo(row) for name in files.find(row["file"])]
        return cls(labels, path.stat().st_mtime, frozenset(echoed))


@dataclass(frozen=True)
class Merged:
    """The labels that hold, by the picture's row."""

    entries: Mapping[int, Entry]
    notes: Sequence[str]
    """Sentences about the labels that do not hold."""
    photos: Mapping[str, str]
    """The own label of each photo of a burst that has one, by its name."""

    @classmethod
    def of(cls, evidence: Evidence, given: Given, saved: Mapping[str, Entry]) -> "Merged":
        """Join a file's labels and the app's. Where they differ, the later one holds.

        A burst takes the label of the photo that is asked for or, without one, that of its first labelled photo.
        """
        others = [(row, photo) for row, photos in evidence.bursts.items() for photo in photos[1:]]
        names = [*evidence.pictures.names, *(photo.name for _, photo in others)]
        keys, notes, differing = [*evidence.keys, *(photo.key for _, photo in others)], [], []
        entries, known = by_row(saved, keys, names), {*keys, *names}
        gone = [entry.file for key, entry in saved.items() if entry.label and key not in known]
        if gone:
            notes.append(f"Some labels are kept but not used, as their files have changed or gone: {listing(gone)}.")
        for row, name in enumerate(names):
            whole = evidence.scenes[row].video if row in evidence.scenes else name
            label, own = given.labels.get(name) or given.labels.get(whole), entries.get(row)
            if label and own is None:
                entries[row] = Entry(name, label)
            elif label and own and normalised(own.label) != normalised(label):
                is_later = given.time > own.time and name not in given.echoed
                entries[row] = Entry(name, label) if is_later else own
                differing.append(f"{name} ({entries[row].label or 'no label'})")
        if differing:
            notes.append(f"Where the app's labels and the given ones differ, the later hold: {listing(differing)}.")
        rows = [*evidence.bursts, *range(len(evidence), len(names))]
        photos = {names[row]: entries[row].label for row in rows if row in entries and entries[row].label}
        for place, (row, photo) in enumerate(others, len(evidence)):
            entry = entries.pop(place, None)
            if entry and photo.name in photos:
                entries.setdefault(row, entry)
        return cls({row: entry for row, entry in entries.items() if entry.label}, notes, photos)

    def answers(self, evidence: Evidence) -> Answers:
        return Answers.of(evidence, self.labels, self.confirmed, self.photos)

    @property
    def labels(self) -> dict[int, str]:
        return {row: entry.label for row, entry in self.entries.items()}

    @property
    def confirmed(self) -> list[int]:
        return [row for row, entry in self.entries.items() if entry.confirmed]


def require_kept(out: Path, labels: Mapping[str, str]) -> None:
    """Refuse to replace an earlier table of answers unless its labels are among these, which are by name."""
    rows = read_records(out, _COLUMNS_OF_ANSWERS) if out.is_file() and out.stat().st_size else []
    files = FileNames(list(labels))

    def is_kept(row: Mapping[str, str]) -> bool:
        if not files.has(row["file"]):
            return False
        return _is_echo(row) or normalised(labels[files.find(row["file"])[0]]) == normalised(row["your_label"])

    lost = [row["file"] for row in rows if row["your_label"] and not is_kept(row)]
    if lost:
        raise StablettaError(
            f"{out} holds labels of yours that would be lost, for {listing(lost, 3)}. "
            "Give that file as --labels, or choose another --out."
        )


def _is_echo(row: Mapping[str, str]) -> bool:
    """Tell whether `label` wrote this row's own label. A typed one is not yet the answer, at full confidence."""
    return row["your_label"] == row["label"] and row["confidence"].rstrip("0.,") == "1"


def _one_picture(files: FileNames, file: str) -> str:
    found = files.find(file)
    if len(found) != 1:
        raise StablettaError(f"{file} names {len(found) or 'none'} of the pictures. Give its path in the folder.")
    return found[0]

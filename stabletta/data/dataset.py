"""From a path to labelled images, whatever the layout."""

import hashlib
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stabletta.core.errors import StablettaError, warn
from stabletta.core.labels import Labels
from stabletta.core.text import listing
from stabletta.data.containers import Container, checksum
from stabletta.data.splits import require_one_split
from stabletta.data.table_files import TableFile
from stabletta.data.tables import Table, labels_by_line
from stabletta.imaging.images import load_image, natural_order

Indices = NDArray[np.int64]

# Past this many, the column is not one of classes, and looking for similar names would take minutes.
_MOST_UNKNOWN = 1000
_READ_AT_ONCE = 256


@dataclass(frozen=True)
class Dataset:
    container: Container
    rows: Sequence[int]
    """Each image's place in the container."""
    names: Sequence[str]
    classes: Sequence[str]
    """Each image's label as it is written; `targets` reads it for a model."""
    groups: Sequence[str] | None
    layout: str
    cropped: bool = False
    """ImageNet-C's files are crops already."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.names, self.classes, self.groups)).encode()).hexdigest()[:16]

    def checksums(self, indices: Sequence[int]) -> list[int]:
        """Return a checksum of each of these images' files, since `digest` does not notice other pictures."""
        starts = range(0, len(indices), _READ_AT_ONCE)
        pieces = ([self.rows[index] for index in indices[start : start + _READ_AT_ONCE]] for start in starts)
        return [checksum(content) for rows in pieces for content in self.container.read(rows)]

    @property
    def class_names(self) -> list[str]:
        """Each label once, as it is written, in natural order."""
        return natural_order(list(set(self.classes)))

    def targets(self, labels: Labels) -> Indices:
        index, unknown = {}, {}
        for text in dict.fromkeys(self.classes):
            try:
                index[text] = labels.find(text)
            except StablettaError as error:
                unknown[text] = str(error)
                if len(unknown) > _MOST_UNKNOWN:
                    break
        if unknown:
            raise StablettaError(f"{_explain(unknown)} (The labels were read from {self.layout}.)")
        return np.array([index[text] for text in self.classes], dtype=np.int64)

    def images(self, indices: Sequence[int], **reading: Any) -> "Pictures":
        """`reading` goes to `load_image`."""
        return Pictures(self, indices, partial(load_image, **reading))


class Pictures:
    """Decodes images one at a time, and notes which it could read and why not the others."""

    def __init__(self, dataset: Dataset, indices: Sequence[int], load: Callable[..., Image.Image]) -> None:
        self._dataset, self._load = dataset, load
        self._pending = zip(indices, dataset.container.read([dataset.rows[index] for index in indices]), strict=True)
        self.read: list[int] = []
        self.checksums: list[int] = []
        """Of the files that were read."""
        self.failures: list[dict[str, str]] = []

    def __iter__(self) -> "Pictures":
        return self

    def __next__(self) -> Image.Image:
        for index, content in self._pending:
            name = self._dataset.names[index]
            try:
                if isinstance(content, StablettaError):
                    raise content
                # Before decoding, so that a file which changes meanwhile does not pass for scored.
                own = checksum(content)
                image = self._load(content, name=name)
            except StablettaError as error:
                self.failures.append({"file": name, "cause": str(error).removeprefix(f"{name}: ")})
            else:
                self.read.append(int(index))
                self.checksums.append(own)
                return image
        raise StopIteration


def label(
    container: Container, table: TableFile | None, below: str = "", cropped: bool = False, root: Path = Path()
) -> Dataset:
    """Label the images whose names start with `below`: by the table, by the container's own labels, or by folder."""
    rows = {name.removeprefix(below): row for row, name in enumerate(container.names) if name.startswith(below)}
    names = natural_order(list(rows))
    groups = None
    if table is None and container.labels:
        classes = {name.removeprefix(below): text for name, text in container.labels.items() if name.startswith(below)}
        layout = f"the labels inside the {container.kind} files"
    elif table is None:
        (classes, groups), layout = _by_folder(names), "the names of class folders"
    elif (by_line := labels_by_line(table, names)) is not None:
        classes, layout = by_line, f"{table.name}, where line n is image n"
    else:
        parsed = Table(table, names)
        classes, layout = parsed.labels(), f"the table {table.name}"
        if not classes:
            raise StablettaError(f"Every label in {table} is blank.")
        folders = {name: name.rpartition("/")[0] for name in names}
        # One folder around all the images is no burst.
        groups = parsed.groups() if parsed.has_groups else folders if len(set(folders.values())) > 1 else None
    unlabelled = [name for name in names if name not in classes]
    if not (names := [name for name in names if name in classes]):
        found = f", such as {root / container.tables[0]}" if len(container.tables) == 1 else ""
        raise StablettaError(
            "The images have no labels. Put them in one folder per class or beside a labels.csv, "
            f"or on the command line give --labels FILE{found}."
        )
    # Parquet's names hold the paths that its images once had.
    if container.kind != "parquet":
        require_one_split(root / below, names)
    if unlabelled:
        warn(f"{len(unlabelled)} images have no label in {layout} and are left out: {listing(unlabelled)}.")
    bursts = [groups.get(name) or name for name in names] if groups and any(groups.values()) else None
    # macOS stores an accent apart from its letter, which an image-text model may read as another word.
    written = [unicodedata.normalize("NFC", classes[name]) for name in names]
    return Dataset(container, [rows[name] for name in names], names, written, bursts, layout, cropped)


def _explain(unknown: Mapping[str, str]) -> str:
    """Every class that the model cannot place, and the reasons for the first few."""
    reasons = " ".join(list(unknown.values())[:3])
    if len(unknown) == 1:
        return reasons
    count = f"Over {_MOST_UNKNOWN:,}" if len(unknown) > _MOST_UNKNOWN else str(len(unknown))
    return f"{count} class names are unknown to the model or ambiguous: {', '.join(map(repr, unknown))}. {reasons}"


def _by_folder(names: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each image's class folder, and its burst if there are folders inside that."""
    folders = {name: PurePosixPath(name).parts[:-1] for name in names}
    # An archive often wraps the class folders in one more, such as `val`. Loose images on the way have no say.
    depth, distinct = 0, set(folders.values())
    while len({parts[depth] for parts in distinct if len(parts) > depth}) == 1 and max(map(len, distinct)) > depth + 1:
        depth += 1
    classes = {name: parts[depth] for name, parts in folders.items() if len(parts) > depth}
    return classes, {name: "/".join(parts) if len(parts) > depth + 1 else "" for name, parts in folders.items()}

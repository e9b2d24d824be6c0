"""The one kind of data set: images in order, with labels for all, some or none of them."""

import hashlib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.data.containers import Container, Content, Files, Joined
from stabletta.data.table_files import TableFile
from stabletta.data.tables import Table, labels_by_line
from stabletta.imaging.images import natural_order

Indices = NDArray[np.int64]
NO_LABEL = -1
"""The target of an image without a label."""

# Past this many, the column is not one of classes, and looking for similar names would take minutes.
_MOST_UNKNOWN = 1000
_READ_AT_ONCE = 256


@dataclass(frozen=True)
class Dataset:
    """Images in order. Each sequence has one value for each of them."""

    container: Container
    rows: Sequence[int]
    """Each image's place in the container."""
    names: Sequence[str]
    classes: Sequence[str]
    """Each image's label as it is written, or an empty text. `targets` reads them for a model."""
    groups: Sequence[str] | None = None
    """The name of each image's burst, if bursts are known."""
    layout: str = "nowhere"
    """Where the labels were read from, for messages."""
    cropped: bool = False
    """Whether the files are crops already, as ImageNet-C's are."""
    disputed: Sequence[str] = ()
    """The images that have no label because a labelling tool's export gives them several."""

    @staticmethod
    def of_files(paths: list[str]) -> "Dataset":
        """Return these files, without labels."""
        return Dataset(Files(paths), range(len(paths)), paths, [""] * len(paths))

    @staticmethod
    def join(parts: Sequence["Dataset"]) -> "Dataset":
        """Return the parts one after another. Their bursts stay apart."""
        containers = list(dict.fromkeys(part.container for part in parts))
        joined = Joined(containers)
        starts = dict(zip(containers, joined.starts, strict=False))
        rows = [starts[part.container] + row for part in parts for row in part.rows]
        names = [name for part in parts for name in part.names]
        classes = [text for part in parts for text in part.classes]
        groups = None
        if all(part.groups is not None for part in parts):
            groups = [f"{at}/{group}" for at, part in enumerate(parts) for group in part.groups or ()]
        return Dataset(joined, rows, names, classes, groups, parts[0].layout, parts[0].cropped)

    def __len__(self) -> int:
        return len(self.names)

    def subset(self, indices: Sequence[int]) -> "Dataset":
        """Return these images, in this order."""
        return replace(
            self,
            rows=[self.rows[index] for index in indices],
            names=[self.names[index] for index in indices],
            classes=[self.classes[index] for index in indices],
            groups=self.groups and [self.groups[index] for index in indices],
        )

    def contents(self, indices: Sequence[int]) -> Iterator[Content]:
        """Yield each of these images' file or bytes, or the reason why it cannot be had."""
        for piece in in_pieces(indices, _READ_AT_ONCE):
            yield from self.container.read([self.rows[index] for index in piece])

    @property
    def digest(self) -> str:
        """A hash of the names, labels and bursts. It does not notice other pictures under the same names."""
        return hashlib.sha256(repr((self.names, self.classes, self.groups)).encode()).hexdigest()[:16]

    @property
    def class_names(self) -> list[str]:
        """Each label once, as it is written, in natural order."""
        return natural_order(list(set(self.classes) - {""}))

    def targets(self, labels: Labels) -> Indices:
        """Return each image's class among a model's `labels`, or `NO_LABEL`."""
        index, unknown = {"": NO_LABEL}, {}
        for text in filter(None, dict.fromkeys(self.classes)):
            try:
                index[text] = labels.find(text)
            except StablettaError as error:
                unknown[text] = str(error)
                if len(unknown) > _MOST_UNKNOWN:
                    break
        if unknown:
            raise StablettaError(f"{_explain(unknown)} (The labels were read from {self.layout}.)")
        return np.array([index[text] for text in self.classes], dtype=np.int64)


def in_pieces(indices: Sequence[int], size: int) -> list[Sequence[int]]:
    """Cut indices into pieces of this size. The last may be smaller."""
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def images_below(container: Container, below: str) -> Dataset:
    """Return the images whose names start with `below`, in natural order, without that start and without labels."""
    rows = {name.removeprefix(below): row for row, name in enumerate(container.names) if name.startswith(below)}
    names = natural_order(list(rows))
    return Dataset(container, [rows[name] for name in names], names, [""] * len(names))


def read_dataset(container: Container, table: TableFile | None, below: str = "", cropped: bool = False) -> Dataset:
    """Return the images whose names start with `below`, labelled by the table, the container or their folders."""
    images = images_below(container, below)
    names, groups, disputed = images.names, None, list[str]()
    if table is not None:
        classes, groups, layout, disputed = _by_table(table, names)
    elif container.labels or container.kind == "parquet":
        classes = {name: container.labels.get(below + name, "") for name in names}
        layout = f"the labels inside the {container.kind} files"
    else:
        (classes, groups), layout = by_folder(names), "the names of class folders"
    bursts = [groups.get(name) or name for name in names] if groups and any(groups.values()) else None
    # macOS stores an accent apart from its letter, which an image-text model may read as another word.
    written = [unicodedata.normalize("NFC", classes.get(name, "")) for name in names]
    return replace(images, classes=written, groups=bursts, layout=layout, cropped=cropped, disputed=disputed)


def _by_table(table: TableFile, names: Sequence[str]) -> tuple[dict[str, str], dict[str, str] | None, str, list[str]]:
    """Return the images' classes, their bursts if there are any, the layout in words, and the disputed images."""
    by_line = labels_by_line(table, names)
    if by_line is not None:
        return by_line, None, f"{table.name}, where line n is image n", []
    parsed = Table(table, names)
    classes = parsed.labels()
    if not classes:
        raise StablettaError(f"Every label in {table} is blank.")
    folders = {name: name.rpartition("/")[0] for name in names}
    # One folder around all the images is no burst.
    groups = parsed.groups() if parsed.has_groups else folders if len(set(folders.values())) > 1 else None
    return classes, groups, f"the table {table.name}", list(parsed.disputed)


def _explain(unknown: Mapping[str, str]) -> str:
    """Name every class that the model cannot place, with the reasons for the first few."""
    reasons = " ".join(list(unknown.values())[:3])
    if len(unknown) == 1:
        return reasons
    count = f"Over {_MOST_UNKNOWN:,}" if len(unknown) > _MOST_UNKNOWN else str(len(unknown))
    return f"{count} class names are unknown to the model or ambiguous: {', '.join(map(repr, unknown))}. {reasons}"


def by_folder(names: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return each image's class folder, and its burst if there are folders inside that."""
    folders = {name: PurePosixPath(name).parts[:-1] for name in names}
    # An archive often wraps the class folders in one more, such as `val`. Loose images on the way have no say.
    depth, distinct = 0, set(folders.values())
    while len({parts[depth] for parts in distinct if len(parts) > depth}) == 1 and max(map(len, distinct)) > depth + 1:
        depth += 1
    classes = {name: parts[depth] for name, parts in folders.items() if len(parts) > depth}
    return classes, {name: "/".join(parts) if len(parts) > depth + 1 else "" for name, parts in folders.items()}

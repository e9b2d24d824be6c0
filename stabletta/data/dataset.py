"""From a path to labelled images, whatever the layout."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stabletta.data.stores import FolderStore, Store, TarStore, ZipStore
from stabletta.data.tables import Table, labels_by_line
from stabletta.errors import StablettaError, warn
from stabletta.images import is_clutter, load_image, natural_order
from stabletta.models.labels import Labels

Indices = NDArray[np.int64]

_USUAL_TABLES = ("labels.csv", "labels.tsv", "metadata.csv", "LOC_val_solution.csv")
_SPLITS = ({"validation", "valid", "val"}, {"test"}, {"train"})


@dataclass(frozen=True)
class Dataset:
    store: Store
    rows: Sequence[int]
    """Each image's place in the store."""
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

    def targets(self, labels: Labels) -> Indices:
        try:
            index = {text: labels.find(text) for text in dict.fromkeys(self.classes)}
        except StablettaError as error:
            raise StablettaError(f"{error} (The labels were read from {self.layout}.)") from error
        return np.array([index[text] for text in self.classes], dtype=np.int64)

    def images(self, indices: Sequence[int], upright: bool = False) -> "Pictures":
        return Pictures(self, indices, upright)


class Pictures:
    """Decodes images one at a time, and notes which it could read and why not the others."""

    def __init__(self, dataset: Dataset, indices: Sequence[int], upright: bool) -> None:
        self._dataset, self._upright = dataset, upright
        self._pending = zip(indices, dataset.store.read([dataset.rows[index] for index in indices]), strict=True)
        self.read: list[int] = []
        self.failures: list[dict[str, str]] = []

    def __iter__(self) -> "Pictures":
        return self

    def __next__(self) -> Image.Image:
        for index, content in self._pending:
            name = self._dataset.names[index]
            try:
                if isinstance(content, StablettaError):
                    raise content
                image = load_image(content, upright=self._upright, name=name)
            except StablettaError as error:
                self.failures.append({"file": name, "cause": str(error).removeprefix(f"{name}: ")})
            else:
                self.read.append(int(index))
                return image
        raise StopIteration


def open_store(path: Path) -> Store:
    if not path.exists():
        raise StablettaError(f"There is no data at {path}.")
    store: Store
    if path.is_dir() and (folder := FolderStore(path)).names:
        return folder
    files = [file for file in sorted(path.rglob("*")) if not is_clutter(file.relative_to(path))] or [path]
    if shards := [file for file in files if file.suffix.lower() == ".parquet"]:
        from stabletta.data.parquet import ParquetStore

        store = ParquetStore(_one_split(shards, path))
    elif shards := [file for file in files if {".tar", ".tgz"} & set(map(str.lower, file.suffixes))]:
        store = TarStore(_one_split(shards, path))
    elif path.suffix.lower() == ".zip" and path.is_file():
        store = ZipStore(path)
    else:
        raise StablettaError(f"{path} is not a folder of images, a zip, or tar or parquet shards.")
    if not store.names:
        raise StablettaError(f"{path.name} holds no images.")
    name, copies = Counter(store.names).most_common(1)[0]
    if copies > 1:
        raise StablettaError(f"{path} holds {copies} images called {name}. Give each its own name.")
    return store


def _one_split(shards: list[Path], root: Path) -> list[Path]:
    """A downloaded dataset keeps its splits side by side, and a score on training images means nothing."""
    words = {shard: set(re.split(r"[^a-z]+", shard.relative_to(root).as_posix().lower())) for shard in shards}
    splits = [found for names in _SPLITS if (found := [shard for shard in shards if words[shard] & names])]
    if not splits or len(splits[0]) == len(shards) or len(splits) == 1:
        return shards
    warn(f"{root} holds several splits. Only the one with {splits[0][0].relative_to(root)} is read.")
    return splits[0]


def usual_table(path: Path) -> Path | None:
    return next((path / name for name in _USUAL_TABLES if (path / name).is_file()), None)


def label(store: Store, table: Path | None, below: str = "", cropped: bool = False) -> Dataset:
    """Label the images whose names start with `below`: by the table, by the store's own labels, or by folder."""
    rows = {name.removeprefix(below): row for row, name in enumerate(store.names) if name.startswith(below)}
    names = natural_order(list(rows))
    groups = None
    if table is None and store.labels:
        classes, layout = store.labels, f"the labels inside the {store.kind} files"
    elif table is None:
        (classes, groups), layout = _by_folder(names), "the names of class folders"
    elif (by_line := labels_by_line(table, names)) is not None:
        classes, layout = by_line, f"{table.name}, where line n is image n"
    else:
        parsed = Table(table, names)
        classes, layout = parsed.labels(), f"the table {table.name}"
        folders = {name: name.rpartition("/")[0] for name in names}
        # One folder around all the images is no burst.
        groups = parsed.groups() if parsed.has_groups else folders if len(set(folders.values())) > 1 else None
    unlabelled = [name for name in names if name not in classes]
    if not (names := [name for name in names if name in classes]):
        raise StablettaError(
            "The images have no labels. Put them in one folder per class, or on the command line give --labels FILE."
        )
    if unlabelled:
        warn(f"{len(unlabelled)} images have no label in {layout} and are left out, such as {unlabelled[0]}.")
    bursts = [groups[name] or name for name in names] if groups and any(groups.values()) else None
    return Dataset(store, [rows[name] for name in names], names, [classes[n] for n in names], bursts, layout, cropped)


def _by_folder(names: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each image's class folder, and its burst if there are folders inside that."""
    folders = {name: PurePosixPath(name).parts[:-1] for name in names}
    # An archive often wraps the class folders in one more, such as `val`.
    depth = 0
    while len({parts[: depth + 1] for parts in folders.values()}) == 1 and any(
        len(parts) > depth + 1 for parts in folders.values()
    ):
        depth += 1
    classes = {name: parts[depth] for name, parts in folders.items() if len(parts) > depth}
    return classes, {name: "/".join(parts) if len(parts) > depth + 1 else "" for name, parts in folders.items()}

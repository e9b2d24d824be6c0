"""Which files a DATA argument stands for, and where their label table is."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from stabletta.core.errors import Message, StablettaError, warn
from stabletta.core.text import listing
from stabletta.data.containers import Archive, Container, FolderContainer, ZipContainer, is_shard
from stabletta.data.dataset import Dataset, images_below
from stabletta.data.splits import SeveralSplits, one_split, shards_by_split
from stabletta.data.table_files import Packed, TableFile
from stabletta.data.tables import holds_labels
from stabletta.data.tars import TarContainer

_USUAL_TABLES = (
    *("labels.csv", "labels.tsv", "metadata.csv", "loc_val_solution.csv"),
    *("labels.xlsx", "val_annotations.txt", "_classes.csv"),
)
# Hugging Face and CVAT keep captions and boxes under these names too, beside folders that name the classes.
_POSSIBLE_TABLES = ("metadata.jsonl", "annotations.xml")
# More labelled images than this are the data, and a tar beside them is not even opened.
_MOST_STRAYS = 20


@dataclass(frozen=True)
class Location:
    """The container that a path stands for, and the part of it that is meant."""

    container: Container
    root: Path
    """The folder or archive that the container's names start from."""
    below: str = ""
    """The folder inside an archive that was asked for, with its final slash."""

    def table(self, given: Path | None) -> TableFile | None:
        """Return the given table, which may lie inside the archive, or one with a usual name above all images."""
        if given is not None:
            inside = given.relative_to(self.root).as_posix() if given.is_relative_to(self.root) else None
            return self._open(inside) if inside in self.container.tables else given
        names = [name for name in self.container.names if name.startswith(self.below)]
        around = PurePosixPath(os.path.commonprefix(names).rpartition("/")[0])  # noqa: RUF071
        tables = {name.lower(): name for name in self.container.tables}
        folders = [folder for folder in (*reversed(around.parents), around) if f"{folder}/".startswith(self.below)]
        usual = (str(folder / name).lower() for folder in folders for name in (*_USUAL_TABLES, *_POSSIBLE_TABLES))
        return next(filter(_is_of_labels, (self._open(tables[name]) for name in usual if name in tables)), None)

    def _open(self, name: str) -> TableFile:
        path = self.root / name
        return Packed(path, self.container.read_table(name)) if isinstance(self.container, Archive) else path


def locate(path: Path, has_table: bool = False) -> Location:
    """Open the images at a path.

    It may go on into an archive, as `data.zip/val` does, or name the shards of a split, as `data/test`.
    """
    if path.is_dir():
        return Location(_open_folder(path, has_table), path)
    if path.exists():
        return Location(_open_file(path), path)
    archive = next((parent for parent in path.parents if parent.is_file()), None)
    if archive:
        container, below = _open_file(archive), f"{path.relative_to(archive).as_posix()}/"
        if any(name.startswith(below) for name in container.names):
            return Location(container, archive, below)
    else:
        shards = sorted(file for file in path.parent.glob("[!.]*") if is_shard(file.name))
        split = shards_by_split(path.parent, shards).get(path.name)
        if split:
            return Location(_open_shards(split, path), path.parent)
    raise StablettaError(f"There is no data at {path}.")


def is_packed(path: Path) -> bool:
    """Tell whether a path names a zip or a shard, or a folder inside one."""
    named = (one for one in (path, *path.parents) if one.suffix.lower() == ".zip" or is_shard(one.name))
    return any(one.is_file() for one in named)


def packed_images(path: Path) -> Dataset:
    """Return the images of an archive or of shards, without labels, each named by its whole path."""
    location = locate(path)
    images = images_below(location.container, location.below)
    return replace(images, names=[str(location.root / (location.below + name).lstrip("/")) for name in images.names])


def usual_table(folder: Path) -> Path | None:
    files = {file.name.lower(): file for file in folder.glob("*.*")}
    return next(
        filter(_is_of_labels, (files[name] for name in (*_USUAL_TABLES, *_POSSIBLE_TABLES) if name in files)), None
    )


def _is_of_labels(table: TableFile) -> bool:
    return table.name.lower() in _USUAL_TABLES or holds_labels(table)


def _open_file(path: Path) -> Container:
    if path.suffix.lower() == ".zip":
        return _checked(ZipContainer(path), path)
    if is_shard(path.name):
        return _open_shards([path], path)
    raise _no_data(path)


def _open_folder(path: Path, has_table: bool) -> Container:
    """Open a folder's images or its shards. Shards may have a preview beside them, and images their archive."""
    folder = FolderContainer(path)
    parquet = [shard for shard in folder.shards if shard.suffix.lower() == ".parquet"]
    labelled = bool(folder.names) and (
        has_table or usual_table(path) is not None or len({name.rpartition("/")[0] for name in folder.names}) > 1
    )
    shards = parquet or ([] if labelled and len(folder.names) > _MOST_STRAYS else folder.shards)
    if not shards:
        if not folder.names:
            raise _no_data(path)
        return folder
    try:
        container = _open_shards(one_split(path, shards), path)
    except StablettaError as error:
        if not labelled or isinstance(error, SeveralSplits):
            raise
        warn(f"Only the image files in {path} are read. {error}")
        return folder
    if labelled and parquet and not container.labels:
        return folder
    used = set(map(os.path.abspath, container.files()))
    strays = [name for name in folder.names if os.path.abspath(path / name) not in used]  # noqa: PTH100
    if labelled and len(strays) == len(folder.names) >= len(container.names):
        return folder
    if strays:
        warn(f"{len(strays)} images beside the shards are left out: {listing(strays)}.")
    return container


def _open_shards(shards: list[Path], path: Path) -> Container:
    if shards[0].suffix.lower() != ".parquet":
        return _checked(TarContainer(shards), path)
    from stabletta.data.parquet import ParquetContainer

    return _checked(ParquetContainer(shards), path)


def _checked(container: Container, path: Path) -> Container:
    if not container.names:
        raise StablettaError(Message(f"{path.name} holds no images.", "no images"))
    name, copies = Counter(container.names).most_common(1)[0]
    if copies > 1:
        raise StablettaError(f"{path} holds {copies} images called {name}. Give each its own name.")
    return container


def _no_data(path: Path) -> StablettaError:
    return StablettaError(f"{path} is not a folder of images, a zip, or tar or parquet shards.")

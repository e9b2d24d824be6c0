"""Tars, and WebDataset shards, in which `KEY.cls` or `KEY.json` labels `KEY.jpg`."""

import io
import json
import lzma
import os
import shutil
import tarfile
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.labels import numbered_classes
from stabletta.data.containers import MAX_MEMBER_BYTES, Content, is_table_name, too_large
from stabletta.data.splits import split_kind
from stabletta.data.table_files import Packed, TableFile, read_text
from stabletta.imaging.images import is_clutter, is_image_name

_CLASS_LIST = "classnames.txt"
_MAX_SIDECAR_BYTES = 16_000_000


class _Place(NamedTuple):
    path: Path
    offset: int
    size: int


class TarContainer:
    """The images of tars. A plain one is read in place, and a compressed one from one temporary file."""

    kind = "tar"

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self.names: list[str] = []
        self.labels: dict[str, str] = {}
        self._places: list[_Place] = []
        self._tables: dict[str, _Place] = {}
        self._unpacked: Path | None = None
        for path in paths:
            try:
                with tarfile.open(path) as archive:
                    self._index(path, archive)
            except (tarfile.TarError, ValueError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
                cause = getattr(error, "strerror", None) or first_line(error).rstrip(":")
                raise StablettaError(
                    f"Cannot read {path} as a tar, plain or compressed with gzip, bzip2 or xz: {cause}."
                ) from error
        self.tables = list(self._tables)
        if any(label.isdecimal() for label in self.labels.values()):
            self._name_classes()

    def read(self, rows: Sequence[int]) -> Iterator[Content]:
        return (_read(self.names[row], self._places[row]) for row in rows)

    def read_table(self, name: str) -> bytes:
        content = _read(name, self._tables[name])
        if isinstance(content, StablettaError):
            raise content
        return content

    def files(self) -> Sequence[Path]:
        return self._paths

    def _index(self, path: Path, archive: tarfile.TarFile) -> None:
        images: list[tuple[PurePosixPath, _Place]] = []
        places: dict[str, _Place] = {}
        sidecars: dict[PurePosixPath, str] = {}
        for member in archive:
            name = PurePosixPath(member.name)
            if is_clutter(name):
                continue
            if member.islnk() and is_image_name(name) and member.linkname in places:
                images.append((name, places[member.linkname]))
            elif not member.isfile():
                continue
            elif is_image_name(name):
                places[member.name] = self._place(path, archive, member)
                images.append((name, places[member.name]))
            elif name.suffix in (".cls", ".json") and member.size <= _MAX_SIDECAR_BYTES:
                content = (archive.extractfile(member) or io.BytesIO()).read()
                if name.suffix == ".cls":
                    sidecars[name.with_suffix("")] = content.decode("utf-8-sig").strip()
                    continue
                fields = json.loads(content)
                if isinstance(fields, dict) and fields.get("label") is not None:
                    sidecars.setdefault(name.with_suffix(""), str(fields["label"]))
            elif is_table_name(name):
                self._tables[str(name)] = self._place(path, archive, member)
        for name, place in images:
            label = sidecars.get(name.with_suffix(""))
            # Shards often number their keys from zero each.
            self.names.append(f"{path.name}/{name}" if label is not None and len(self._paths) > 1 else str(name))
            self._places.append(place)
            if label:
                self.labels[self.names[-1]] = label

    def _place(self, path: Path, archive: tarfile.TarFile, member: tarfile.TarInfo) -> _Place:
        in_place = isinstance(archive.fileobj, io.BufferedReader) and not member.issparse()
        if in_place or member.size > MAX_MEMBER_BYTES:
            return _Place(path, member.offset_data, member.size)
        # A compressed tar cannot be read out of order.
        if self._unpacked is None:
            handle, name = tempfile.mkstemp(prefix="stabletta-")
            os.close(handle)
            self._unpacked = Path(name)
            weakref.finalize(self, _remove, self._unpacked, os.getpid())
        with self._unpacked.open("ab") as file:
            offset = file.tell()
            shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file)
        return _Place(self._unpacked, offset, member.size)

    def _class_list(self) -> TableFile | None:
        """Find the list of class names inside the shards, beside them, or above the folder of their split."""
        inside = next((name for name in self.tables if PurePosixPath(name).name == _CLASS_LIST), None)
        if inside:
            return Packed(self._paths[0] / inside, self.read_table(inside))
        folder = self._paths[0].absolute().parent
        folders = [folder, folder.parent] if split_kind(folder.name) or folder.name in ("data", "shards") else [folder]
        return next((folder / _CLASS_LIST for folder in folders if (folder / _CLASS_LIST).is_file()), None)

    def _name_classes(self) -> None:
        listed = self._class_list()
        if listed is None:
            return
        classes = numbered_classes([line.strip() for line in read_text(listed).strip().splitlines()])
        for name, label in self.labels.items():
            if label.isdecimal():
                if not classes.get(int(label)):
                    raise StablettaError(f"{name} has class number {label}, but {listed} has no line for it.")
                self.labels[name] = classes[int(label)]


def _read(name: str, place: _Place) -> bytes | StablettaError:
    if place.size > MAX_MEMBER_BYTES:
        return too_large(name, place.size)
    with place.path.open("rb") as file:
        file.seek(place.offset)
        return file.read(place.size)


def _remove(path: Path, owner: int) -> None:
    # A forked worker has a copy of the container.
    if os.getpid() == owner:
        path.unlink(missing_ok=True)

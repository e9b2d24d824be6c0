"""Folders and archives of images, read in place."""

import json
import os
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Protocol

from stabletta.errors import StablettaError, first_line
from stabletta.images import is_clutter, is_image_name, list_images

Content = Path | bytes | StablettaError
"""An image's file, its bytes, or the reason why it cannot be had."""


class Store(Protocol):
    kind: str
    names: list[str]
    labels: dict[str, str]
    """By name, if the store carries labels of its own."""

    def read(self, rows: Sequence[int]) -> list[Content]: ...

    def files(self) -> Sequence[Path]: ...


class FolderStore:
    kind = "folder"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.names = list_images(folder)
        self.labels: dict[str, str] = {}

    def read(self, rows: Sequence[int]) -> list[Content]:
        return [self._folder / self.names[row] for row in rows]

    def files(self) -> Sequence[Path]:
        return [self._folder / name for name in self.names]


@dataclass
class TarStore:
    """Plain tars, and WebDataset shards, in which `KEY.cls` or `KEY.json` labels `KEY.jpg`."""

    paths: Sequence[Path]
    kind: str = "tar"
    names: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._places: list[tuple[Path, int, int]] = []
        for path in self.paths:
            try:
                with tarfile.open(path, "r:") as archive:
                    self._index(path, archive)
            except (tarfile.TarError, ValueError) as error:
                raise StablettaError(
                    f"{path} is damaged or compressed ({first_line(error)}). Only a plain tar can be read in place."
                ) from error

    def read(self, rows: Sequence[int]) -> list[Content]:
        contents: list[Content] = []
        for path, offset, size in (self._places[row] for row in rows):
            with path.open("rb") as file:
                file.seek(offset)
                contents.append(file.read(size))
        return contents

    def files(self) -> Sequence[Path]:
        return self.paths

    def _index(self, path: Path, archive: tarfile.TarFile) -> None:
        images, sidecars = [], {}
        for member in archive:
            name = PurePosixPath(member.name)
            if member.isfile() and is_image_name(name):
                images.append((name, member))
            elif name.suffix in (".cls", ".json") and not is_clutter(name) and (file := archive.extractfile(member)):
                if name.suffix == ".cls":
                    sidecars[name.with_suffix("")] = file.read().decode("utf-8-sig").strip()
                elif isinstance(content := json.load(file), dict) and "label" in content:
                    sidecars.setdefault(name.with_suffix(""), str(content["label"]))
        for name, member in images:
            label = sidecars.get(name.with_suffix(""))
            # Shards often number their keys from zero each.
            self.names.append(f"{path.name}/{name}" if label is not None and len(self.paths) > 1 else str(name))
            self._places.append((path, member.offset_data, member.size))
            if label is not None:
                self.labels[self.names[-1]] = label


class ZipStore:
    kind = "zip"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._members = [member for member in zip_members(path) if is_image_name(_zip_name(member))]
        self.names = [str(_zip_name(member)) for member in self._members]
        self.labels: dict[str, str] = {}

    def read(self, rows: Sequence[int]) -> list[Content]:
        archive = _open_zip(self._path, self._path.stat().st_mtime_ns, os.getpid())
        contents: list[Content] = []
        for row in rows:
            try:
                contents.append(archive.read(self._members[row]))
            except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, EOFError) as error:
                contents.append(StablettaError(f"{self.names[row]}: {first_line(error)}"))
        return contents

    def files(self) -> Sequence[Path]:
        return [self._path]


def zip_members(path: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile as error:
        raise StablettaError(f"{path.name} is not a zip file, or it is cut short.") from error
    if any(member.flag_bits & 1 for member in members):
        raise StablettaError(f"{path.name} is protected by a password. Zip it again without one.")
    return [member for member in members if not member.is_dir()]


def _zip_name(member: zipfile.ZipInfo) -> PurePosixPath:
    # Some Windows tools write backslashes.
    return PurePosixPath(member.filename.replace("\\", "/"))


@lru_cache(maxsize=1)
def _open_zip(path: Path, _modified: int, _process: int) -> zipfile.ZipFile:
    """One handle per process: forked workers would otherwise share a file position."""
    return zipfile.ZipFile(path)

"""Where images lie: in files, folders and zips, all read in place."""

import hashlib
import io
import lzma
import os
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import Protocol, runtime_checkable

from stabletta.core.errors import Message, StablettaError, first_line
from stabletta.imaging.images import IMAGE_SUFFIXES, is_clutter, is_image_name, list_files

Content = Path | bytes | StablettaError
"""An image's file, its bytes, or the reason why it cannot be had."""

# A member is read whole. This holds a PNG of 64 megapixels that does not compress at all.
MAX_MEMBER_BYTES = 256_000_000
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".xml"})
_SHARD_ENDINGS = (".parquet", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DEFLATE64 = 9
_UTF8_FLAG = 0x800


class Container(Protocol):
    """Some named images, which are read by their rows in `names`."""

    kind: str
    names: list[str]
    labels: dict[str, str]
    """The labels that the container itself carries, by the image's name."""
    tables: list[str]
    """The names of the files that could be label tables."""

    def read(self, rows: Sequence[int]) -> Iterable[Content]: ...

    def files(self) -> Sequence[Path]: ...


@runtime_checkable
class Archive(Protocol):
    def read_table(self, name: str) -> bytes: ...


class Files:
    """Image files anywhere on disk, named by their paths."""

    kind = "files"

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.labels: dict[str, str] = {}
        self.tables: list[str] = []

    def read(self, rows: Sequence[int]) -> list[Content]:
        return [Path(self.names[row]) for row in rows]

    def files(self) -> Sequence[Path]:
        return list(map(Path, self.names))


class Joined:
    """Several containers, one after another."""

    def __init__(self, containers: Sequence[Container]) -> None:
        self._containers, self.kind = containers, containers[0].kind
        self.starts = [0, *accumulate(len(container.names) for container in containers)]
        self.names = [name for container in containers for name in container.names]
        self.labels: dict[str, str] = {}
        self.tables: list[str] = []

    def read(self, rows: Sequence[int]) -> Iterator[Content]:
        owners = [bisect_right(self.starts, row) - 1 for row in rows]
        # Each container gets its rows at once, since a shard is read in groups of them.
        contents = {}
        for owner in set(owners):
            own = [row - self.starts[owner] for row, of in zip(rows, owners, strict=True) if of == owner]
            contents[owner] = iter(self._containers[owner].read(own))
        return (next(contents[owner]) for owner in owners)

    def files(self) -> Sequence[Path]:
        return [file for container in self._containers for file in container.files()]


class FolderContainer:
    """The images, tables and shards at any depth below a folder."""

    kind = "folder"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        found = list_files(
            folder, IMAGE_SUFFIXES | TABLE_SUFFIXES | {f".{end.split('.')[-1]}" for end in _SHARD_ENDINGS}
        )
        self.names = [name for name in found if _suffix(name) in IMAGE_SUFFIXES]
        self.tables = [name for name in found if _suffix(name) in TABLE_SUFFIXES]
        self.shards = sorted(folder / name for name in found if is_shard(name))
        self.labels: dict[str, str] = {}

    def read(self, rows: Sequence[int]) -> list[Content]:
        return [self.folder / self.names[row] for row in rows]

    def files(self) -> Sequence[Path]:
        return [self.folder / name for name in self.names]


class ZipContainer:
    """The images and tables of a zip, which is never unpacked."""

    kind = "zip"

    def __init__(self, path: Path) -> None:
        self._path = path
        members = [(member_name(member), member) for member in zip_members(path)]
        self._images = [member for name, member in members if is_image_name(name)]
        self._tables = {str(name): member for name, member in members if is_table_name(name)}
        self.names = [str(name) for name, _ in members if is_image_name(name)]
        self.tables = list(self._tables)
        self.labels: dict[str, str] = {}
        methods = {member.compress_type for member in self._images} - set(_ZIP_METHODS)
        if methods:
            method = "Deflate64" if _DEFLATE64 in methods else f"method {min(methods)}"
            finding = f"{path.name} is compressed with {method}, which cannot be read here."
            next_step = " Unzip it and give the folder, or zip it again with ordinary Deflate."
            raise StablettaError(Message(finding, "zip method", next_step))

    def read(self, rows: Sequence[int]) -> Iterator[Content]:
        return (self._read(self.names[row], self._images[row]) for row in rows)

    def read_table(self, name: str) -> bytes:
        content = self._read(name, self._tables[name])
        if isinstance(content, StablettaError):
            raise content
        return content

    def files(self) -> Sequence[Path]:
        return [self._path]

    def _read(self, name: str, member: zipfile.ZipInfo) -> bytes | StablettaError:
        if member.file_size > MAX_MEMBER_BYTES:
            return too_large(name, member.file_size)
        try:
            with _open_zip(self._path, self._path.stat().st_mtime_ns, os.getpid()).open(member) as file:
                # Asked for everything, zipfile would inflate up to a gigabyte before it looked at the stated size.
                return file.read(member.file_size)
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, OSError, EOFError) as error:
            return StablettaError(f"{name}: {first_line(error)}")


def zip_members(path: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise StablettaError(Message(f"{path.name} is not a zip file, or it is cut short.", "not a zip")) from error
    if any(member.flag_bits & 1 for member in members):
        raise StablettaError(f"{path.name} is protected by a password. Zip it again without one.")
    return [member for member in members if not member.is_dir()]


def member_name(member: zipfile.ZipInfo) -> PurePosixPath:
    """Return the name as it was typed.

    macOS writes UTF-8 without the flag that says so, which zipfile then reads as code page 437. Some Windows tools
    write backslashes.
    """
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return PurePosixPath(name.replace("\\", "/"))


def checksum(content: Content) -> bytes:
    """Return the SHA-256 of an image's bytes, or nothing if they cannot be had."""
    if isinstance(content, StablettaError):
        return b""
    try:
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return b""


def too_large(name: str, size: int) -> StablettaError:
    limit = f"the limit for a file in an archive is {MAX_MEMBER_BYTES // 10**6} MB"
    return StablettaError(f"{name}: it unpacks to {size / 1e6:,.0f} MB, and {limit}")


def is_shard(name: str) -> bool:
    return name.lower().endswith(_SHARD_ENDINGS)


def is_table_name(name: PurePosixPath) -> bool:
    return name.suffix.lower() in TABLE_SUFFIXES and not is_clutter(name)


def _suffix(name: str) -> str:
    return f".{name.rpartition('.')[2].lower()}"


@lru_cache(maxsize=1)
def _open_zip(path: Path, _modified: int, _process: int) -> zipfile.ZipFile:
    """Open a zip once in each process, since forked workers would otherwise share a file position."""
    return zipfile.ZipFile(path)

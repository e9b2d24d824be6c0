"""Write corrupted copies of images in the layout of ImageNet-C."""

import io
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import torch

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.core.storage import write_bytes
from stabletta.data.dataset import Dataset
from stabletta.data.locations import is_packed, packed_images
from stabletta.imaging.conditions import Condition
from stabletta.imaging.corruptions import corrupt
from stabletta.imaging.corruptions.pipeline import FINAL_JPEG_QUALITY
from stabletta.imaging.framing import IMAGENET_C_FRAMING
from stabletta.imaging.images import list_images, load_image, to_image, to_tensor

_BATCH = 32
# Each file is signed in a JPEG comment after its JFIF header, so that it is known as ours wherever it is moved.
_JFIF_BYTES = 20
_SIGNATURE = b"\xff\xfe\x00\x1establetta corrupt 1 %08x"


def destinations(paths: Sequence[Path], out: Path | None = None) -> Dataset:
    """Return the images, each named by its path below `CORRUPTION/SEVERITY`. Two that would share one are refused."""
    parts, targets = [], []
    for path in paths:
        images = _images_at(path, out)
        if not images.names:
            raise StablettaError(f"{path} holds no images.")
        parts.append(images)
        below = (Path(name).relative_to(path) if name != str(path) else Path(path.name) for name in images.names)
        targets += [name.with_suffix(".JPEG").as_posix() for name in below]
    joined, first = Dataset.join(parts), dict[str, int]()
    for index, target in enumerate(targets):
        other, source = joined.names[first.setdefault(target.casefold(), index)], joined.names[index]
        if ".." in PurePath(target).parts:
            raise StablettaError(f"{source} would be written outside --out. Unpack the archive, and give its folder.")
        if other != source:
            raise StablettaError(f"{other} and {source} would both be written as {target}. Rename one.")
    return replace(joined, names=targets).subset(list(first.values()))


def _images_at(path: Path, out: Path | None) -> Dataset:
    if not path.is_dir():
        return packed_images(path) if is_packed(path) else Dataset.of_files([str(path)])
    files = [path / name for name in list_images(path)]
    if out is not None and out.resolve().is_relative_to(path.resolve()):
        # An earlier run's output inside this folder is no input.
        inside = path / out.resolve().relative_to(path.resolve())
        files = [file for file in files if not (file.is_relative_to(inside) and _is_signed(file))]
    return Dataset.of_files(list(map(str, files)))


@dataclass(frozen=True)
class Export:
    """Where and how corrupted copies are written."""

    out: Path
    conditions: Sequence[Condition]
    keep_size: bool
    seed: int
    frost_textures: Path | None
    device: torch.device
    allow_truncated: bool = False

    def require_own_targets(self, images: Dataset) -> None:
        """Refuse to replace a file, unless this command wrote it and nobody has changed it since."""
        inputs = set(map(os.path.realpath, images.container.files()))
        folders = {self._path(condition, target).parent for condition in self.conditions for target in images.names}
        for folder in sorted({above for inner in folders for above in (inner, *inner.parents)}):
            if os.path.lexists(folder) and not folder.is_dir():
                raise StablettaError(f"{folder} is a file, where a folder is needed. Choose another --out.")
        for index, target in enumerate(images.names):
            for condition in self.conditions:
                path = self._path(condition, target)
                if not os.path.lexists(path):
                    continue
                if os.path.realpath(path) in inputs:
                    raise StablettaError(f"{path} is an input, and would be overwritten. Choose another --out.")
                if path.is_symlink() or not (_is_signed(path) or self._would_write(path, images, index, condition)):
                    raise StablettaError(
                        f"{path} would be overwritten, and stabletta did not write it. Choose another --out."
                    )

    def write(self, images: Dataset) -> Iterator[StablettaError | None]:
        """Write the copies, and yield for each image why it could not be read, or None."""
        waiting: dict[str, torch.Tensor] = {}
        for index, target in enumerate(images.names):
            try:
                waiting[target] = self._crop(images, index)
                yield None
            except StablettaError as error:
                yield error
            if waiting and (self.keep_size or len(waiting) == _BATCH or index == len(images) - 1):
                for condition in self.conditions:
                    for name, jpeg in zip(waiting, self._jpegs(waiting.values(), condition), strict=True):
                        write_bytes(self._path(condition, name), _signed(jpeg))
                waiting = {}

    def _path(self, condition: Condition, target: str) -> Path:
        return self.out / condition.corruption / str(condition.severity) / target

    def _crop(self, images: Dataset, index: int) -> torch.Tensor:
        (content,) = images.contents([index])
        if isinstance(content, StablettaError):
            raise content
        image = load_image(
            content, name=images.container.names[images.rows[index]], allow_truncated=self.allow_truncated
        )
        return to_tensor(image) if self.keep_size else IMAGENET_C_FRAMING.cut(image)

    def _would_write(self, path: Path, images: Dataset, index: int, condition: Condition) -> bool:
        """Tell whether an unsigned file holds the very picture that would replace it."""
        try:
            return path.is_file() and path.read_bytes() == next(self._jpegs([self._crop(images, index)], condition))
        except StablettaError:
            return False

    def _jpegs(self, crops: Iterable[torch.Tensor], condition: Condition) -> Iterator[bytes]:
        levels = torch.stack(list(crops))
        # Saving is the pipeline's one JPEG round trip.
        corrupted = corrupt(
            levels.to(self.device) / 255,
            condition.corruption,
            condition.severity,
            seed=self.seed,
            identities=seeds.identify(levels),
            jpeg=False,
            frost_textures=self.frost_textures,
        )
        for image in corrupted:
            file = io.BytesIO()
            to_image(image).save(file, "JPEG", quality=FINAL_JPEG_QUALITY)
            yield file.getvalue()


def _signed(jpeg: bytes) -> bytes:
    return jpeg[:_JFIF_BYTES] + _SIGNATURE % zlib.crc32(jpeg) + jpeg[_JFIF_BYTES:]


def _is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header, signature = file.read(_JFIF_BYTES), file.read(len(_SIGNATURE % 0))
        return signature.startswith(_SIGNATURE[:-4]) and signature == _SIGNATURE % zlib.crc32(header + file.read())

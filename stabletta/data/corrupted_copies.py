"""Write corrupted copies of images in the layout of ImageNet-C."""

import io
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

import torch

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.core.storage import write_bytes
from stabletta.imaging.conditions import Condition
from stabletta.imaging.corruptions import corrupt
from stabletta.imaging.corruptions.pipeline import FINAL_JPEG_QUALITY
from stabletta.imaging.framing import IMAGENET_C_FRAMING
from stabletta.imaging.images import list_images, load_image, to_image, to_tensor

_BATCH = 32
# Each file is signed in a JPEG comment after its JFIF header, so that it is known as ours wherever it is moved.
_JFIF_BYTES = 20
_SIGNATURE = b"\xff\xfe\x00\x1establetta corrupt 1 %08x"


def destinations(paths: Sequence[Path], out: Path | None = None) -> dict[PurePath, Path]:
    """Each image by its path below `CORRUPTION/SEVERITY`. Two that would share one are refused."""
    found: dict[str, tuple[PurePath, Path]] = {}
    for path in paths:
        named = {name: path / name for name in list_images(path)} if path.is_dir() else {path.name: path}
        if out is not None and out.resolve().is_relative_to(path.resolve()):
            # An earlier run's output inside this folder is no input.
            inside = out.resolve().relative_to(path.resolve())
            named = {
                name: at for name, at in named.items() if not (Path(name).is_relative_to(inside) and _is_signed(at))
            }
        if not named:
            raise StablettaError(f"{path} holds no images.")
        for name, source in named.items():
            target = PurePath(name).with_suffix(".JPEG")
            if (other := found.setdefault(str(target).casefold(), (target, source))[1]) != source:
                raise StablettaError(f"{other} and {source} would both be written as {target}. Rename one.")
    return dict(found.values())


@dataclass(frozen=True)
class Export:
    out: Path
    conditions: Sequence[Condition]
    keep_size: bool
    seed: int
    frost_textures: Path | None
    device: torch.device
    allow_truncated: bool = False

    def require_own_targets(self, named: Mapping[PurePath, Path]) -> None:
        """Only files that this command wrote, and that nobody has changed since, may be replaced."""
        inputs = set(map(os.path.realpath, named.values()))
        folders = {self._path(condition, target).parent for condition in self.conditions for target in named}
        for folder in sorted({above for inner in folders for above in (inner, *inner.parents)}):
            if os.path.lexists(folder) and not folder.is_dir():
                raise StablettaError(f"{folder} is a file, where a folder is needed. Choose another --out.")
        for target, source in named.items():
            for condition in self.conditions:
                if not os.path.lexists(path := self._path(condition, target)):
                    continue
                if os.path.realpath(path) in inputs:
                    raise StablettaError(f"{path} is an input, and would be overwritten. Choose another --out.")
                if path.is_symlink() or not (_is_signed(path) or self._would_write(path, source, condition)):
                    raise StablettaError(
                        f"{path} would be overwritten, and stabletta did not write it. Choose another --out."
                    )

    def write(self, named: Mapping[PurePath, Path]) -> Iterator[StablettaError | None]:
        """For each image, why it could not be read, or None."""
        waiting: dict[PurePath, torch.Tensor] = {}
        for number, (target, source) in enumerate(named.items(), 1):
            try:
                waiting[target] = self._crop(source)
                yield None
            except StablettaError as error:
                yield error
            if waiting and (self.keep_size or len(waiting) == _BATCH or number == len(named)):
                for condition in self.conditions:
                    for name, jpeg in zip(waiting, self._jpegs(waiting.values(), condition), strict=True):
                        write_bytes(self._path(condition, name), _signed(jpeg))
                waiting = {}

    def _path(self, condition: Condition, target: PurePath) -> Path:
        return self.out / condition.corruption / str(condition.severity) / target

    def _crop(self, source: Path) -> torch.Tensor:
        image = load_image(source, allow_truncated=self.allow_truncated)
        return to_tensor(image) if self.keep_size else IMAGENET_C_FRAMING.cut(image)

    def _would_write(self, path: Path, source: Path, condition: Condition) -> bool:
        """Whether an unsigned file holds the very picture that would replace it."""
        try:
            return path.is_file() and path.read_bytes() == next(self._jpegs([self._crop(source)], condition))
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
            to_image(image).save(file := io.BytesIO(), "JPEG", quality=FINAL_JPEG_QUALITY)
            yield file.getvalue()


def _signed(jpeg: bytes) -> bytes:
    return jpeg[:_JFIF_BYTES] + _SIGNATURE % zlib.crc32(jpeg) + jpeg[_JFIF_BYTES:]


def _is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header, signature = file.read(_JFIF_BYTES), file.read(len(_SIGNATURE % 0))
        return signature.startswith(_SIGNATURE[:-4]) and signature == _SIGNATURE % zlib.crc32(header + file.read())

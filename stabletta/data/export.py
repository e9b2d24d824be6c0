"""Write corrupted copies of images in the layout of ImageNet-C."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

import torch

from stabletta import seeds
from stabletta.corruptions import corrupt
from stabletta.corruptions.pipeline import FINAL_JPEG_QUALITY
from stabletta.data.conditions import Condition
from stabletta.errors import StablettaError
from stabletta.framing import IMAGENET_C_FRAMING
from stabletta.images import list_images, load_image, to_image, to_tensor
from stabletta.storage import write_bytes

_BATCH = 32


def destinations(paths: Sequence[Path]) -> dict[PurePath, Path]:
    """Each image by its path below `CORRUPTION/SEVERITY`. Two that would share one are refused."""
    found: dict[str, tuple[PurePath, Path]] = {}
    for path in paths:
        named = {name: path / name for name in list_images(path)} if path.is_dir() else {path.name: path}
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

    def write(self, named: Mapping[PurePath, Path]) -> Iterator[StablettaError | None]:
        """For each image, why it could not be read, or None."""
        waiting: dict[PurePath, torch.Tensor] = {}
        for number, (target, source) in enumerate(named.items(), 1):
            try:
                image = load_image(source)
                waiting[target] = to_tensor(image) if self.keep_size else IMAGENET_C_FRAMING.cut(image)
                yield None
            except StablettaError as error:
                yield error
            if waiting and (self.keep_size or len(waiting) == _BATCH or number == len(named)):
                self._write_batch(waiting)
                waiting = {}

    def _write_batch(self, crops: Mapping[PurePath, torch.Tensor]) -> None:
        levels = torch.stack(list(crops.values()))
        pixels, identities = levels.to(self.device) / 255, seeds.identify(levels)
        for condition in self.conditions:
            # Saving is the pipeline's one JPEG round trip.
            corrupted = corrupt(
                pixels,
                condition.corruption,
                condition.severity,
                seed=self.seed,
                identities=identities,
                jpeg=False,
                frost_textures=self.frost_textures,
            )
            for target, image in zip(crops, corrupted, strict=True):
                to_image(image).save(file := io.BytesIO(), "JPEG", quality=FINAL_JPEG_QUALITY)
                write_bytes(self.out / condition.corruption / str(condition.severity) / target, file.getvalue())

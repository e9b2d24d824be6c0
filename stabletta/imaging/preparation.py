"""Make a batch of pictures, under a corruption or none."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.corruptions import corrupt
from stabletta.imaging.framing import IMAGENET_C_FRAMING, Batch, Framing


def prepare(
    images: Iterable[Image.Image],
    framings: Sequence[Framing],
    condition: Condition = CLEAN,
    seed: int = 0,
    frost_textures: Path | None = None,
) -> Batch:
    """Cut clean pictures with each model's own framing. Those to be corrupted get ImageNet-C's crop first."""
    if condition == CLEAN:
        return Batch.cut(images, framings)
    clean = Batch.cut(images, [IMAGENET_C_FRAMING])
    crops, name, severity = clean.pixels(IMAGENET_C_FRAMING), condition.corruption, condition.severity
    pixels = corrupt(crops, name, severity, seed=seed, identities=clean.identities, frost_textures=frost_textures)
    return Batch.fit(pixels, framings)

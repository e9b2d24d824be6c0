"""From pictures to a batch, under a corruption or none."""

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
    """Clean pictures get each model's own preprocessing; corrupted ones get ImageNet-C's crop first."""
    if condition == CLEAN:
        return Batch.cut(images, framings)
    clean = Batch.cut(images, [IMAGENET_C_FRAMING])
    pixels = corrupt(
        clean.pixels(IMAGENET_C_FRAMING),
        condition.corruption,
        condition.severity,
        seed=seed,
        identities=clean.identities,
        frost_textures=frost_textures,
    )
    return Batch.fit(pixels, framings)

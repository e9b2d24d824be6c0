"""Make a batch of pictures, under a corruption or none."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from PIL import Image

from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.corruptions import corrupt
from stabletta.imaging.framing import IMAGENET_C_FRAMING, Batch, Framing, least_side, thread_count
from stabletta.imaging.images import ImageSource, load_image


def read_for(
    framings: Sequence[Framing], sources: Iterable[ImageSource], allow_truncated: bool = False
) -> Iterator[Image.Image]:
    """Yield each picture, no larger than the framings need.

    A list of JPEG files is decoded on several cores. Any other picture may fill the memory, and is read alone.
    """
    read = partial(load_image, allow_truncated=allow_truncated, least_side=least_side(framings))
    if not (isinstance(sources, list | tuple) and all(map(_is_jpeg_file, sources))):
        yield from map(read, sources)
        return
    at_once = 4 * thread_count()
    with ThreadPoolExecutor(thread_count()) as pool:
        for start in range(0, len(sources), at_once):
            yield from pool.map(read, sources[start : start + at_once])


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


def _is_jpeg_file(source: ImageSource) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".jpg", ".jpeg")

"""The app's example footage, made from photos so that no video has to be shipped."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from stabletta.core import seeds
from stabletta.imaging.corruptions import corrupt
from stabletta.imaging.images import to_image, to_tensor


def pan_and_zoom(
    photo: Image.Image, frames: int, seed: int, smallest: float = 0.55, side: int = 256
) -> Iterator[Image.Image]:
    """Yield square frames from a window that glides between two random places and sizes."""
    first, last = seeds.generator("pan", seed).uniform([smallest, 0, 0], 1, (2, 3))
    for share, across, down in np.linspace(first, last, frames):
        window = share * min(photo.size)
        left, top = across * (photo.width - window), down * (photo.height - window)
        box = left, top, min(left + window, photo.width), min(top + window, photo.height)
        yield photo.resize((side, side), Image.Resampling.BICUBIC, box)


def make_clip(
    photos: Sequence[Image.Image], shot_frames: int, corruptions: Sequence[str] = (), seed: int = 0
) -> Iterator[Image.Image]:
    """Yield the frames of one shot per photo. In each shot, one of `corruptions` swells to severity 5 and passes."""
    swell = [3, 5, 5, 3]
    for shot, photo in enumerate(photos):
        shot_seed = seeds.address(seed, shot)
        start = int(seeds.generator("swell", shot_seed).integers(2, max(3, shot_frames - len(swell) - 1)))
        for number, frame in enumerate(pan_and_zoom(photo, shot_frames, shot_seed)):
            if corruptions and start <= number < start + len(swell):
                name = corruptions[shot % len(corruptions)]
                frame = to_image(corrupt(to_tensor(frame)[None] / 255, name, swell[number - start], seed=seed)[0])
            yield frame

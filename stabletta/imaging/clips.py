"""Clips with known answers, made from photos or other clips: the app's example, and a benchmark's data."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageOps

from stabletta.core import seeds
from stabletta.imaging.corruptions import corrupt
from stabletta.imaging.images import to_image, to_tensor

_SIZE = 256

Subjects = Sequence[Sequence[Image.Image]]
"""Each subject's own frames."""
Labelled = Iterator[tuple[Image.Image, int | None]]
"""Frames, each with the number of the subject that fills most of it, if any."""


def pan_and_zoom(photo: Image.Image, frames: int, seed: int, smallest: float = 0.55) -> Iterator[Image.Image]:
    """Square frames from a window that glides between two random places and sizes."""
    first, last = seeds.generator("pan", seed).uniform([smallest, 0, 0], 1, (2, 3))
    for share, across, down in np.linspace(first, last, frames):
        side = share * min(photo.size)
        left, top = across * (photo.width - side), down * (photo.height - side)
        box = left, top, min(left + side, photo.width), min(top + side, photo.height)
        yield photo.resize((_SIZE, _SIZE), Image.Resampling.BICUBIC, box)


def make_clip(
    photos: Sequence[Image.Image], shot_frames: int, corruptions: Sequence[str] = (), seed: int = 0
) -> Iterator[Image.Image]:
    """One shot per photo, with cuts between. In each shot, one of `corruptions` swells to severity 5 and passes."""
    swell = [3, 5, 5, 3]
    for shot, photo in enumerate(photos):
        shot_seed = seeds.address(seed, shot)
        start = int(seeds.generator("swell", shot_seed).integers(2, max(3, shot_frames - len(swell) - 1)))
        for number, frame in enumerate(pan_and_zoom(photo, shot_frames, shot_seed)):
            if corruptions and start <= number < start + len(swell):
                name = corruptions[shot % len(corruptions)]
                frame = to_image(corrupt(to_tensor(frame)[None] / 255, name, swell[number - start], seed=seed)[0])
            yield frame


def conveyor(subjects: Subjects) -> Labelled:
    """Subjects slide past without a stop or a cut. Each takes as many frames to pass as it has."""
    for number, own in enumerate(subjects):
        for at, picture in enumerate(own):
            frame, left = Image.new("RGB", (_SIZE, _SIZE), "grey"), round(_SIZE * (0.5 - at / len(own)))
            frame.paste(_square(picture), (left, 0))
            if number and left > 0:
                frame.paste(_square(subjects[number - 1][-1]), (left - _SIZE, 0))
            if number + 1 < len(subjects) and left < 0:
                frame.paste(_square(subjects[number + 1][0]), (left + _SIZE, 0))
            yield frame, number


def dissolve(subjects: Subjects, blended: int) -> Labelled:
    """Each subject fades into the next over `blended` frames on either side."""
    for number, own in enumerate(subjects):
        for at, picture in enumerate(own):
            frame = _square(picture)
            if number and at < blended:
                frame = Image.blend(frame, _square(subjects[number - 1][-1]), (blended - at - 0.5) / (2 * blended))
            if number + 1 < len(subjects) and (over := at - len(own) + blended) >= 0:
                frame = Image.blend(frame, _square(subjects[number + 1][0]), (over + 0.5) / (2 * blended))
            yield frame, number


def feeder(subjects: Subjects, background: Image.Image, moving: int, empty: int) -> Labelled:
    """Before a fixed camera each subject drops in and leaves in `moving` frames, after `empty` frames of nothing."""
    scene, side = _square(background), _SIZE * 3 // 4
    for number, own in enumerate(subjects):
        yield from [(scene, None)] * empty
        for at, picture in enumerate(own):
            arrived = min(1, (at + 1) / moving, (len(own) - at) / moving)
            frame = scene.copy()
            frame.paste(_square(picture, side), ((_SIZE - side) // 2, round(arrived * (_SIZE + side) / 2) - side))
            yield frame, number if arrived > 0.5 else None


def _square(picture: Image.Image, side: int = _SIZE) -> Image.Image:
    return ImageOps.fit(picture, (side, side))

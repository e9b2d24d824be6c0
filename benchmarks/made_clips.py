"""Clips with known answers and no cuts, made from photos or from other clips."""

from collections.abc import Iterator, Sequence

from PIL import Image, ImageOps

_SIZE = 256

Subjects = Sequence[Sequence[Image.Image]]
"""Each subject's own frames."""
Labelled = Iterator[tuple[Image.Image, int | None]]
"""Frames, each with the number of the subject that fills most of it, if any."""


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

"""A visitor's photos and clips, read into the frames that the Sequence tab classifies."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from PIL import Image

from stabletta.core.errors import StablettaError
from stabletta.core.paths import EXAMPLES
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.framing import IMAGENET_C_FRAMING, Batch, Framing, least_side
from stabletta.imaging.images import load_image, natural_order, read_capture, to_image
from stabletta.imaging.preparation import prepare
from stabletta.ui.work.computation import Progress
from stabletta.ui.work.example_clips import make_clip
from stabletta.ui.work.scene import open_upload
from stabletta.video.clips import Shots, classify_frames
from stabletta.video.reading import Frame, clip_seconds, is_animated, is_video, read_frames

MOST_FRAMES = 120
# Each shows one of ImageNet's classes, so that there is a right answer to settle on.
_EXAMPLE_SHOTS = ("wine", "spaniels", "paintbrushes", "espresso")
_EXAMPLE_FRAMES, _EXAMPLE_FPS = 12, 4
_LOWEST_FPS = 0.001


@dataclass(frozen=True)
class Footage:
    """The files to classify as a sequence. Without any, it is the example clip."""

    files: tuple[Path, ...]
    condition: Condition
    fps: float
    by_time: bool


@dataclass(frozen=True)
class Place:
    """Where a frame comes from. A photo has no time. Shots are numbered from 1, and all photos are one shot."""

    file: str
    seconds: float | None
    shot: int


@dataclass(frozen=True)
class Still:
    """One frame as the model takes it, with what a set stage may know of a clip's frame."""

    crop: Batch
    marks: Mapping[str, float]


@dataclass(frozen=True)
class Reel:
    """Footage that has been read. The photos are one sequence, and each clip is another."""

    sequences: Sequence[Sequence[Still]]
    places: Sequence[Place]
    fps: float
    """The rate at which clips were sampled, so that all fit the limit."""
    problems: Sequence[str]
    undated: Sequence[str]
    """The photos that could not be put in order of time."""

    @property
    def stills(self) -> list[Still]:
        return [still for sequence in self.sequences for still in sequence]


_Source = Iterator[tuple[Place, Image.Image, Mapping[str, float]]]


def read_footage(footage: Footage, framing: Framing) -> Generator[Progress, None, Reel]:
    """Read the photos and then the clips, and go on past any that cannot be read."""
    order = {name: at for at, name in enumerate(natural_order([path.name for path in footage.files]))}
    files = sorted(footage.files, key=lambda path: order[path.name])
    clips = [path for path in files if is_video(path) or is_animated(path)]
    photos = [path for path in files if path not in clips]
    times = {photo: read_capture(photo).time for photo in photos if footage.by_time}
    photos.sort(key=lambda photo: times.get(photo) or datetime.max)
    # Each clip has a frame at time 0 too.
    seconds, room = sum(map(_length, clips)), max(1, MOST_FRAMES - len(files))
    fps = max(min(footage.fps, room / seconds), _LOWEST_FPS) if seconds else footage.fps
    expected = len(photos) + math.ceil(seconds * fps) or _EXAMPLE_FRAMES * len(_EXAMPLE_SHOTS)

    sequences, places, problems = [], list[Place](), list[str]()
    for source in (
        [_photos(photos, framing, problems), *(_clip(clip, fps, problems) for clip in clips)] if files else [_example()]
    ):
        stills, shots_before = [], places[-1].shot if places else 0
        for place, picture, marks in source:
            if len(places) == MOST_FRAMES:
                problems.append(f"{place.file} was read up to {place.seconds or 0:.0f} s, where the limit was reached.")
                break
            places.append(Place(place.file, place.seconds, shots_before + place.shot))
            stills.append(Still(_cut(picture, footage.condition, framing), marks))
            yield Progress("Reading the frames…", min(1, len(places) / expected))
        sequences.append(stills)
    if not places:
        raise StablettaError(problems[0] if problems else "There is no frame in these files.")
    read = {place.file for place in places}
    undated = [photo.name for photo, time in times.items() if time is None and photo.name in read]
    return Reel(list(filter(None, sequences)), places, fps, problems, undated)


def _photos(photos: Sequence[Path], framing: Framing, problems: list[str]) -> _Source:
    for photo in photos:
        try:
            yield Place(photo.name, None, 1), open_upload(photo, least_side([framing])), {}
        except StablettaError as error:
            problems.append(error.message)


def _clip(clip: Path, fps: float, problems: list[str]) -> _Source:
    shots = Shots()
    try:
        yield from _marked(clip.name, read_frames(clip, fps, clip.name, shots.see), shots)
    except StablettaError as error:
        problems.append(error.message)


def _example() -> _Source:
    photos = [load_image(EXAMPLES / f"{name}.jpg") for name in _EXAMPLE_SHOTS]
    pictures = make_clip(photos, _EXAMPLE_FRAMES, ["motion_blur"], seed=2)
    return _marked("example", (Frame(at, at / _EXAMPLE_FPS, one) for at, one in enumerate(pictures)), Shots())


def _marked(name: str, frames: Iterator[Frame], shots: Shots) -> _Source:
    """Yield a clip's frames as `predict` would hand them to a model. Cuts are found before any corruption."""
    for frame in classify_frames(lambda marked: marked, frames, True, shots):
        yield Place(name, frame.seconds, frame.shot + 1), *frame.prediction


def _cut(picture: Image.Image, condition: Condition, framing: Framing) -> Batch:
    if condition != CLEAN:
        picture = to_image(prepare([picture], [IMAGENET_C_FRAMING], condition).crops[IMAGENET_C_FRAMING][0])
    return Batch.cut([picture], [framing])


def _length(clip: Path) -> float:
    """Return a clip's seconds. One that cannot be opened has none, and is reported when it is read."""
    with suppress(StablettaError):
        return clip_seconds(clip)
    return 0

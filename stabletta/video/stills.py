"""A few frames of each shot of a clip, as JPEG files in the cache, so that a clip is decoded only once."""

import io
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path

from PIL import ImageOps

from stabletta.core.errors import StablettaError
from stabletta.core.paths import cache_folder, forget_old
from stabletta.core.storage import write_bytes
from stabletta.data.containers import checksum
from stabletta.video.clips import Shots
from stabletta.video.reading import Frame, read_frames

_FORMAT = 1
# Where in a shot its frames are taken. The first is the one that a person is shown.
_PLACES = (1 / 2, 1 / 6, 5 / 6)
_MOST_HELD, _SHORT_SIDE, _QUALITY = 24, 720, 95
_DAYS_TO_KEEP = 30


@dataclass(frozen=True)
class ShotStills:
    first_frame: int
    start: float
    end: float
    """The time of its last frame, in seconds."""
    frames: Sequence[int]


@dataclass(frozen=True)
class ClipStills:
    checksum: str
    shots: Sequence[ShotStills]
    problem: str = ""
    """Why a part of the clip, or all of it, cannot be read."""

    def file(self, frame: int) -> Path:
        return _folder(self.checksum) / f"{frame}.jpg"


def stills_of(clip: Path) -> ClipStills:
    """Return a clip's shots with their frames, from the cache if it has all of them."""
    content = checksum(clip).hex()
    index = _folder(content) / "shots.json"
    with suppress(OSError, ValueError):
        stored = json.loads(index.read_bytes())
        stills = ClipStills(content, [ShotStills(**shot) for shot in stored["shots"]], stored["problem"])
        if all(stills.file(frame).is_file() for shot in stills.shots for frame in shot.frames):
            index.parent.touch()
            return stills
    logging.getLogger(__name__).info("Finding the shots of %s…", clip.name)
    problems: list[str] = []
    numbered = groupby(Shots().numbered(_readable_frames(clip, problems)), lambda one: one[-1])
    shots = [_saved((frame for frame, *_ in own), ClipStills(content, ())) for _, own in numbered]
    stills = ClipStills(content, shots, "".join(problems))
    if shots:
        write_bytes(index, json.dumps(asdict(stills)).encode())
    return stills


def forget_old_stills() -> None:
    """Delete the frames of the clips that no command has asked for in a month."""
    forget_old(cache_folder("stills"), _DAYS_TO_KEEP)


def _folder(content: str) -> Path:
    return cache_folder("stills") / f"{content[:32]}-{_FORMAT}"


def _readable_frames(clip: Path, problems: list[str]) -> Iterator[Frame]:
    try:
        yield from read_frames(clip, name=clip.name)
    except StablettaError as error:
        problems.append(str(error).removeprefix(f"{clip.name}: "))


def _saved(frames: Iterable[Frame], clip: ClipStills) -> ShotStills:
    """Save some frames of one shot. Its length is not known ahead, so those that are held are thinned as it goes on."""
    held, stride = list[Frame](), 1
    for count, last in enumerate(frames):
        held += [last] * (count % stride == 0)
        if len(held) > _MOST_HELD:
            held, stride = held[::2], 2 * stride
    chosen = {frame.number: frame for frame in (held[int(place * len(held))] for place in _PLACES)}
    for number, frame in chosen.items():
        picture, file = frame.image, io.BytesIO()
        if min(picture.size) > _SHORT_SIDE:
            picture = ImageOps.cover(picture, (_SHORT_SIDE, _SHORT_SIDE))
        picture.save(file, "JPEG", quality=_QUALITY)
        write_bytes(clip.file(number), file.getvalue())
    return ShotStills(held[0].number, held[0].seconds, last.seconds, list(chosen))

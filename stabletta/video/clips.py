"""From a clip's frames to an answer for each: find the cuts, classify the key frames, and let the others follow."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import starmap
from typing import Generic, TypeVar

from PIL import Image

from stabletta.video.cuts import THUMBNAIL_SIDE, CutDetector, Thumbnail
from stabletta.video.key_frames import Camera, KeyFrames
from stabletta.video.reading import Frame

Answer = TypeVar("Answer")
Marked = tuple[Image.Image, Mapping[str, float]]
"""A picture, with numbers that travel in its outputs' extras: its `group`, or what `Seen` holds of a frame."""


@dataclass(frozen=True)
class FrameAnswer(Generic[Answer]):
    """The answer for one frame. Shots are numbered from 0, and the number rises at each cut."""

    number: int
    seconds: float
    shot: int
    classified: bool
    """Whether it had a pass. If not, `prediction` is that of the last frame that had, in the same shot."""
    prediction: Answer


class Shots:
    """Numbers a clip's shots. Give `see` to `read_frames`, and it finds the cuts between sampled frames too."""

    def __init__(self) -> None:
        self._detector, self._shot, self._seen = CutDetector(), 0, -1

    def see(self, frame: Frame) -> None:
        if frame.number > self._seen:
            self._seen, self._thumbnail = frame.number, frame.thumbnail(THUMBNAIL_SIDE)
            self._detector.see(frame.number, self._thumbnail)

    def numbered(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Thumbnail, int]]:
        """Yield each frame with its thumbnail and its shot. It waits only while a cut before it is in doubt."""
        held: deque[tuple[Frame, Thumbnail]] = deque()
        for frame in frames:
            self.see(frame)
            held.append((frame, self._thumbnail))
            while held and self._detector.is_settled(held[0][0].number):
                yield self._with_shot(*held.popleft())
        yield from starmap(self._with_shot, held)

    def _with_shot(self, frame: Frame, thumbnail: Thumbnail) -> tuple[Frame, Thumbnail, int]:
        cuts = self._detector.cuts
        while cuts and cuts[0] <= frame.number:
            cuts.popleft()
            self._shot += 1
        return frame, thumbnail, self._shot


def classify_frames(
    classify: Callable[[Iterable[Marked]], Iterable[Answer]],
    frames: Iterable[Frame],
    every_frame: bool = False,
    shots: Shots | None = None,
) -> Iterator[FrameAnswer[Answer]]:
    """Yield one answer for each frame, in order. `classify` is given the key frames, or else `every_frame`."""
    shots, key_frames, camera = shots or Shots(), KeyFrames(), Camera()
    waiting: deque[tuple[int, float, int, bool]] = deque()

    def chosen() -> Iterator[Marked]:
        for frame, thumbnail, shot in shots.numbered(frames):
            taken = every_frame or key_frames.takes(thumbnail, frame.seconds, shot)
            waiting.append((frame.number, frame.seconds, shot, taken))
            if taken:
                camera.see(thumbnail, frame.seconds)
                motion = {"fixed_camera": camera.is_fixed, "still": camera.is_still}
                yield frame.image, {"shot": shot, "seconds": frame.seconds, **motion}

    def followers(prediction: Answer) -> Iterator[FrameAnswer[Answer]]:
        while waiting and not waiting[0][-1]:
            yield FrameAnswer(*waiting.popleft(), prediction)

    last = None
    for prediction in classify(chosen()):
        yield from followers(last or prediction)
        yield FrameAnswer(*waiting.popleft(), prediction)
        last = prediction
        yield from followers(last)
    if last is not None:
        yield from followers(last)

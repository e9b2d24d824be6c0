"""From a clip's frames to an answer for each: find the cuts, classify the key frames, and let the others follow."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stabletta.inference.prediction import Marked, Prediction, Predictor
from stabletta.methods.base import Method
from stabletta.methods.chain import Chain
from stabletta.methods.spanning import Spanning
from stabletta.video.cuts import THUMBNAIL_SIDE, CutDetector
from stabletta.video.key_frames import Camera, KeyFrames
from stabletta.video.reading import Frame
from stabletta.video.shots import LOOKAHEAD


@dataclass(frozen=True)
class FrameAnswer:
    number: int
    seconds: float
    shot: int
    """From 0; it rises at each cut."""
    classified: bool
    """If not, `prediction` is that of the last frame that was, in the same shot."""
    prediction: Prediction


class Shots:
    """Numbers a clip's shots. Give `see` to `read_frames`, and it finds the cuts between sampled frames too."""

    def __init__(self) -> None:
        self._detector, self._cuts = CutDetector(), deque[int]()
        self._shot, self._seen = 0, -1

    def see(self, frame: Frame) -> None:
        if frame.number > self._seen:
            self._seen, self.thumbnail = frame.number, frame.thumbnail(THUMBNAIL_SIDE)
            self._cuts += [frame.number] * self._detector.is_cut(self.thumbnail)

    def number(self, frame: Frame) -> int:
        self.see(frame)
        while self._cuts and self._cuts[0] <= frame.number:
            self._cuts.popleft()
            self._shot += 1
        return self._shot


def for_clips(chain: Chain) -> Chain:
    """A clip may be endless, so a method that reads its order gets a window in place of the whole stream."""

    def waits_for_the_end(method: Method) -> bool:
        return isinstance(method, Spanning) and "order" in method.needs and method.reach == "set"

    return chain.changing(waits_for_the_end, span=f"window:{LOOKAHEAD}")


def classify_frames(
    predictor: Predictor, frames: Iterable[Frame], every_frame: bool = False, shots: Shots | None = None
) -> Iterator[FrameAnswer]:
    """One answer for each frame, in order. Only a chain that pools frames skips any, and not with `every_frame`."""
    every_frame = every_frame or not predictor.pipeline.chain.needs("order")
    shots, key_frames, camera = shots or Shots(), KeyFrames(), Camera()
    waiting: deque[tuple[int, float, int, bool]] = deque()

    def chosen() -> Iterator[Marked]:
        for frame in frames:
            shot = shots.number(frame)
            taken = every_frame or key_frames.takes(shots.thumbnail, frame.seconds, shot)
            waiting.append((frame.number, frame.seconds, shot, taken))
            if taken:
                camera.see(shots.thumbnail, frame.seconds)
                motion = {"fixed_camera": camera.is_fixed, "still": camera.is_still}
                yield frame.image, {"shot": shot, "seconds": frame.seconds, **motion}

    def followers(prediction: Prediction) -> Iterator[FrameAnswer]:
        while waiting and not waiting[0][-1]:
            yield FrameAnswer(*waiting.popleft(), prediction)

    last = None
    for prediction in predictor.stream(chosen()):
        yield from followers(last or prediction)
        yield FrameAnswer(*waiting.popleft(), last := prediction)
        yield from followers(last)
    if last is not None:
        yield from followers(last)

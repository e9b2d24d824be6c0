"""`predict` on files: the work in parts that can be done apart, and the rows that the parts add up to."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from stabletta.core.errors import StablettaError
from stabletta.core.records import Record
from stabletta.imaging.images import load_image
from stabletta.inference.prediction import Marked, Prediction, Predictor
from stabletta.inference.sources import Report, Source
from stabletta.models.outputs import Outputs
from stabletta.video.clips import Shots, classify_frames
from stabletta.video.reading import Frame, read_frames

_PART_PHOTOS = 128

Item = dict[str, Any] | Outputs | StablettaError
"""A row; or a batch's outputs, if its rows depend on other parts; or what could not be read."""


def photo_row(file: str, number: int, prediction: Prediction, shot: int | None = None, **group: str) -> dict[str, Any]:
    place = {"file": file, "frame": number, "time": None, **group}
    return place | prediction.as_dict() | {"shot": shot, "classified": True}


@dataclass(frozen=True)
class Part:
    """A whole clip, or some whole batches of photos."""

    source: Source
    numbers: range


@dataclass(frozen=True)
class Job:
    sources: Sequence[Source]
    photos: Predictor
    clips: Predictor
    fps: float | None = None
    every_frame: bool = False
    allow_truncated: bool = False

    def parts(self) -> Iterator[Part]:
        size = -(-_PART_PHOTOS // self.photos.batch_size) * self.photos.batch_size
        for source in self.sources:
            numbers = range(len(source.paths))
            yield from (Part(source, numbers[start : start + size]) for start in numbers[::size])

    def work(self, part: Part) -> Iterator[Item]:
        """What cannot be read becomes an item, and the rest goes on."""
        errors: deque[StablettaError] = deque()
        items: Iterable[Item]
        if part.source.is_clip:
            items = self._clip_rows(part.source.paths[0], errors.append)
        else:
            items = outputs = self.photos.outputs(self._pictures(part, errors.append))
            if not self.photos.pipeline.chain.deferred:
                items = self._photo_rows(part.source, outputs)
        for item in items:
            while errors:
                yield errors.popleft()
            yield item
        yield from errors

    def rows(self, report: Report, work: Callable[[Part], Iterable[Item]] | None = None) -> Iterator[Record]:
        """One for each photo and frame, in order. `work` may fetch what was done earlier, or elsewhere."""

        def results(parts: Iterable[Part]) -> Iterator[Any]:
            for item in (item for part in parts for item in (work or self.work)(part)):
                if isinstance(item, StablettaError):
                    report(item)
                else:
                    yield item

        # A table's rows all have the same columns, a clip's too.
        shot, of_bursts = -1, ("group", "captured") * any(source.captured for source in self.sources)
        for source, parts in groupby(self.parts(), lambda part: part.source):
            before = None
            deferred = not source.is_clip and self.photos.pipeline.chain.deferred
            for row in self._photo_rows(source, results(parts)) if deferred else results(parts):
                if row["shot"] is not None:
                    shot, before = shot + (row["shot"] != before), row["shot"]
                    row["shot"] = shot
                yield row | {key: None for key in of_bursts if key not in row}

    def _pictures(self, part: Part, report: Report) -> Iterator[Marked]:
        source = part.source
        for number in part.numbers:
            marks = {"number": number} | ({"group": source.group_numbers[number]} if source.groups else {})
            try:
                yield load_image(Path(source.paths[number]), allow_truncated=self.allow_truncated), marks
            except StablettaError as error:
                report(error)

    def _photo_rows(self, source: Source, outputs: Iterable[Outputs]) -> Iterator[dict[str, Any]]:
        for batch in self.photos.finish(outputs):
            for number, prediction in zip(batch.extras["number"].tolist(), self.photos.answers(batch), strict=True):
                group = {"group": source.groups[number]} if source.groups else {}
                row = photo_row(source.paths[number], number, prediction, source.shot(number), **group)
                yield row | ({"captured": source.captured[number]} if source.captured else {})

    def _clip_rows(self, path: str, report: Report) -> Iterator[dict[str, Any]]:
        shots, answer = Shots(), dict[str, Any]()

        def frames() -> Iterator[Frame]:
            try:
                yield from read_frames(Path(path), self.fps, watch=shots.see)
            except StablettaError as error:
                report(error)

        for frame in classify_frames(self.clips, frames(), self.every_frame or self.fps is not None, shots):
            answer = frame.prediction.as_dict() if frame.classified else answer | {"passes": 0}
            place = {"file": path, "frame": frame.number, "time": frame.seconds}
            yield place | answer | {"shot": frame.shot, "classified": frame.classified}

"""`predict` on files: from sets of photos and clips to one row for each photo and frame."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeVar

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.core.processes import Processes
from stabletta.data.dataset import Dataset, in_pieces
from stabletta.data.loader import Loaded, Loader, Request
from stabletta.inference.choice import ChainChoice
from stabletta.inference.driver import Advance, Driver, FedBatch
from stabletta.inference.inputs import Arrangement, Input, Photos, Report
from stabletta.inference.pipeline import Pipeline
from stabletta.inference.prediction import Prediction
from stabletta.inference.predictor import Classified, Predictor
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.replay import Replay
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.models.model import Model
from stabletta.video.clips import Shots
from stabletta.video.reading import Frame, read_frames

Row = dict[str, Any]
"""The keys are those of docs/predict.md."""
Item = TypeVar("Item")
_PhotoItem = tuple[list[int], Classified] | StablettaError
"""A batch with the indices of its photos, or why a file cannot be read."""
# A part is what a process takes at a time, in whole batches. It is the same without torchrun, and so are the answers.
_PART_PHOTOS = 128


def photo_row(file: str, number: int, prediction: Prediction, shot: object = None, **group: str) -> Row:
    place = {"file": file, "frame": number, "time": None, **group}
    return place | prediction.as_dict() | {"shot": shot, "classified": True}


class Job:
    """The files that a user has named, and the chains for their photos and clips. No model is needed to check them."""

    def __init__(self, files: Sequence[Path], arrangement: Arrangement, choice: ChainChoice, report: Report) -> None:
        self.arrangement, self.choice, self.report = arrangement, choice, report
        self.clip_chain = arrangement.clip_chain(choice)
        self.sources, self.photo_chain = arrangement.arrange(files, choice, report)

    def pictures(self, labels: Labels) -> Pictures:
        """Return its photos for a search for the model's preprocessing. A clip's frames are too alike for that."""
        datasets = [source.dataset for source in self.sources if isinstance(source, Photos)]
        return Pictures.of_dataset(Dataset.join(datasets), labels) if datasets else Pictures()

    @property
    def file_count(self) -> int:
        return sum(len(source.dataset) if isinstance(source, Photos) else 1 for source in self.sources)


class JobRun:
    """A job at work on a loaded model. Under torchrun the processes share it, and the first gets all the rows."""

    def __init__(
        self,
        job: Job,
        model: Model,
        driver: Driver,
        processes: Processes,
        batch_size: int = 16,
        allow_truncated: bool = False,
        learn: bool = True,
    ) -> None:
        """Unless it may `learn`, a model stage only predicts, with what the job's state holds."""
        self._job, self._driver, self._batch_size, self._allow_truncated = job, driver, batch_size, allow_truncated
        self._replay = Replay(driver.store)
        photos = Pipeline(model, job.photo_chain, job.choice.state, learn)
        clips = Pipeline(model, job.clip_chain, job.choice.state, learn, sequence=True)
        # A model stage goes on from photos to clips.
        clips.adapter = photos.adapter
        self._photos, self._clips = (
            Predictor(pipeline, batch_size, driver, self._replay, job.choice.recipe is not None)
            for pipeline in (photos, clips)
        )
        # What is learned depends on every earlier batch, so the first process does such a job alone.
        self._processes = Processes(processes.rank, 1) if learn and photos.chain.learns else processes

    @property
    def state(self) -> AdaptationState | None:
        """What the model stage has learned from the rows so far."""
        self._replay.catch_up()
        return self._photos.pipeline.state

    def rows(self, advance: Advance = lambda share: None) -> Iterator[Row]:
        """Yield one row for each photo and frame, in order. Shots are numbered through all of them."""
        sources = self._job.sources if self._processes.rank < self._processes.count else []
        # A table's rows all have the same columns, a clip's too.
        has_times = any(isinstance(source, Photos) and source.captured for source in sources)
        columns = dict.fromkeys(("group", "captured") if has_times else ())
        shot = -1
        for rows in self._each_source(sources, advance):
            before = None
            for row in rows:
                if row["shot"] is not None:
                    shot, before = shot + (row["shot"] != before), row["shot"]
                    row["shot"] = shot
                yield row | {key: None for key in columns if key not in row}

    def _each_source(self, sources: Sequence[Input], advance: Advance) -> Iterator[Iterable[Row]]:
        one_file = 1 / max(self._job.file_count, 1)
        for _, alike in groupby(sources, type):
            clips = []
            for source in alike:
                if isinstance(source, Photos):
                    yield self._photo_rows(source, lambda files: advance(files * one_file))
                else:
                    clips.append(source)
            # Clips that follow one another are shared out whole.
            own = (self._clip_items(clip) for number, clip in enumerate(clips) if self._processes.owns(number))
            for items in self._processes.in_order(len(clips), own):
                yield self._reporting(items)
                advance(one_file)

    def _photo_rows(self, photos: Photos, advance: Advance) -> Iterator[Row]:
        dataset, indices = photos.dataset, deque[int]()
        parts = in_pieces(range(len(dataset)), math.ceil(_PART_PHOTOS / self._batch_size) * self._batch_size)
        own = [part for number, part in enumerate(parts) if self._processes.owns(number)]

        def batches() -> Iterator[Classified]:
            for items in self._processes.in_order(len(parts), self._photo_parts(dataset, own)):
                for read, batch in self._reporting(items):
                    indices.extend(read)
                    advance(len(read))
                    yield batch

        for prediction in self._photos.answers(batches()):
            index = indices.popleft()
            group = {"group": dataset.groups[index]} if dataset.groups else {}
            row = photo_row(dataset.names[index], index, prediction, photos.shot(index), **group)
            yield row | ({"captured": photos.captured[index]} if photos.captured else {})

    def _photo_parts(self, dataset: Dataset, parts: Sequence[Sequence[int]]) -> Iterator[Iterator[_PhotoItem]]:
        """Yield the items of each part. One feed serves them all, so that the workers read ahead."""
        loader = Loader(dataset, self._photos.pipeline.framings, allow_truncated=self._allow_truncated)
        groups = dataset.groups or ()
        numbers = {name: number for number, name in enumerate(dict.fromkeys(groups))}
        fed = self._driver.feed(loader, (Request(one) for part in parts for one in in_pieces(part, self._batch_size)))

        def items(batches: Iterator[FedBatch]) -> Iterator[_PhotoItem]:
            for loaded, passes in batches:
                yield from _errors(loaded)
                if loaded.failures and self._photos.pipeline.chain.order_matters:
                    # An unreadable file must not shrink a batch, so the rest of the part closes up.
                    rest = [later for later, _ in batches]
                    yield from (error for later in rest for error in _errors(later))
                    readable = [index for one in (loaded, *rest) for index in one.indices]
                    yield from items(self._driver.feed(loader, map(Request, in_pieces(readable, self._batch_size))))
                elif passes is not None:
                    marks = {"group": [numbers[groups[index]] for index in loaded.indices]} if groups else {}
                    yield loaded.indices, self._photos.classify(passes, marks)

        for part in parts:
            yield items(islice(fed, math.ceil(len(part) / self._batch_size)))
        next(fed, None)  # The driver counts its last batch, and stops its workers.

    def _clip_items(self, clip: Path) -> Iterator[Row | StablettaError]:
        """Yield a row for each frame that can be decoded, and then why the rest cannot."""
        arrangement, shots, errors = self._job.arrangement, Shots(), []

        def frames() -> Iterator[Frame]:
            try:
                yield from read_frames(clip, arrangement.fps, watch=shots.see)
            except StablettaError as error:
                errors.append(error)

        answer: Row = {}
        for frame in self._clips.frames(frames(), arrangement.classifies_every_frame, shots):
            answer = frame.prediction.as_dict() if frame.classified else answer | {"passes": 0}
            place = {"file": str(clip), "frame": frame.number, "time": frame.seconds}
            yield place | answer | {"shot": frame.shot, "classified": frame.classified}
        yield from errors

    def _reporting(self, items: Iterable[Item | StablettaError]) -> Iterator[Item]:
        """Report the errors, which travel among the items so that those of other processes come in order too."""
        for item in items:
            if isinstance(item, StablettaError):
                self._job.report(item)
            else:
                yield item


def _errors(loaded: Loaded) -> list[StablettaError]:
    return [StablettaError("{file}: {cause}".format(**failure)) for failure in loaded.failures]

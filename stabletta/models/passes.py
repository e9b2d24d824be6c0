"""The forward passes on one batch. Each runs once however many methods read it, and counts for each of them."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stabletta.core.seeds import identify
from stabletta.core.timing import Stopwatch
from stabletta.imaging.framing import Batch, Framing
from stabletta.imaging.views.derived import Derived
from stabletta.models.classifier import Classifier
from stabletta.models.engines.pytorch import EagerEngine
from stabletta.models.outputs import Outputs

Value = TypeVar("Value")
Rows = NDArray[np.int64] | None
"""Some images of a batch, or None for all."""
Compute = Callable[[int, Rows], Outputs]
"""Runs the model, given the number of the first view that is wanted and the rows. It returns `[views, rows, ...]`."""


@dataclass(frozen=True)
class Work:
    """One piece of work on a batch, as it counts for one reader."""

    passes: float
    """Forward passes per image."""
    engine: str
    stopwatch: Stopwatch | None = None
    earlier_seconds: float = 0.0
    """The time that its stored passes took when they were run."""
    share: float = 1.0
    """The part of the work that this reader needed."""


@dataclass
class Cost:
    """What one reader would have spent alone."""

    work: dict[Hashable, Work] = field(default_factory=dict)

    @property
    def passes(self) -> float:
        return round(sum(one.passes * one.share for one in self.work.values()), 6)

    @property
    def seconds(self) -> float:
        timed = self.work.values()
        return sum((one.stopwatch.seconds + one.earlier_seconds) * one.share for one in timed if one.stopwatch)

    def has_plain_pass(self, classifier: Classifier) -> bool:
        return (classifier, classifier.framing) in self.work

    @property
    def engine(self) -> str:
        """The engines that ran. A pass that needs the model's insides decides the speed, so it alone is named."""
        engines = [one.engine for one in self.work.values()]
        return EagerEngine.name if EagerEngine.name in engines else join_engines(engines)


def join_engines(names: Iterable[str]) -> str:
    return " + ".join(dict.fromkeys(one for name in names for one in name.split(" + ") if one))


class Passes:
    """A batch, and the forward passes that have been run on it."""

    def __init__(self, batch: Batch, partner: Image.Image | None = None) -> None:
        """`partner` replaces the bundled photo that views are mixed with."""
        self.batch, self.partner = batch, partner
        self._results: dict[tuple[Classifier, Hashable], tuple[Any, Stopwatch, float]] = {}
        self._earlier_seconds: list[float] = []
        self._cost = Cost()
        self._usual: Framing | None = None

    def portable(self) -> "Passes":
        """Return the same passes, for a reader whose framings must all be made from the batch's first."""
        passes = copy.copy(self)
        passes._usual = next(iter(self.batch.crops))
        return passes

    @contextmanager
    def counting(self) -> Iterator[Cost]:
        """Count what is read inside the block towards the cost that this yields."""
        self._cost = Cost()
        yield self._cost
        self._cost = Cost()

    def pixels(self, classifier: Classifier, framing: Framing | None = None) -> torch.Tensor:
        """Return the crops as `[B, 3, H, W]` in 0..1, on the classifier's device."""
        framing = framing or classifier.framing
        pixels = self.batch.pixels(self._usual or framing, classifier.device)
        return Derived.of(framing, self._usual)(pixels) if self._usual else pixels

    def outputs(self, classifier: Classifier, framing: Framing | None = None) -> Outputs:
        """Return one pass on the usual crop, or on another framing that the batch carries."""
        framing = framing or classifier.framing
        view = self.view(framing)
        work = partial(self._one_view, classifier, view, partial(self.pixels, classifier, framing), framing.size)
        return self.run(classifier, view, work, engine=classifier.engine(framing.size).name)

    def changed(
        self, classifier: Classifier, change: Callable[[torch.Tensor], torch.Tensor], name: Hashable = None
    ) -> Outputs:
        """Return one pass on `change(pixels)`, where the pixels are the usual crops.

        The store knows the change by its `name`, whose `repr` must describe it fully, or else by the pixels it makes.
        """
        pixels = cache(lambda: change(self.pixels(classifier)))
        view = None if name is None else (self.view(classifier.framing), name)
        work = partial(self._one_view, classifier, view, pixels, classifier.framing.size)
        return self.run(classifier, change, work, engine=classifier.engine().name)

    def run(
        self,
        classifier: Classifier,
        key: Hashable,
        work: Callable[[], Value],
        passes: float = 1,
        engine: str = EagerEngine.name,
        share: float = 1,
    ) -> Value:
        """Do any work on the batch the first time that its `key` is asked for, and count it each time."""
        place = (classifier, key)
        if place not in self._results:
            before = len(self._earlier_seconds)
            with Stopwatch(classifier.device) as stopwatch:
                result = work()
            self._results[place] = (result, stopwatch, sum(self._earlier_seconds[before:]))
        result, stopwatch, earlier_seconds = self._results[place]
        self._cost.work[place] = Work(passes, engine, stopwatch, earlier_seconds, share)
        return result

    def keys(self, classifier: Classifier) -> list[Hashable]:
        """Return the keys of the work that has been done, in order."""
        return [key for owner, key in self._results if owner is classifier]

    def recall(
        self,
        classifier: Classifier,
        views: Sequence[object],
        compute: Compute,
        rows: Rows = None,
        size: tuple[int, int] | None = None,
        details: Callable[[], Sequence[object]] | None = None,
    ) -> Outputs:
        """Return `[views, rows, ...]`. Here all is computed; the driver's passes first look in the store.

        A view's `repr` says how it is made from the picture, and `size` is its own if that is not the usual one.
        `details` gives whatever else the views depend on, for each image of the batch.
        """
        return compute(0, rows)

    def view(self, framing: Framing) -> Hashable:
        """Return the value by which the store knows this framing's pixels."""
        if self._usual is None:
            return framing
        derived = Derived.of(framing, self._usual)
        return self._usual if derived.changes_nothing else (self._usual, derived)

    def _one_view(
        self, classifier: Classifier, view: Hashable, pixels: Callable[[], torch.Tensor], size: tuple[int, int]
    ) -> Outputs:
        def compute(_: int, rows: Rows) -> Outputs:
            return classifier.outputs(pixels() if rows is None else pixels()[rows]).map(lambda values: values[None])

        def hashes() -> list[object]:
            return [(image.shape, *identify(image[None].float())) for image in pixels()]

        found = self.recall(classifier, [view], compute, size=size, details=hashes if view is None else None)
        return found.map(lambda values: values[0])

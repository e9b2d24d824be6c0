"""The forward passes on one batch. Each runs once however many methods read it, and counts for each of them."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from PIL import Image

from stabletta.core.timing import Stopwatch
from stabletta.imaging.framing import Batch, Framing
from stabletta.imaging.views.derived import Derived
from stabletta.models.classifier import Classifier
from stabletta.models.engines.pytorch import EagerEngine
from stabletta.models.outputs import Outputs

Result = TypeVar("Result")


@dataclass(frozen=True)
class Work:
    passes: float
    """Forward passes per image."""
    stopwatch: Stopwatch
    engine: str
    share: float = 1.0
    """The part of the timed work that this reader needed."""


@dataclass
class Cost:
    """What one reader would have spent alone."""

    work: dict[Hashable, Work] = field(default_factory=dict)

    @property
    def passes(self) -> float:
        return round(sum(one.passes * one.share for one in self.work.values()), 6)

    @property
    def seconds(self) -> float:
        return sum(one.stopwatch.seconds * one.share for one in self.work.values())

    def has_plain_pass(self, classifier: Classifier) -> bool:
        return (classifier, classifier.framing) in self.work

    @property
    def engine(self) -> str:
        """A pass that needs the model's insides decides the speed, so it alone is named."""
        engines = [one.engine for one in self.work.values()]
        return EagerEngine.name if EagerEngine.name in engines else join_engines(engines)


def join_engines(names: Iterable[str]) -> str:
    return " + ".join(dict.fromkeys(one for name in names for one in name.split(" + ") if one))


class Passes:
    def __init__(self, batch: Batch, partner: Image.Image | None = None) -> None:
        """`partner` replaces the bundled photo that views are mixed with."""
        self.batch, self.partner = batch, partner
        self._results: dict[tuple[Classifier, Hashable], tuple[Any, Stopwatch]] = {}
        self._cost = Cost()
        self._usual: Framing | None = None

    def portable(self) -> "Passes":
        """The same passes, for a reader whose framings must all be made from the batch's first."""
        passes = copy.copy(self)
        passes._usual = next(iter(self.batch.crops))
        return passes

    @contextmanager
    def counting(self) -> Iterator[Cost]:
        """What is read inside the block counts towards this cost."""
        self._cost = Cost()
        yield self._cost
        self._cost = Cost()

    def pixels(self, classifier: Classifier, framing: Framing | None = None) -> torch.Tensor:
        """`[B, 3, H, W]` in 0..1, on the classifier's device."""
        framing = framing or classifier.framing
        pixels = self.batch.pixels(self._usual or framing, classifier.device)
        return Derived.of(framing, self._usual)(pixels) if self._usual else pixels

    def outputs(self, classifier: Classifier, framing: Framing | None = None) -> Outputs:
        """One pass on the usual crop, or on another framing that the batch carries."""
        framing = framing or classifier.framing
        key: Hashable = framing
        if self._usual:
            key = self._usual if (derived := Derived.of(framing, self._usual)).changes_nothing else derived
        engine = classifier.engine(framing.size).name
        return self.run(classifier, key, lambda: classifier.outputs(self.pixels(classifier, framing)), engine=engine)

    def adopt(self, classifier: Classifier, outputs: Outputs) -> None:
        """Take the plain pass from elsewhere."""
        self.run(classifier, classifier.framing, lambda: outputs)

    def changed(self, classifier: Classifier, change: Callable[[torch.Tensor], torch.Tensor]) -> Outputs:
        """One pass on `change(pixels)`, where the pixels are the usual crops."""
        engine = classifier.engine().name
        return self.run(classifier, change, lambda: classifier.outputs(change(self.pixels(classifier))), engine=engine)

    def run(
        self,
        classifier: Classifier,
        key: Hashable,
        work: Callable[[], Result],
        passes: float = 1,
        engine: str = EagerEngine.name,
        share: float = 1,
    ) -> Result:
        """Any other work on the batch, done the first time that its `key` is asked for."""
        place = (classifier, key)
        if place not in self._results:
            with Stopwatch(classifier.device) as stopwatch:
                result = work()
            self._results[place] = (result, stopwatch)
        result, stopwatch = self._results[place]
        self._cost.work[place] = Work(passes, stopwatch, engine, share)
        return result

    def keys(self, classifier: Classifier) -> list[Hashable]:
        """Of the work that has been done, in order."""
        return [key for owner, key in self._results if owner is classifier]

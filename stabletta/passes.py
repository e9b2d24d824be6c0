"""The forward passes on one batch: each runs once however many methods read it, and each reader is billed."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from PIL import Image

from stabletta.framing import Batch, Framing
from stabletta.models.classifier import Classifier
from stabletta.timing import Stopwatch
from stabletta.views.experts import Experts, Views

Result = TypeVar("Result")


@dataclass(frozen=True)
class Charge:
    passes: float
    """Forward passes per image."""
    stopwatch: Stopwatch
    share: float = 1.0
    """The part of the timed work that this reader needed."""


class Passes:
    def __init__(
        self, batch: Batch, reference: Image.Image | None = None, most_views: Mapping[Views, int] | None = None
    ) -> None:
        """`reference` replaces the bundled partner. `most_views` is the largest N that any method will ask for."""
        self.batch = batch
        self._reference, self._most_views = reference, most_views or {}
        self._results: dict[Hashable, tuple[Any, Stopwatch]] = {}
        self._charges: dict[Hashable, Charge] = {}

    def take_bill(self) -> list[Charge]:
        """What was read since the last call."""
        charges, self._charges = self._charges, {}
        return list(charges.values())

    def run(
        self, classifier: Classifier, key: Hashable, work: Callable[[], Result], passes: float = 1, share: float = 1
    ) -> Result:
        key = (id(classifier), key)
        if key not in self._results:
            with Stopwatch(classifier.device) as stopwatch:
                result = work()
            self._results[key] = (result, stopwatch)
        result, stopwatch = self._results[key]
        self._charges[key] = Charge(passes, stopwatch, share)
        return result

    def pixels(self, classifier: Classifier, framing: Framing | None = None) -> torch.Tensor:
        return self.batch.pixels(framing or classifier.framing, classifier.device)

    def plain(self, classifier: Classifier, framing: Framing | None = None) -> torch.Tensor:
        framing = framing or classifier.framing
        return self.run(classifier, framing, lambda: classifier(self.pixels(classifier, framing)))

    def framed(self, classifier: Classifier, framings: Sequence[Framing]) -> torch.Tensor:
        return torch.stack([self.plain(classifier, framing) for framing in framings])

    def with_features(self, classifier: Classifier) -> tuple[torch.Tensor, torch.Tensor]:
        return self.run(classifier, "features", lambda: classifier.with_features(self.pixels(classifier)))

    def windows(self, classifier: Classifier) -> torch.Tensor:
        return self.run(classifier, "windows", lambda: classifier.window_logits(self.pixels(classifier)))

    def with_batch_statistics(self, classifier: Classifier) -> torch.Tensor:
        if not classifier.has_batch_norm:
            return self.plain(classifier)
        return self.run(classifier, "batch-stats", lambda: classifier.with_batch_statistics(self.pixels(classifier)))

    def experts(self, classifier: Classifier, views: Views, n: int) -> torch.Tensor:
        most = max(n, self._most_views.get(views, 0))
        logits = self.run(
            classifier, (views, most), lambda: self._experts(classifier, views).logits(range(most)), n, n / most
        )
        return logits[:n]

    def settled_vote(self, classifier: Classifier, views: Views, n: int, rule: str, k: int) -> torch.Tensor:
        key = (views, n, rule, k)
        result, used = self.run(
            classifier, key, lambda: self._experts(classifier, views).vote_until_settled(n, rule, k)
        )
        return self.run(classifier, key, lambda: (result, used), float(used.mean()))[0]

    def _experts(self, classifier: Classifier, views: Views) -> Experts:
        return Experts(classifier, self.pixels(classifier), self.batch.identities, views, self._reference)

"""Run a classifier on the random views of a batch. An expert is one forward pass on one view."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from stabletta.core.paths import REFERENCE_PARTNER
from stabletta.core.seeds import address, identify
from stabletta.imaging.framing import Batch, Framing
from stabletta.imaging.images import load_image
from stabletta.imaging.views.rendering import ViewRenderer
from stabletta.imaging.views.sampling import ViewPlan, plan_views
from stabletta.methods.votes import is_settled, vote
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes, Rows

_FIRST_ROUND, _ROUND = 4, 2


@dataclass(frozen=True)
class Views:
    """Which random views. Methods with equal `Views` can share their forward passes."""

    policy: str = "stable"
    partner: str = "reference"
    weights: tuple[float, float] | None = None
    seed: int = 0

    def plan(self, identities: Sequence[int], views: range, size: tuple[int, int]) -> ViewPlan:
        return plan_views(
            self.policy, identities, views, size, seed=self.seed, partner=self.partner, weights=self.weights
        )


class Experts:
    """The views of a batch under one policy, made and classified on demand."""

    def __init__(self, classifier: Classifier, passes: Passes, views: Views) -> None:
        self._classifier, self._passes, self._views = classifier, passes, views

    @cached_property
    def filler(self) -> torch.Tensor:
        """The pixels that a view mixes in or erases with."""
        classifier, partner = self._classifier, self._passes.partner
        if self._views.policy == "erasing":
            # Training erases after normalising, which leaves the mean colour.
            return classifier.network.mean_colour
        if partner is None:
            return _bundled_partner(classifier.framing, classifier.device)
        return classifier.framing.cut(partner).to(classifier.device) / 255

    @cached_property
    def _pixels(self) -> torch.Tensor:
        return self._passes.pixels(self._classifier)

    def render(self, views: range, only: Rows = None) -> ViewRenderer:
        plan = self._views.plan(self._passes.batch.identities, views, self._classifier.framing.size)
        return ViewRenderer(self._pixels, self.filler, plan, only)

    def outputs(self, views: range, only: Rows = None) -> Outputs:
        """Return the outputs `[len(views), B, ...]`, of all images or `only` of some."""

        def compute(first: int, rows: Rows) -> Outputs:
            outputs = self._classifier.outputs(self.render(views[first:], rows))
            return outputs.map(lambda values: values.unflatten(0, (len(views) - first, -1)))

        names = [(self._classifier.framing, self._views, number) for number in views]
        return self._passes.stored_or_computed(self._classifier, names, compute, only, details=self._draws)

    def _draws(self) -> list[object]:
        """Return what else each image's views depend on: the identity that seeds them, and what they are mixed with."""
        batch = self._passes.batch
        if self._views.partner != "reference":
            company = address(*batch.identities, *identify(batch.crops[self._classifier.framing]))
            return [(company, place) for place in range(len(batch))]
        partner = self._passes.partner and identify(self.filler[None])
        return [(identity, partner) for identity in batch.identities]

    def vote_until_settled(self, n: int, rule: str, k: int) -> tuple[Outputs, NDArray[np.int64]]:
        """Return the vote, and how many of the `n` views each image took. The features are those of the first few."""
        first = self.outputs(range(min(_FIRST_ROUND, n)))
        logits, result = first.logits, vote(first.logits, rule, k)
        used = np.full(len(result), len(logits))
        undecided = np.arange(len(result))
        while len(logits) < n:
            still = ~is_settled(logits, rule, k, n)
            undecided = undecided[still.cpu().numpy()]
            if not undecided.size:
                break
            more = self.outputs(range(len(logits), min(len(logits) + _ROUND, n)), undecided)
            logits = torch.cat([logits[:, still], more.logits])
            result[undecided], used[undecided] = vote(logits, rule, k), len(logits)
        return Outputs(result, first.features.mean(0)), used


@dataclass(frozen=True)
class SharedView:
    """One view of a policy, with the same draw for every image and the bundled partner."""

    classifier: Classifier
    views: Views
    number: int

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        framing = self.classifier.framing
        blank = Passes(Batch({framing: torch.zeros(1, 3, *framing.size)}, [0]))
        renderer = Experts(self.classifier, blank, self.views).render(range(self.number, self.number + 1))
        return renderer.like_first(pixels)


@lru_cache(maxsize=8)
def _bundled_partner(framing: Framing, device: torch.device) -> torch.Tensor:
    return framing.cut(load_image(REFERENCE_PARTNER)).to(device) / 255

"""Run a classifier on the random views of a batch. An expert is one forward pass on one view."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stabletta.core.paths import REFERENCE_PARTNER
from stabletta.imaging.framing import Framing
from stabletta.imaging.images import load_image
from stabletta.imaging.views.rendering import ViewRenderer
from stabletta.imaging.views.sampling import ViewPlan, plan_views
from stabletta.methods.votes import is_settled, vote
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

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
    """The views of some images under one policy, made and classified on demand."""

    def __init__(
        self,
        classifier: Classifier,
        pixels: torch.Tensor,
        identities: Sequence[int],
        views: Views,
        reference: Image.Image | None = None,
    ) -> None:
        self._classifier, self._pixels, self._identities, self._views = classifier, pixels, identities, views
        if views.policy == "erasing":
            # Training erases after normalising, which leaves the mean colour.
            self.filler = classifier.network.mean[0].to(pixels.device)
        elif reference is None:
            self.filler = _bundled_partner(classifier.framing, pixels.device)
        else:
            self.filler = classifier.framing.cut(reference).to(pixels.device) / 255

    @classmethod
    def of(cls, classifier: Classifier, passes: Passes, views: Views) -> "Experts":
        return cls(classifier, passes.pixels(classifier), passes.batch.identities, views, passes.partner)

    def render(self, views: range, only: NDArray[np.int64] | None = None) -> ViewRenderer:
        plan = self._views.plan(self._identities, views, self._classifier.framing.size)
        return ViewRenderer(self._pixels, self.filler, plan, only)

    def outputs(self, views: range, only: NDArray[np.int64] | None = None) -> Outputs:
        """`[len(views), B, ...]`."""
        outputs = self._classifier.outputs(self.render(views, only))
        return outputs.map(lambda values: values.unflatten(0, (len(views), len(values) // len(views))))

    def vote_until_settled(self, n: int, rule: str, k: int) -> tuple[Outputs, NDArray[np.int64]]:
        """The vote, and how many of the `n` views each image took. The features are those of the first few."""
        first = self.outputs(range(min(_FIRST_ROUND, n)))
        logits, result = first.logits, vote(first.logits, rule, k)
        used = np.full(len(self._pixels), len(logits))
        undecided = np.arange(len(self._pixels))
        while len(logits) < n:
            still = ~is_settled(logits, rule, k, n)
            if not (undecided := undecided[still.cpu().numpy()]).size:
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
        blank = torch.zeros(1, 3, *self.classifier.framing.size, device=pixels.device)
        return (
            Experts(self.classifier, blank, [0], self.views)
            .render(range(self.number, self.number + 1))
            .like_first(pixels)
        )


@lru_cache(maxsize=8)
def _bundled_partner(framing: Framing, device: torch.device) -> torch.Tensor:
    return framing.cut(load_image(REFERENCE_PARTNER)).to(device) / 255

"""The base of the methods that vote over N random views, which they share with each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from stabletta.core.choices import MAX_VIEWS, MIXING_POLICIES, PARTNERS
from stabletta.core.errors import StablettaError
from stabletta.methods.experts import Experts, SharedView, Views
from stabletta.methods.settings import setting
from stabletta.methods.voting import Voting
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes


@dataclass(frozen=True)
class RandomViews(Voting):
    n: int = setting(32, 1, MAX_VIEWS, title="N", when=lambda method: method.policy != "ten-crop")
    partner: str | None = setting(None, choices=PARTNERS, when=lambda method: method.policy in MIXING_POLICIES)
    weights: tuple[float, float] | None = setting(
        None, 0, 1, title="Mixing weights", when=lambda method: method.policy == "stable"
    )
    seed: int = setting(0, 0, 2**63, title="The seed")
    early_stop: bool = setting(False, when=lambda method: method.policy != "ten-crop")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights is not None and self.weights[0] > self.weights[1]:
            raise StablettaError("Mixing weights must be a range within 0 to 1, not {} to {}.".format(*self.weights))
        if self.policy in MIXING_POLICIES:
            object.__setattr__(self, "partner", self.drawn.partner)
        elif self.partner == "reference":  # That is no batch-mate, which holds for a policy that mixes nothing.
            object.__setattr__(self, "partner", None)

    @classmethod
    def candidates(cls, budget: int) -> Sequence[Self]:
        counts = sorted({n for n in (budget // 2, budget) if n > 1})
        return [replace(one, n=n) for one in super().candidates(budget) for n in counts]

    @property
    def policy(self) -> str:
        raise NotImplementedError

    @property
    def drawn(self) -> Views:
        """Which views it draws. The standard policies mix with the neighbour, as torchvision does."""
        if self.policy == "stable":
            return Views(self.policy, self.partner or "reference", self.weights, self.seed)
        partner = (self.partner or "neighbour") if self.policy in MIXING_POLICIES else "reference"
        return Views(self.policy, partner, None, self.seed)

    def experts(self, classifier: Classifier, passes: Passes) -> Outputs:
        """Return the outputs of the N views. Only those that no other method has asked for yet are made."""
        views, engine = self.drawn, classifier.engine().name
        if self.portable:
            shared = (SharedView(classifier, views, number) for number in range(self.n))
            return Outputs.join(
                (passes.changed(classifier, view, (views, view.number)) for view in shared), torch.stack
            )
        done = [key[1] for key in passes.keys(classifier) if isinstance(key, tuple) and key[0] == views]
        spans = [span for span in done if span.start < self.n]
        reached = spans[-1].stop if spans else 0
        if reached < self.n:
            spans.append(range(reached, self.n))
        parts = []
        for span in spans:
            work = partial(Experts(classifier, passes, views).outputs, span)
            share = min(1, (self.n - span.start) / len(span))
            parts.append(passes.run(classifier, (views, span), work, len(span), engine, share))
        return Outputs.join(parts)[: self.n]

    def outputs(self, classifier: Classifier, passes: Passes) -> Outputs:
        if self.portable or not self.early_stop:
            return super().outputs(classifier, passes)

        def settle() -> tuple[Outputs, NDArray[np.int64]]:
            return Experts(classifier, passes, self.drawn).vote_until_settled(self.n, self.vote, self.k)

        # Its cost is known only afterwards.
        used = passes.run(classifier, self, settle)[1]
        return passes.run(classifier, self, settle, float(used.mean()), classifier.engine().name)[0]

    @property
    def order_matters(self) -> bool:
        return self.drawn.partner != "reference" and not self.portable

    def partners(self, identities: Sequence[int]) -> NDArray[np.int64]:
        """Return `[views, B]`: the batch-mate that each image is mixed with in each view."""
        return self.drawn.plan(identities, range(self.n), (1, 1)).partner

"""The base of the view-stage methods that vote over several views."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from stabletta.core.choices import VOTES
from stabletta.methods.base import ViewMethod
from stabletta.methods.settings import setting
from stabletta.methods.votes import vote
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes


@dataclass(frozen=True)
class Voting(ViewMethod):
    vote: str = setting("logit", choices=VOTES)
    k: int = setting(10, 1, title="K", when=lambda method: method.vote == "nss")

    @classmethod
    def candidates(cls, budget: int) -> Sequence[Self]:
        return [cls(vote=rule) for rule in dict.fromkeys([cls.vote, "logit", "soft"])]

    def experts(self, classifier: Classifier, passes: Passes) -> Outputs:
        """Return the outputs `[views, B, ...]` to vote on: by default, of the usual crop and of each of `framings`."""
        framings = [classifier.framing, *self.framings(classifier)]
        return Outputs.join((passes.outputs(classifier, framing) for framing in framings), torch.stack)

    def outputs(self, classifier: Classifier, passes: Passes) -> Outputs:
        experts = self.experts(classifier, passes)
        return Outputs(vote(experts.logits, self.vote, self.k), experts.features.mean(0))

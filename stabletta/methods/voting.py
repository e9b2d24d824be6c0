"""The base of the view-stage methods that vote over several views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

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
    k: int = setting(10, 1, title="K")

    @classmethod
    def candidates(cls, budget: int) -> Sequence[Self]:
        return [cls(vote=rule) for rule in dict.fromkeys([cls.vote, "logit", "soft"])]

    @property
    def in_words(self) -> str:
        return f"{super().in_words} ({', '.join(text for key, text in self.details(1).items() if key != 'portable')})"

    def experts(self, classifier: Classifier, passes: Passes) -> Outputs:
        """`[views, B, ...]`. By default, the usual crop and each of `framings`."""
        framings = [classifier.framing, *self.framings(classifier)]
        return Outputs.join((passes.outputs(classifier, framing) for framing in framings), torch.stack)

    def outputs(self, classifier: Classifier, passes: Passes) -> Outputs:
        experts = self.experts(classifier, passes)
        return Outputs(vote(experts.logits, self.vote, self.k), experts.features.mean(0))

    def resolve(self, members: int, sequence: bool) -> Self:
        return self if self.vote == "nss" else replace(self, k=Voting.k)

    def record(self, members: int) -> dict[str, Any]:
        return {"vote": self.vote} | ({"k": self.k} if self.vote == "nss" else {})

    def details(self, members: int) -> dict[str, str]:
        own = {"k": f"K={self.k}"} if self.vote == "nss" else {"vote": f"{self.vote} vote"}
        return own | ({"portable": "portable"} if self.portable else {})

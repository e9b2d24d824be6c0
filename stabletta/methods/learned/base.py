"""What `tune` needs of the stages that it fits, and of those that it leaves in a recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch

from stabletta.methods.base import Method, SetMethod
from stabletta.models.outputs import Outputs


@dataclass(frozen=True)
class Learned(Method):
    """A stage whose settings are what `tune` has learned, so that it occurs only in recipes."""

    @classmethod
    def candidates(cls, budget: int) -> Sequence[Method]:
        return []

    @property
    def in_words(self) -> str:
        """What it does, for the list of a recipe's steps."""
        return self.summary.partition(". ")[0]


@dataclass(frozen=True)
class PerImage(Learned, SetMethod):
    """A learned set stage, which has nothing more to learn from other images."""

    @property
    def reach(self) -> str:
        return "image"

    def may_be_sure(self, corrected: Outputs) -> torch.Tensor | None:
        """Return which answers may be marked sure, or None to leave that to the other stages."""
        return None


@dataclass(frozen=True)
class Linear(PerImage):
    """A learned set stage that the model's last layer can take over."""

    def folded(self, last_layer: torch.Tensor) -> torch.Tensor:
        """Return the `[C, D + 1]` weights and biases that give this stage's logits."""
        raise NotImplementedError


@dataclass(frozen=True)
class Fittable(SetMethod):
    """A set stage that `tune` can fit to a sample, so that it then answers a single photo."""

    uses_labels: ClassVar[bool] = False
    becomes_linear: ClassVar[bool] = True

    def fitted(self, outputs: Outputs, targets: torch.Tensor | None) -> PerImage | None:
        """Return the stage that takes this one's place in a recipe, or None if the images are too few.

        `targets` are given only if it `uses_labels`.
        """
        raise NotImplementedError

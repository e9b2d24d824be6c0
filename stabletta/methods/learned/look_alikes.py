from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.core.packing import pack, pack_directions, unpack
from stabletta.methods.learned.base import Fittable, PerImage
from stabletta.methods.learned.refit import FEWEST_PER_CLASS
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs

_SHARPNESS, _RIDGE = 2.0, 0.05
# Scores lie between about 0 and 1. This gives them the range of logits, and a temperature does the rest.
_SPREAD = 10.0
# The time to fit grows with the cube of this number.
_MOST_EXAMPLES = 2000


@register
@dataclass(frozen=True)
class LookAlikes(PerImage, Fittable):
    """Kernel ridge regression on what the model gets wrong: each label less the model's weighted probabilities.

    The kernel is exp(2 (cosine - 1)) of centred features, so a label's say fades with its distance.
    """

    name = "look-alikes"
    summary = "Corrects an answer by the labels of your pictures that look like it. The model is unchanged"
    needs = ("features",)
    uses_labels = True
    becomes_linear = False

    trust: float = 0.3
    """The weight of the model's own probabilities."""
    mean: str = ""
    examples: str = ""
    """The directions of the labelled pictures' features, seen from their mean."""
    classes: str = ""
    weights: str = ""
    """The say of each example in each of `classes`."""

    @classmethod
    def candidates(cls, budget: int) -> Sequence["LookAlikes"]:
        return [cls()]

    def fitted(self, outputs: Outputs, targets: torch.Tensor | None) -> "LookAlikes | None":
        assert targets is not None
        if len(targets) < FEWEST_PER_CLASS * len(targets.unique()):
            return None
        rows = turns_by_class(targets).argsort(stable=True)[:_MOST_EXAMPLES]
        outputs, targets = outputs[rows], targets[rows]
        mean = outputs.features.mean(0)
        examples = pack_directions(outputs.features - mean)
        classes = torch.cat([targets, outputs.logits.argmax(1)]).unique()
        errors = (targets[:, None] == classes).float() - self.trust * outputs.logits.softmax(1)[:, classes]
        kernel = _kernel(unpack(examples), unpack(examples))
        weights = torch.linalg.solve(kernel + _RIDGE * torch.eye(len(kernel)), errors)
        return LookAlikes(self.trust, pack(mean), examples, pack(classes, "int32"), pack(weights, "float16"))

    def correct(self, outputs: Outputs) -> torch.Tensor:
        packed = self.mean, self.examples, self.classes, self.weights
        mean, examples, classes, weights = (unpack(one, outputs.logits.device) for one in packed)
        change = _kernel(outputs.features - mean, examples) @ weights
        own = self.trust * outputs.logits.softmax(1)
        return _SPREAD * own.scatter_add(1, classes.long().expand_as(change), change)


def _kernel(features: torch.Tensor, examples: torch.Tensor) -> torch.Tensor:
    cosines = functional.normalize(features) @ functional.normalize(examples).T
    return (_SHARPNESS * (cosines - 1)).exp()


def turns_by_class(targets: torch.Tensor) -> torch.Tensor:
    """Return how many earlier rows have each row's class. Rows that are taken in this order spare the rare classes."""
    ordered, order = targets.sort(stable=True)
    turns = torch.empty_like(targets)
    turns[order] = torch.arange(len(targets)) - torch.searchsorted(ordered, ordered)
    return turns

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.core.packing import pack, unpack
from stabletta.methods.learned.base import Fittable, Linear
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs

_ITERATIONS = 40
# With fewer, it learns little but to suppress the classes that the sample happens to lack.
FEWEST_PER_CLASS = 3
# The standard deviation of the prior on how much likelier the data's classes are than the model's others.
_PRESENCE = 2.0


@register
@dataclass(frozen=True)
class Refit(Linear, Fittable):
    """Logistic regression on the features, added to the model's own logits. A strong penalty leaves those alone."""

    name = "refit"
    summary = "Corrects the logits by a linear function of the features, fitted to your labels. The model is unchanged"
    needs = ("features",)
    uses_labels = True

    penalty: float = 0.1
    """It weighs the squared weights against the summed loss, for features of unit length on average."""
    trust: float = 1.0
    """The factor on the model's own logits."""
    classes: str = ""
    biases: str = ""
    weights: str = ""
    scale: float = 1.0
    """The factor on the weights, which are stored in eight bits."""

    @classmethod
    def candidates(cls, budget: int) -> Sequence["Refit"]:
        return [cls(0.5)]

    def fitted(self, outputs: Outputs, targets: torch.Tensor | None) -> "Refit | None":
        assert targets is not None
        classes, mean = targets.unique(), outputs.features.mean(0)
        if len(targets) < FEWEST_PER_CLASS * len(classes):
            return None
        spread = (outputs.features - mean).square().sum(1).mean().sqrt().clamp(min=1e-12)
        trust, biases, weights = self._solve(outputs.logits, (outputs.features - mean) / spread, targets, classes)
        step = (weights.abs().max() / 127).clamp(min=1e-12)
        levels, scale = (weights / step).round(), float(step / spread)
        biases = biases - scale * levels @ mean
        return Refit(self.penalty, round(trust, 4), pack(classes, "int32"), pack(biases), pack(levels, "int8"), scale)

    def correct(self, outputs: Outputs) -> torch.Tensor:
        classes, biases, weights = (
            unpack(one, outputs.logits.device) for one in (self.classes, self.biases, self.weights)
        )
        change = self.scale * outputs.features @ weights.T + biases
        return (self.trust * outputs.logits).scatter_add(1, classes.long().expand_as(change), change)

    def folded(self, last_layer: torch.Tensor) -> torch.Tensor:
        change = torch.cat([self.scale * unpack(self.weights), unpack(self.biases)[:, None]], 1)
        return (self.trust * last_layer).index_add(0, unpack(self.classes).long(), change)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _solve(
        self, logits: torch.Tensor, features: torch.Tensor, targets: torch.Tensor, classes: torch.Tensor
    ) -> tuple[float, torch.Tensor, torch.Tensor]:
        shapes = [(), (), (len(classes),), (len(classes), features.shape[1])]
        doubt, presence, biases, weights = values = [torch.zeros(shape, requires_grad=True) for shape in shapes]
        optimizer = torch.optim.LBFGS(values, max_iter=_ITERATIONS, history_size=20, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            corrected = ((1 - doubt) * logits).index_add(1, classes, features @ weights.T + biases + presence)
            prior = (
                doubt**2 + (presence / _PRESENCE) ** 2 + biases.square().sum() + self.penalty * weights.square().sum()
            )
            value = functional.cross_entropy(corrected, targets) + prior / (2 * len(targets))
            value.backward()
            return value

        optimizer.step(loss)
        return 1 - float(doubt.detach()), (biases + presence).detach(), weights.detach()

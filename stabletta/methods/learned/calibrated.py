from dataclasses import dataclass

import torch

from stabletta.methods.learned.base import Linear
from stabletta.methods.settings import setting
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs


@register
@dataclass(frozen=True)
class Calibrated(Linear):
    name = "calibrated"
    summary = "Divides the logits by a temperature, and marks the answers that are sure"

    temperature: float = setting(1.0, 0.01, 1000)
    threshold: float | None = setting(None, 0, 1)
    """The least confidence of a sure answer. With None, none is."""

    def correct(self, outputs: Outputs) -> torch.Tensor:
        return outputs.logits / self.temperature

    def folded(self, last_layer: torch.Tensor) -> torch.Tensor:
        return last_layer / self.temperature

    def may_be_sure(self, corrected: Outputs) -> torch.Tensor:
        return corrected.logits.softmax(-1).amax(-1) >= (2 if self.threshold is None else self.threshold)

    @property
    def in_words(self) -> str:
        sure = "marks nothing sure" if self.threshold is None else f"marks answers from {self.threshold:.1%} as sure"
        return f"Calibrates the confidence with a temperature of {self.temperature:.2f}, and {sure}"

from dataclasses import dataclass

import torch

from stabletta.methods.base import SetMethod
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs


@register
@dataclass(frozen=True)
class BatchMean(SetMethod):
    name = "batch-mean"
    summary = "Adds the batch's mean logits to each image's. A control that shows what batch-mates alone give"
    # It is StableTTA's control, so it runs on the same model.
    needs = ("one model",)

    @property
    def reach(self) -> str:
        return "batch"

    def correct(self, outputs: Outputs) -> torch.Tensor:
        return outputs.logits + outputs.logits.mean(0)

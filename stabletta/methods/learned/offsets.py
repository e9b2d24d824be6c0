from dataclasses import dataclass

import torch

from stabletta.core.packing import unpack
from stabletta.methods.learned.base import PerImage
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs


@register
@dataclass(frozen=True)
class Offsets(PerImage):
    name = "offsets"
    summary = "Adds a fixed amount to each class's logit"

    origin: str = ""
    """The method that estimated them."""
    values: str = ""

    def correct(self, outputs: Outputs) -> torch.Tensor:
        return outputs.logits + unpack(self.values, outputs.logits.device)

    @property
    def in_words(self) -> str:
        return f"{self.summary}, which {self.origin} estimated from your images"

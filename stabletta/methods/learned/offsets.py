from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.core.packing import unpack
from stabletta.methods.learned.base import Linear
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs

NEW_CLASSES = "new classes"


@register
@dataclass(frozen=True)
class Offsets(Linear):
    name = "offsets"
    summary = "Adds a fixed amount to each class's logit"

    origin: str = ""
    """The method that estimated them."""
    values: str = ""

    def correct(self, outputs: Outputs) -> torch.Tensor:
        values = unpack(self.values, outputs.logits.device)
        # Beside a later recipe in an evaluation, the model has more classes.
        return outputs.logits + functional.pad(values, (0, int(outputs.logits.shape[1]) - len(values)))

    def folded(self, last_layer: torch.Tensor) -> torch.Tensor:
        return last_layer + functional.pad(unpack(self.values)[:, None], (last_layer.shape[1] - 1, 0))

    @property
    def in_words(self) -> str:
        if self.origin == NEW_CLASSES:
            return "Raises the new classes' logits to the mean of the others"
        return f"{self.summary}, which {self.origin} estimated from your images"

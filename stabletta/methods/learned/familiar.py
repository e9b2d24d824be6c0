from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.core.packing import pack, unpack
from stabletta.methods.learned.base import PerImage
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs

_DIRECTIONS = 16


@register
@dataclass(frozen=True)
class Familiar(PerImage):
    """The features of familiar pictures lie close to a few directions, whichever class wins."""

    name = "familiar"
    summary = "Is never sure of a picture that is unlike those it was tuned on"
    needs = ("features",)

    least: float = 0.0
    """The least share of a familiar picture's features that lies along the directions."""
    directions: str = ""

    @classmethod
    def like(cls, features: torch.Tensor, least: float = 0.0) -> "Familiar":
        unit = functional.normalize(features)
        count = max(1, min(_DIRECTIONS, unit.shape[1] // 2, len(unit) // 4))
        return cls(least, pack(torch.linalg.svd(unit, full_matrices=False).Vh[:count], "float16"))

    def familiarity(self, features: torch.Tensor) -> torch.Tensor:
        return (functional.normalize(features) @ unpack(self.directions, features.device).T).norm(dim=1)

    def correct(self, outputs: Outputs) -> torch.Tensor:
        return outputs.logits

    def may_be_sure(self, corrected: Outputs) -> torch.Tensor:
        return self.familiarity(corrected.features) >= self.least

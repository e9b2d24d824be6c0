"""JointTempNet: a pair of temperatures for each image, from both models' frozen features."""

import math

import torch
from torch import nn
from torch.nn import functional

from stabletta.core import seeds
from stabletta.models.temperatures import LOWEST, Temperatures


class JointTempNet(nn.Module):
    def __init__(self, widths: tuple[int, int], start: Temperatures, hidden: int = 256, seed: int = 0) -> None:
        """Until it is trained, it answers `start` for every image."""
        super().__init__()
        self.start = start
        self.large_norm, self.small_norm = nn.LayerNorm(widths[0]), nn.LayerNorm(widths[1])
        bound = sum(widths) ** -0.5
        weights = seeds.generator("JointTempNet", seed).uniform(-bound, bound, (hidden, sum(widths)))
        self.hidden_weight = nn.Parameter(torch.tensor(weights, dtype=torch.float32))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.output_weight = nn.Parameter(torch.zeros(2, hidden))
        inverse_softplus = [value + math.log(-math.expm1(-value)) for value in (start.large, start.small)]
        self.output_bias = nn.Parameter(torch.tensor(inverse_softplus))

    @classmethod
    def from_weights(cls, weights: dict[str, torch.Tensor], start: Temperatures) -> "JointTempNet":
        widths = len(weights["large_norm.weight"]), len(weights["small_norm.weight"])
        network = cls(widths, start, len(weights["hidden_bias"]))
        network.load_state_dict(weights)
        return network.requires_grad_(False)

    def forward(self, large_features: torch.Tensor, small_features: torch.Tensor) -> torch.Tensor:
        """Return `[B, 2]` temperatures, the large model's first."""
        features = torch.cat([self.large_norm(large_features), self.small_norm(small_features)], -1)
        hidden = functional.linear(features, self.hidden_weight, self.hidden_bias).relu()
        return functional.softplus(functional.linear(hidden, self.output_weight, self.output_bias)).clamp(min=LOWEST)

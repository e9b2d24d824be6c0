"""The duo's logits, and the two fixed temperatures that minimise its NLL."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from stabletta.core.errors import require_range

# At the upper limit a member is as good as switched off.
LOWEST, HIGHEST = 0.01, 1000.0

LabelledLogits = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""The large model's logits, the small model's, and the true classes."""


@dataclass(frozen=True)
class Temperatures:
    large: float = 1.0
    small: float = 1.0

    def __post_init__(self) -> None:
        for value in (self.large, self.small):
            require_range("A temperature", value, LOWEST, HIGHEST, whole=False)

    @property
    def stored(self) -> dict[str, float]:
        return {"large": float(self.large), "small": float(self.small)}

    @classmethod
    def read(cls, stored: Mapping[str, float]) -> "Temperatures":
        return cls(stored["large"], stored["small"])


def duo_logits(large: torch.Tensor, small: torch.Tensor, temperatures: Temperatures | torch.Tensor) -> torch.Tensor:
    """Return (large / T_large + small / T_small) / 2, for fixed temperatures or a `[..., 2]` pair for each image."""
    if isinstance(temperatures, Temperatures):
        return (large / temperatures.large + small / temperatures.small) / 2
    return (large / temperatures[..., :1] + small / temperatures[..., 1:]) / 2


def fit_temperatures(pieces: Callable[[], Iterable[LabelledLogits]]) -> Temperatures:
    """Minimise the NLL, which is convex in the inverse temperatures. `pieces` is read many times."""
    from scipy.optimize import minimize  # Slow to import, and predicting needs none of it.

    def nll_and_gradient(inverse: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        sums, count = np.zeros(3), 0
        for large, small, targets in pieces():
            halves = torch.stack([large, small]).double() / 2
            log_probabilities = (inverse[0] * halves[0] + inverse[1] * halves[1]).log_softmax(-1)
            rows = torch.arange(len(targets))
            gradient = (log_probabilities.exp() * halves).sum((1, 2)) - halves[:, rows, targets].sum(1)
            sums += [-log_probabilities[rows, targets].sum().item(), *gradient.tolist()]
            count += len(targets)
        return sums[0] / count, sums[1:] / count

    best = minimize(nll_and_gradient, np.ones(2), jac=True, method="L-BFGS-B", bounds=[(1 / HIGHEST, 1 / LOWEST)] * 2)
    return Temperatures(*(round(float(1 / inverse), 4) for inverse in best.x))

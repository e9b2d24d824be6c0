"""Noise that is independent in every channel of every pixel."""

from functools import cache

import numpy as np
import torch
from scipy.special import pdtr
from torch import Tensor

from stabletta.imaging.corruptions.host import Draws

QUANTILES = 2**14


def gaussian_noise(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    sigma = (0.08, 0.12, 0.18, 0.26, 0.38)[severity - 1]
    return draws.normal(*levels.shape[1:]).mul_(255 * sigma).add_(levels)


def speckle_noise(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    sigma = (0.15, 0.2, 0.35, 0.45, 0.6)[severity - 1]
    return draws.normal(*levels.shape[1:]).mul_(sigma).add_(1).mul_(levels)


def impulse_noise(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    fraction = (0.03, 0.06, 0.09, 0.17, 0.27)[severity - 1]
    chance = draws.uniform(*levels.shape[1:])
    return levels.masked_fill(chance < fraction, 255).masked_fill_(chance < fraction / 2, 0)


def shot_noise(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    photons = (60, 25, 12, 5, 3)[severity - 1]
    cells = levels.int().mul_(QUANTILES).add_(draws.integers(0, QUANTILES, *levels.shape[1:]))
    counts = _poisson_quantiles(photons).to(levels.device).index_select(0, cells.flatten())
    return counts.view_as(levels).float().mul_(255 / photons)


@cache
def _poisson_quantiles(photons: int) -> Tensor:
    """Return evenly spaced quantiles of the photon count, capped at white, for each of the 256 levels in turn.

    A look-up is much cheaper than a Poisson draw, and gives every count its probability to within 1/QUANTILES.
    """
    cumulative = pdtr(np.arange(photons), np.linspace(0, photons, 256)[:, None])
    probabilities = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return torch.from_numpy(np.concatenate([row.searchsorted(probabilities).astype(np.uint8) for row in cumulative]))

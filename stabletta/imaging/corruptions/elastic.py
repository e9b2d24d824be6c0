"""The elastic transform: a random affine warp, then a smooth random displacement."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor
from torch.nn import functional as F

from stabletta.imaging.corruptions import filters
from stabletta.imaging.corruptions.host import Draws

# (strength, smoothness, jitter), in units of 244 pixels of a 224-pixel image. The 244 is the official generator's.
SETTINGS = ((2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02))
# The three (x, y) points that fix the affine warp, from the centre of a 224-pixel image.
ANCHORS = np.array([(74, 74), (74, -74), (-74, -74)])


def elastic_transform(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    height, width = levels.shape[2:]
    scale = min(height, width) / 224
    strength, sigma, jitter = (244 * scale * setting for setting in SETTINGS[severity - 1])
    anchors = ANCHORS * scale + (width / 2, height / 2)
    gains = strength * np.outer(_cosine_gains(height, sigma), _cosine_gains(width, sigma)).astype(np.float32)

    def undo_jitter(generator: np.random.Generator) -> NDArray:
        moved = anchors + generator.uniform(-jitter, jitter, (3, 2))
        return np.linalg.solve(np.column_stack([moved, np.ones(3)]), anchors).astype(np.float32)

    def displacement(generator: np.random.Generator) -> NDArray:
        noise = 2 * generator.random((2, height, width), dtype=np.float32) - 1
        return fft.idctn(gains * fft.dctn(noise, axes=(1, 2)), axes=(1, 2))

    x = torch.arange(width, dtype=torch.float32, device=levels.device)
    y = torch.arange(height, dtype=torch.float32, device=levels.device)[:, None]
    per_x, per_y, shift = draws.each(undo_jitter)[..., None, None].unbind(1)
    warped = _sample(levels, *(per_x * x + shift + per_y * y).unbind(1), repeat_edge=False)
    dx, dy = draws.each(displacement).unbind(1)
    return _sample(warped, x + dx, y + dy, repeat_edge=True)


def _cosine_gains(length: int, sigma: float) -> NDArray[np.float64]:
    """How much a 3-sigma Gaussian with reflected edges scales each DCT coefficient. Its 1025 taps would be slower."""
    radius = int(3 * sigma + 0.5)
    wrapped = np.bincount(np.arange(-radius, radius + 1) % (2 * length), filters.gaussian_taps(sigma, radius))
    return fft.rfft(wrapped, 2 * length).real[:length]


def _sample(levels: Tensor, x: Tensor, y: Tensor, *, repeat_edge: bool) -> Tensor:
    """Bilinear samples at `[B, H, W]` pixel coordinates. The border is a reflection, with or without the edge pixel."""
    height, width = levels.shape[2:]
    axes = [
        (position - (side - 1) / 2).mul_(2 / (side if repeat_edge else max(side - 1, 1)))
        for position, side in ((x, width), (y, height))
    ]
    return F.grid_sample(levels, torch.stack(axes, -1), padding_mode="reflection", align_corners=not repeat_edge)

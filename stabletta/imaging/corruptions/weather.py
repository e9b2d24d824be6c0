"""Snow and fog."""

import math

import torch
from torch import Tensor

from stabletta.imaging.corruptions import filters
from stabletta.imaging.corruptions.host import Draws

# (mean, zoom, threshold, streak radius, streak sigma, share of the image left unwhitened)
SNOW = (
    (0.1, 3, 0.5, 10, 4, 0.8),
    (0.2, 2, 0.5, 12, 4, 0.7),
    (0.55, 4, 0.9, 12, 8, 0.7),
    (0.55, 4.5, 0.85, 12, 8, 0.65),
    (0.55, 2.5, 0.85, 12, 12, 0.55),
)


def snow(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    mean, zoom, threshold, radius, sigma, kept = SNOW[severity - 1]
    field = filters.zoom(draws.normal(1, *levels.shape[2:]).mul_(0.3).add_(mean), zoom)
    flakes = field.masked_fill(field < threshold, 0).clamp_(max=1).mul_(255)
    flakes = filters.streak(flakes, radius, sigma, draws.angles(-135, -45))

    red, green, blue = levels.split(1, dim=1)
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    whitened = torch.maximum(levels, 1.5 * grey + 127.5)
    return whitened.mul_(1 - kept).add_(kept * levels).add_(flakes + flakes.flip(2, 3))


def fog(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    density, decay = ((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4))[severity - 1]
    height, width = levels.shape[2:]
    # The long side always spans 224 cells of the map, so the clouds keep their size relative to the picture.
    rows, columns = (math.ceil(224 * side / max(height, width)) for side in (height, width))
    clouds = diamond_square(draws.uniform(1, 256, 256).mul_(2).sub_(1), decay)
    clouds = filters.resize(clouds[:, :, :rows, :columns], height, width)
    peak = levels.amax((1, 2, 3), keepdim=True)
    return (levels + 255 * density * clouds).mul_(peak / (peak + 255 * density))


def diamond_square(noise: Tensor, decay: float) -> Tensor:
    """Wrapping fractal maps in 0..1. `noise` is `[B, 1, S, S]` in ±1, one value per cell, and S is a power of two."""
    heights = torch.zeros_like(noise)
    step, amplitude = noise.shape[-1], 1.0
    while step > 1:
        half = step // 2
        on, between = slice(0, None, step), slice(half, None, step)
        corners = heights[..., on, on]
        across, down = corners + corners.roll(-1, 3), corners + corners.roll(-1, 2)
        centres = (across + across.roll(-1, 2)) / 4 + amplitude * noise[..., between, between]
        heights[..., between, between] = centres
        heights[..., on, between] = (across + centres + centres.roll(1, 2)) / 4 + amplitude * noise[..., on, between]
        heights[..., between, on] = (down + centres + centres.roll(1, 3)) / 4 + amplitude * noise[..., between, on]
        step, amplitude = half, amplitude / decay**2
    heights -= heights.amin((2, 3), keepdim=True)
    return heights.div_(heights.amax((2, 3), keepdim=True))

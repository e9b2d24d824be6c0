"""Snow, fog and spatter."""

import math

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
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
# (mean, standard deviation, sigma, threshold, the water's opacity or the sigma of the mud's edge)
SPATTER = (
    (0.65, 0.3, 4, 0.69, 0.6),
    (0.65, 0.3, 3, 0.68, 0.6),
    (0.65, 0.3, 2, 0.68, 0.5),
    (0.65, 0.3, 1, 0.65, 1.5),
    (0.67, 0.4, 1, 0.65, 1.5),
)
WATER = (175, 238, 238)
MUD = (63, 42, 20)
EMBOSS = np.array([(-2, -1, 0), (-1, 1, 1), (0, 1, 2)], dtype=np.float32)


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
    """Make wrapping fractal maps in 0..1 from `noise`, `[B, 1, S, S]` in ±1, where S is a power of two."""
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


def spatter(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    """Put drops on the lens: water at severities 1 to 3, and mud at 4 and 5."""
    mean, deviation, sigma, threshold, strength = SPATTER[severity - 1]

    def liquid(generator: np.random.Generator) -> NDArray:
        field = _gaussian(mean + deviation * generator.standard_normal(levels.shape[2:], dtype=np.float32), sigma)
        return field * (field >= threshold)

    if severity <= 3:
        sheen = draws.each(lambda generator: strength * _sheen(liquid(generator)))[:, None]
        return (sheen * filters.colour(WATER, levels)).add_(levels)
    cover = draws.each(lambda generator: _mud_cover(liquid(generator), strength))[:, None]
    return (filters.colour(MUD, levels) - levels).mul_(cover).add_(levels)


def _sheen(liquid: NDArray) -> NDArray:
    """Return the light on the drops, in 0..1: an embossed map of the distance to their edges."""
    drops = (255 * liquid.clip(max=1)).astype(np.uint8)
    distance = np.minimum(cv2.distanceTransform(255 - cv2.Canny(drops, 50, 150), cv2.DIST_L2, 5), 20)
    relief = cv2.filter2D(cv2.equalizeHist(cv2.blur(distance, (3, 3)).astype(np.uint8)), cv2.CV_8U, EMBOSS)
    sheen = drops * cv2.blur(relief, (3, 3)).astype(np.float32)
    return sheen / max(float(sheen.max()), 1)  # A small image may have no drop at all.


def _mud_cover(liquid: NDArray, sigma: float) -> NDArray:
    cover = _gaussian((liquid > 0).astype(np.float32), sigma)
    return cover * (cover >= 0.8)


def _gaussian(field: NDArray, sigma: float) -> NDArray:
    # On the CPU with the rest of the mask: a threshold follows, and would magnify rounding that differs by device.
    taps = filters.gaussian_taps(sigma, int(4 * sigma + 0.5)).astype(np.float32)
    return cv2.sepFilter2D(field, -1, taps, taps, borderType=cv2.BORDER_REPLICATE)

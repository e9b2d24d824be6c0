"""Drops on the lens: water at severities 1 to 3, mud at 4 and 5."""

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stabletta.imaging.corruptions import filters
from stabletta.imaging.corruptions.host import Draws

# (mean, standard deviation, sigma, threshold, the water's opacity or the sigma of the mud's edge)
SETTINGS = (
    (0.65, 0.3, 4, 0.69, 0.6),
    (0.65, 0.3, 3, 0.68, 0.6),
    (0.65, 0.3, 2, 0.68, 0.5),
    (0.65, 0.3, 1, 0.65, 1.5),
    (0.67, 0.4, 1, 0.65, 1.5),
)
WATER = (175, 238, 238)
MUD = (63, 42, 20)
EMBOSS = np.array([(-2, -1, 0), (-1, 1, 1), (0, 1, 2)], dtype=np.float32)


def spatter(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    mean, deviation, sigma, threshold, strength = SETTINGS[severity - 1]

    def liquid(generator: np.random.Generator) -> NDArray:
        field = _gaussian(mean + deviation * generator.standard_normal(levels.shape[2:], dtype=np.float32), sigma)
        return field * (field >= threshold)

    if severity <= 3:
        sheen = draws.each(lambda generator: strength * _sheen(liquid(generator)))[:, None]
        return (sheen * filters.colour(WATER, levels)).add_(levels)
    cover = draws.each(lambda generator: _mud_cover(liquid(generator), strength))[:, None]
    return (filters.colour(MUD, levels) - levels).mul_(cover).add_(levels)


def _sheen(liquid: NDArray) -> NDArray:
    """Light on the drops, in 0..1: an embossed map of the distance to their edges."""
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

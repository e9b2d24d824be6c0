"""Blurs. Their radii are in pixels, whatever the size of the image."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import correlate
from torch import Tensor

from stabletta.imaging.corruptions import filters
from stabletta.imaging.corruptions.host import Draws


def gaussian_blur(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    return filters.gaussian(levels, (1, 2, 3, 4, 6)[severity - 1])


def defocus_blur(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    kernel = _disk(*((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))[severity - 1])
    return filters.correlate(filters.pad_mirrored(levels, len(kernel) // 2), kernel)


def motion_blur(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    radius, sigma = ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))[severity - 1]
    return filters.streak(levels, radius, sigma, draws.angles(-45, 45))


def zoom_blur(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    last, step = ((111, 1), (115, 1), (120, 2), (124, 2), (130, 3))[severity - 1]
    percents = range(100 + step, last + 1, step)
    total = levels * 2  # The original, and the zoom by 1.00.
    for percent in percents:
        total += filters.zoom(levels, percent / 100)
    return total.div_(len(percents) + 2)


def glass_blur(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    sigma, reach, passes = ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))[severity - 1]
    levels = filters.truncate(filters.gaussian(levels, sigma))
    rows, columns = (side - 2 * reach for side in levels.shape[2:])
    if rows > 0 and columns > 0:
        for offsets in draws.integers(-reach, reach, passes, 2, rows, columns).unbind(1):
            levels = glass_scan(levels, offsets, reach)
    return filters.gaussian(levels, sigma)


def glass_scan(levels: Tensor, offsets: Tensor, reach: int) -> Tensor:
    """Scan from the bottom right, copying into each pixel its neighbour at `offsets`, `[B, 2, H-2·reach, W-2·reach]`.

    A neighbour later in memory has been overwritten already, so copies form chains, each of which ends at a pixel that
    reads an untouched value. Pointer doubling finds all the ends in a few batched steps, with no loop over pixels.
    """
    count, channels, height, width = levels.shape
    own = torch.arange(height * width, device=levels.device)
    neighbour = own.repeat(count, 1)
    scanned = neighbour.view(count, height, width)[:, reach + 1 : height - reach + 1, reach + 1 : width - reach + 1]
    scanned += offsets[:, 0].long() * width + offsets[:, 1]

    end = torch.maximum(neighbour, own)
    further = end.gather(1, end)
    while not torch.equal(further, end):
        end, further = further, further.gather(1, further)
    source = neighbour.gather(1, end)
    return levels.flatten(2).gather(2, source[:, None].expand(-1, channels, -1)).view(levels.shape)


@cache
def _disk(radius: int, softness: float) -> NDArray[np.float64]:
    half = max(radius, 8)
    rows, columns = np.ogrid[-half : half + 1, -half : half + 1]
    disk = rows**2 + columns**2 <= radius**2
    taps = filters.gaussian_taps(softness, 1 if radius <= 8 else 2)
    # Mirroring makes the two disks that touch the border sum to a little over 1, as the official ones do.
    kernel = correlate(disk / disk.sum(), np.outer(taps, taps), mode="mirror")
    empty = max(half - radius - 1, 0)
    return kernel[empty : len(kernel) - empty, empty : len(kernel) - empty]

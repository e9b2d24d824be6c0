"""Batched filters on `[B, C, H, W]` float32, shared by the corruptions.

A change in the last bit can move a pixel a whole level at truncation. So these filters, and the corruptions, keep to
operations whose rounding does not depend on the batch size or the thread count: no matrix products, no float
reductions, and no fused multiply-add (`lerp`, `addcmul`, `alpha=`), whose vector and scalar loops can differ.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

# Larger than float32 error at 255, so that a flat area of 100 does not blur to 99.99999 and truncate to 99.
TRUNCATION_SLACK = 1e-3


def truncate(levels: Tensor) -> Tensor:
    """Clip to 0..255 and drop the fraction, like a cast to uint8."""
    return (levels + TRUNCATION_SLACK).clamp_(0, 255).floor_()


def colour(rgb: tuple[float, float, float], like: Tensor) -> Tensor:
    return like.new_tensor(rgb).view(3, 1, 1)


def gaussian_taps(sigma: float, radius: int) -> NDArray[np.float64]:
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / taps.sum()


def gaussian(images: Tensor, sigma: float) -> Tensor:
    """Blur with a Gaussian that stops at 4 sigma. Edges are replicated."""
    radius = int(4 * sigma + 0.5)
    taps = gaussian_taps(sigma, radius)
    padded = F.pad(images, [radius] * 4, mode="replicate")
    return correlate(correlate(padded, taps[:, None]), taps[None, :])


def correlate(padded: Tensor, kernel: NDArray[np.float64]) -> Tensor:
    """Slide a 2-D kernel over every channel, without padding."""
    # As the channels of one image, the planes take the depthwise path at any batch size and fill its vector lanes.
    planes = padded.flatten(0, 1)[None]
    count = planes.shape[1]
    weight = torch.from_numpy(kernel.astype(np.float32)).to(padded.device).repeat(count, 1, 1, 1)
    return F.conv2d(planes, weight, groups=count)[0].unflatten(0, padded.shape[:2])


def pad_mirrored(images: Tensor, margin: int) -> Tensor:
    """Pad by reflection, without the edge pixel. Unlike `F.pad`, it takes a margin wider than the image."""
    if margin < min(images.shape[2:]):
        return F.pad(images, [margin] * 4, mode="reflect")
    for axis in (2, 3):
        indices = np.pad(np.arange(images.shape[axis]), margin, mode="reflect")
        images = images.index_select(axis, torch.from_numpy(indices).to(images.device))
    return images


def streak(images: Tensor, radius: int, sigma: float, angles: NDArray[np.float64]) -> Tensor:
    """Blur to one side, with 2·radius+1 Gaussian taps along each image's angle in radians. Edges are replicated."""
    reach = 2 * radius
    weights = gaussian_taps(sigma, reach)[reach:]
    directions = np.column_stack([np.sin(angles), np.cos(angles)])
    corners = reach + np.rint(directions[:, None] * np.arange(reach + 1)[:, None]).astype(np.int64)
    height, width = images.shape[2:]
    windows = F.pad(images, [reach] * 4, mode="replicate").unfold(2, height, 1).unfold(3, width, 1)
    # One image at a time stays in a CPU's cache. A GPU would spend the time launching kernels.
    blend = blend_each if images.device.type == "cpu" else blend_together
    return blend(windows, corners, (weights / weights.sum()).tolist())


def blend_each(windows: Tensor, corners: NDArray[np.int64], weights: list[float]) -> Tensor:
    """Return a weighted sum of `[B, C, tops, lefts, H, W]` windows, picked by `[B, len(weights), 2]` corners."""
    totals = torch.zeros_like(windows[:, :, 0, 0])
    for total, own_windows, own_corners in zip(totals, windows, corners.tolist(), strict=True):
        for weight, (top, left) in zip(weights, own_corners, strict=True):
            total += own_windows[:, top, left] * weight
    return totals


def blend_together(windows: Tensor, corners: NDArray[np.int64], weights: list[float]) -> Tensor:
    """Do as `blend_each` does, with one step per weight for the whole batch."""
    totals = torch.zeros_like(windows[:, :, 0, 0])
    each = torch.arange(len(windows), device=windows.device)
    for weight, (tops, lefts) in zip(weights, torch.from_numpy(corners).to(each.device).permute(1, 2, 0), strict=True):
        totals += windows[each, :, tops, lefts].mul_(weight)
    return totals


def resize(images: Tensor, height: int, width: int) -> Tensor:
    """Resize bilinearly, with the corner pixels aligned as in `scipy.ndimage.zoom`."""
    # With three channels, the CPU picks its kernel by thread count.
    planes = images.flatten(0, 1)[:, None]
    resized = F.interpolate(planes, (height, width), mode="bilinear", align_corners=True)
    return resized.reshape(*images.shape[:2], height, width)


def centre(images: Tensor, height: int, width: int) -> Tensor:
    top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
    return images[:, :, top : top + height, left : left + width]


def zoom(images: Tensor, factor: float) -> Tensor:
    """Enlarge the middle by a factor of at least 1, keeping the size."""
    height, width = images.shape[2:]
    rows, columns = math.ceil(height / factor), math.ceil(width / factor)
    enlarged = resize(centre(images, rows, columns), round(rows * factor), round(columns * factor))
    return centre(enlarged, height, width)

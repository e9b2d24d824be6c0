"""ImageNet-C's digital corruptions: resolution, compression, tone, colour and shape.

The codecs are those of the official files. The HSV edits are written directly in RGB, since neither changes the hue.
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import fft
from torch import Tensor
from torch.nn import functional as F

from stabletta.core.errors import StablettaError
from stabletta.imaging.corruptions import filters
from stabletta.imaging.corruptions.host import Draws, map_images

JPEG_MAX_SIDE = 65_500
# (strength, smoothness, jitter), in units of 244 pixels of a 224-pixel image. The 244 is the official generator's.
ELASTIC = ((2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02))
# The three (x, y) points that fix the affine warp, from the centre of a 224-pixel image.
ANCHORS = np.array([(74, 74), (74, -74), (-74, -74)])


def pixelate(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    scale = (0.6, 0.5, 0.4, 0.3, 0.25)[severity - 1]
    height, width = levels.shape[2:]
    coarse = max(int(width * scale), 1), max(int(height * scale), 1)

    def shrink_and_enlarge(image: NDArray) -> NDArray:
        small = Image.fromarray(image).resize(coarse, Image.Resampling.BOX)
        return np.asarray(small.resize((width, height), Image.Resampling.BOX))

    return map_images(shrink_and_enlarge, levels)


def jpeg_compression(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    return jpeg_round_trip(levels, (25, 18, 15, 10, 7)[severity - 1])


def jpeg_round_trip(levels: Tensor, quality: int) -> Tensor:
    side = max(levels.shape[2:])
    if side > JPEG_MAX_SIDE:
        raise StablettaError(f"JPEG allows at most {JPEG_MAX_SIDE} pixels a side, not {side}. Resize the image first.")

    # OpenCV gives the same pixels as Pillow, and releases the GIL while it encodes to memory.
    def encode_and_decode(image: NDArray) -> NDArray:
        _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
        return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)

    return map_images(encode_and_decode, levels)


def brightness(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    lift = (0.1, 0.2, 0.3, 0.4, 0.5)[severity - 1]
    value = levels.amax(1, keepdim=True)
    brighter = (value + 255 * lift).clamp_(max=255)
    black = (value == 0).float()  # Black has no colour to scale, so it rises as the darkest grey does.
    return (levels + black).mul_(brighter / (value + black))


def saturate(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    gain, lift = ((0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2))[severity - 1]
    value = levels.amax(1, keepdim=True)
    chroma = value - levels.amin(1, keepdim=True)
    new_chroma = torch.minimum(chroma * gain + value * lift, value)
    # HSV gives grey a hue of zero, so added saturation turns it red.
    depth = torch.where(chroma == 0, filters.colour((0, 1, 1), levels), (value - levels) / chroma.clamp(min=1))
    return value - depth.mul_(new_chroma)


def contrast(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    gain = (0.4, 0.3, 0.2, 0.1, 0.05)[severity - 1]
    # An integer sum is the same however threads divide it.
    mean = levels.long().sum((2, 3), keepdim=True).float() / (levels.shape[2] * levels.shape[3])
    return (levels - mean).mul_(gain).add_(mean)


def elastic_transform(levels: Tensor, severity: int, draws: Draws) -> Tensor:
    """Apply a random affine warp, and then a smooth random displacement."""
    height, width = levels.shape[2:]
    scale = min(height, width) / 224
    strength, sigma, jitter = (244 * scale * setting for setting in ELASTIC[severity - 1])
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
    """Return how a 3-sigma Gaussian with reflected edges scales each DCT coefficient. 1025 taps would be slower."""
    radius = int(3 * sigma + 0.5)
    wrapped = np.bincount(np.arange(-radius, radius + 1) % (2 * length), filters.gaussian_taps(sigma, radius))
    return fft.rfft(wrapped, 2 * length).real[:length]


def _sample(levels: Tensor, x: Tensor, y: Tensor, *, repeat_edge: bool) -> Tensor:
    """Sample bilinearly at `[B, H, W]` pixel coordinates. The border is reflected, with or without its edge."""
    height, width = levels.shape[2:]
    axes = [
        (position - (side - 1) / 2).mul_(2 / (side if repeat_edge else max(side - 1, 1)))
        for position, side in ((x, width), (y, height))
    ]
    return F.grid_sample(levels, torch.stack(axes, -1), padding_mode="reflection", align_corners=not repeat_edge)

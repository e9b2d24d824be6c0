"""Draw the parameters of random views. No pixel is touched here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stabletta.core.choices import MIXING_POLICIES
from stabletta.core.seeds import uniforms

Floats = NDArray[np.float64]

_CROP_PADDING = 32
_MIXUP_ALPHA = 0.2


@dataclass(frozen=True)
class ViewPlan:
    """Arrays of shape `[views, images, ...]` that say how to make each view."""

    partner: NDArray[np.int64]
    """The batch-mate to mix with; the batch's size stands for the reference partner or the erasing colour."""
    weight: Floats
    """The image's own share outside the box."""
    box: NDArray[np.int64]
    """The top, bottom, left and right of the window that is filled from the partner."""
    warp: Floats | None = None
    """The 2 x 3 maps from output to input positions, in pixels from the centre."""


def plan_views(
    policy: str,
    identities: Sequence[int],
    views: range,
    size: tuple[int, int],
    *,
    seed: int = 0,
    partner: str = "reference",
    weights: tuple[float, float] | None = None,
) -> ViewPlan:
    """Draw the views. View i of an image depends only on the seed, its identity, i, and any batch-mates."""
    coin, mate, *draws = uniforms(seed, identities, views, 8)
    count = len(identities)
    if count == 1 or policy not in MIXING_POLICIES:
        partner = "reference"
    partners = _partners(partner, mate)
    whole, no_box = np.ones_like(coin), np.zeros((*coin.shape, 4), dtype=np.int64)

    if policy == "erasing":
        return ViewPlan(partners, whole, _erased_box(size, draws) * (coin < 0.1)[..., None])
    if policy not in MIXING_POLICIES:
        return ViewPlan(partners, whole, no_box, _warp(policy, size, coin, draws))

    if policy == "stable":
        # The same stranger in every view outvotes the image unless the image keeps most of each blend.
        low, high = weights or ((0.7, 1.0) if partner == "reference" else (0.0, 1.0))
        weight = low + (high - low) * draws[0]
        box = _inner_box(size, whole * (size[0] // 2), whole * (size[1] // 2), draws[1], draws[2])
    else:
        from scipy.special import betaincinv  # Slow to import.

        weight, uncut = betaincinv(_MIXUP_ALPHA, _MIXUP_ALPHA, draws[0]), draws[3]
        if partner == "reference":  # For the same reason, the image keeps the larger share.
            weight, uncut = np.maximum(weight, 1 - weight), np.maximum(uncut, 1 - uncut)
        box = _clipped_box(size, np.sqrt(1 - uncut), draws[1], draws[2])
    is_mixup = coin < {"mixup": 1.0, "cutmix": 0.0}.get(policy, 0.5)
    return ViewPlan(partners, np.where(is_mixup, weight, 1.0), box * ~is_mixup[..., None])


def _partners(rule: str, draw: Floats) -> NDArray[np.int64]:
    count = draw.shape[1]
    if rule == "reference":
        return np.full(draw.shape, count)
    # A step of 1 is the roll that torchvision's mixup uses. No step leads back to the image itself.
    steps = 1 + (draw * (count - 1) * (rule == "batch")).astype(np.int64)
    return (np.arange(count) - steps) % count


def _inner_box(size: tuple[int, int], height: Floats, width: Floats, down: Floats, right: Floats) -> NDArray[np.int64]:
    top, left = np.floor(down * (size[0] - height + 1)), np.floor(right * (size[1] - width + 1))
    return np.stack([top, top + height, left, left + width], -1).astype(np.int64)


def _clipped_box(size: tuple[int, int], side: Floats, down: Floats, right: Floats) -> NDArray[np.int64]:
    """Return CutMix's window: its centre lies anywhere, and what overhangs the edge is lost."""
    edges = np.stack([down - side / 2, down + side / 2, right - side / 2, right + side / 2], -1)
    return (edges.clip(0, 1) * np.repeat(size, 2)).astype(np.int64)


def _erased_box(size: tuple[int, int], draws: Sequence[Floats]) -> NDArray[np.int64]:
    """Return a box with torchvision's defaults: 2% to 33% of the area, and an aspect ratio from 0.3 to 3.3."""
    area = size[0] * size[1] * (0.02 + 0.31 * draws[0])
    aspect = 0.3 * 11 ** draws[1]
    height, width = np.sqrt(area * aspect).round().clip(1, size[0]), np.sqrt(area / aspect).round().clip(1, size[1])
    return _inner_box(size, height, width, draws[2], draws[3])


def _warp(policy: str, size: tuple[int, int], coin: Floats, draws: Sequence[Floats]) -> Floats:
    forward = np.tile(np.eye(3), (*coin.shape, 1, 1))
    if "flip" in policy:
        forward[..., 0, 0] = np.where(coin < 0.5, -1, 1)
    if "crop" in policy:
        forward[..., :2, 2] = np.floor(np.stack(draws[:2], -1) * (2 * _CROP_PADDING + 1)) - _CROP_PADDING
    if policy == "affine":
        angle, shear, zoom, right, down = (2 * draw - 1 for draw in draws[:5])
        angle, slant = np.radians(15 * angle), np.tan(np.radians(10 * shear))
        cos, sin = (1 + 0.1 * zoom) * np.cos(angle), (1 + 0.1 * zoom) * np.sin(angle)
        forward[..., 0, :] = np.stack([cos, -cos * slant - sin, np.round(0.1 * size[1] * right)], -1)
        forward[..., 1, :] = np.stack([sin, -sin * slant + cos, np.round(0.1 * size[0] * down)], -1)
    return np.linalg.inv(forward)[..., :2, :].astype(np.float64)

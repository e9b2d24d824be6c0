"""The random views that training sees. They are made on the device, a batch at a time."""

import numpy as np
import torch
from torch.nn import functional

from stabletta.core.devices import upload
from stabletta.models.classifier import Classifier

_LEAST_AREA, _ASPECT, _DEGREES, _LIGHT = 0.4, 4 / 3, 8, 0.15
# Views show a part of the picture, so at a smaller size things are as large in them as in the usual crop.
_SHRINKING, _SMALLEST_SIDE, _STRIDE = 5 / 7, 160, 32


def view_size(classifier: Classifier) -> tuple[int, int]:
    """Return the size of the views: 160 px for a model of 224 px, which halves the work, if the model takes that."""
    usual = classifier.framing.size
    height, width = (min(side, max(_SMALLEST_SIDE, round(side * _SHRINKING / _STRIDE) * _STRIDE)) for side in usual)
    return (height, width) if classifier.takes((height, width)) else usual


def random_views(crops: torch.Tensor, size: tuple[int, int], flips: bool, random: np.random.Generator) -> torch.Tensor:
    """Return one view of each uint8 crop, in 0..1: a part of it, a little turned, and a little lighter or darker.

    Hues stay as they are, since they may be what tells the classes apart.
    """
    count = len(crops)
    side, stretch = np.sqrt(random.uniform(_LEAST_AREA, 1, count)), _ASPECT ** random.uniform(-0.5, 0.5, count)
    width, height = np.minimum(side * stretch, 1), np.minimum(side / stretch, 1)
    across, down = random.uniform(width - 1, 1 - width), random.uniform(height - 1, 1 - height)
    width *= random.choice([-1, 1] if flips else [1], count)
    angle = np.radians(random.uniform(-_DEGREES, _DEGREES, count))
    cos, sin = np.cos(angle), np.sin(angle)
    warps = np.stack([width * cos, -height * sin, across, width * sin, height * cos, down], 1).reshape(count, 2, 3)
    lights = random.uniform(1 - _LIGHT, 1 + _LIGHT, (2, count, 1, 1, 1))
    warp, (brightness, contrast) = (upload(torch.from_numpy(one).float(), crops.device) for one in (warps, lights))
    grid = functional.affine_grid(warp, [*crops.shape[:2], *size], align_corners=False)
    views = functional.grid_sample(crops / 255, grid, padding_mode="reflection", align_corners=False)
    return (brightness * views.mean((1, 2, 3), keepdim=True).lerp(views, contrast)).clamp(0, 1)

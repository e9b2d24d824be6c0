"""Changes of tone and colour. The HSV edits are written directly in RGB, since neither changes the hue."""

import torch
from torch import Tensor

from stabletta.imaging.corruptions import filters
from stabletta.imaging.corruptions.host import Draws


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

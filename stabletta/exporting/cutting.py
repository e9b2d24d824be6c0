"""`Framing.cut` in operations that can be traced for a photo of any size.

ONNX's own Resize lacks most of Pillow's filters, and runtimes differ in whether they antialias. Here each pass of
Pillow's resize is a product with a matrix of weights, made for just the rows or columns that the crop keeps.
"""

import math
from collections.abc import Callable

import torch

from stabletta.imaging.framing import MAX_ASPECT, Framing


def _sinc(x: torch.Tensor) -> torch.Tensor:
    angle = (math.pi * x.abs()).clamp(min=1e-6)
    return angle.sin() / angle


def _bicubic(x: torch.Tensor) -> torch.Tensor:
    x = x.abs()
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2))


# As Pillow's Resample.c defines them.
_FILTERS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "box": lambda x: ((x > -0.5) & (x <= 0.5)).float(),
    "bilinear": lambda x: (1 - x.abs()).clamp(min=0),
    "hamming": lambda x: _sinc(x) * (0.54 + 0.46 * (math.pi * x).cos()) * (x.abs() < 1),
    "bicubic": _bicubic,
    "lanczos": lambda x: _sinc(x) * _sinc(x / 3) * (x.abs() < 3),
}


def cut_in_graph(photo: torch.Tensor, framing: Framing) -> torch.Tensor:
    """Return the levels of the usual crop as float32 `[3, H, W]`, for a uint8 photo `[H, W, 3]`."""
    # While it is traced, a size is a tensor already, and converting it would freeze it.
    sides = torch.stack([one if torch.is_tensor(one) else torch.tensor(one) for one in photo.shape[:2]]).double()
    starts, lengths, resized, whole = _geometry(sides, framing)
    firsts = ((whole - torch.tensor(framing.size)) / 2).round() - ((whole - resized) / 2).round()
    pixels, inside = photo.float().permute(2, 0, 1), []
    for axis in (1, 0):
        places = firsts[axis] + torch.arange(framing.size[axis])
        weights = _weights(photo.shape[axis], starts[axis], lengths[axis], resized[axis], places, framing.interpolation)
        # Pillow rounds to eight bits after each pass.
        pixels = ((pixels @ weights.T if axis else weights @ pixels) + 0.5).floor().clamp(0, 255)
        inside.append((places >= 0) & (places < resized[axis]))
    border = torch.tensor(framing.border or (0, 0, 0), dtype=torch.float32)[:, None, None]
    return torch.where(inside[0] & inside[1][:, None], pixels, border)


def _geometry(sides: torch.Tensor, framing: Framing) -> tuple[torch.Tensor, ...]:
    """Return, for both axes: where the part that is used starts, its length, that length resized, and with a border."""
    wanted = torch.tensor(framing.resize, dtype=torch.float64).expand(2)
    if not (isinstance(framing.resize, int) or framing.cover or framing.border):
        return 0 * sides, sides, wanted, wanted
    starts = ((sides - MAX_ASPECT * sides.min()).clamp(min=0) / 2).floor()
    lengths = sides - 2 * starts
    if framing.border:
        return starts, lengths, (lengths / (lengths / wanted).max()).round().clamp(min=1), wanted
    if isinstance(framing.resize, int):
        resized = (wanted * lengths / lengths.min()).floor()
    else:
        resized = (lengths / (lengths / wanted).min()).round()
    return starts, lengths, resized, resized


def _weights(
    count: int, start: torch.Tensor, length: torch.Tensor, resized: torch.Tensor, places: torch.Tensor, name: str
) -> torch.Tensor:
    """Return `[places, count]`: each source pixel's share in each of these places of the resized picture."""
    scale, sources = length / resized, torch.arange(count).double() - start
    centres = ((places + 0.5) * scale)[:, None]
    if name == "nearest":
        weights = (sources == centres.floor()).float()
    else:
        weights = _FILTERS[name](((sources + 0.5 - centres) / scale.clamp(min=1)).float())
    weights = weights * ((sources >= 0) & (sources < length))
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-9)

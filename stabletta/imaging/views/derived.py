"""Views that are made from a model's usual crop, for an exported graph never sees the whole picture."""

from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.imaging.framing import Framing


@dataclass(frozen=True)
class Derived:
    """The view nearest to a framing that the usual crop allows: it enlarges, crops, and perhaps mirrors."""

    source: tuple[int, int]
    enlarged: tuple[int, int]
    size: tuple[int, int]
    corner: tuple[int, int]
    flip: bool

    @classmethod
    def of(cls, framing: Framing, usual: Framing) -> "Derived":
        shrinks = max(side / before for side, before in zip(framing.size, usual.size, strict=True))
        zoom = max(shrinks, _short_side(framing) / _short_side(usual))
        height, width = (round(side * zoom) for side in usual.size)
        top, left = ((height - framing.size[0]) * framing.anchor[0], (width - framing.size[1]) * framing.anchor[1])
        return cls(usual.size, (height, width), framing.size, (round(top), round(left)), framing.flip)

    @property
    def changes_nothing(self) -> bool:
        return self.source == self.enlarged == self.size and not self.flip

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.enlarged != self.source:
            pixels = functional.interpolate(pixels, self.enlarged, mode="bilinear")
        top, left = self.corner
        pixels = pixels[..., top : top + self.size[0], left : left + self.size[1]]
        return pixels.flip(3) if self.flip else pixels


def _short_side(framing: Framing) -> int:
    return framing.resize if isinstance(framing.resize, int) else min(framing.resize)

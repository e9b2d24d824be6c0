"""What an engine is, and the check that a fast one must pass before it is trusted."""

from functools import lru_cache
from typing import Protocol

import torch

from stabletta.core.paths import EXAMPLES
from stabletta.imaging.framing import Framing
from stabletta.imaging.images import load_image

# Relative error of the logits. Rounding stays well below these; a wrong graph or an overflow lands far above.
_TOLERANCE = {"fp32": 0.01, "fp16": 0.05, "bf16": 0.2, "int8": 0.5}


class Engine(Protocol):
    name: str
    calibration: str = ""
    """A hash of the pictures that it was quantised on, if it was."""

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor: ...


class EngineError(RuntimeError):
    """This engine cannot run this network."""


@lru_cache(maxsize=8)
def probe_pixels(size: tuple[int, int]) -> torch.Tensor:
    framing = Framing(size, max(size))
    return torch.stack([framing.cut(load_image(EXAMPLES / name)) for name in ("cat.jpg", "fig.jpg")]) / 255


def require_agreement(logits: torch.Tensor, reference: torch.Tensor, precision: str) -> None:
    if logits.shape != reference.shape or not (logits - reference).norm() <= _TOLERANCE[precision] * reference.norm():
        raise EngineError(f"its {precision} logits differ from the model's own")

"""Small pictures that travel inside a page."""

import base64
import io

import torch

from stabletta.imaging.images import to_image


def data_uri(pixels: torch.Tensor, side: int | None = None) -> str:
    """Encode `[3, H, W]` as a JPEG of at most `side` pixels. At full size its quality is high, so noise shows."""
    image = to_image(pixels)
    if side is not None:
        image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80 if side else 95, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

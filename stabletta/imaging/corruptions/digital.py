"""Loss of resolution and JPEG compression, through the same codecs as the official files."""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from stabletta.core.errors import StablettaError
from stabletta.imaging.corruptions.host import Draws, map_images

JPEG_MAX_SIDE = 65_500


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
    if (side := max(levels.shape[2:])) > JPEG_MAX_SIDE:
        raise StablettaError(f"JPEG allows at most {JPEG_MAX_SIDE} pixels a side, not {side}. Resize the image first.")

    # OpenCV gives the same pixels as Pillow, and releases the GIL while it encodes to memory.
    def encode_and_decode(image: NDArray) -> NDArray:
        _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
        return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)

    return map_images(encode_and_decode, levels)

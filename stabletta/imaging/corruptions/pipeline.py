"""The steps around every corruption: checks, seeding, rounding to 8 bits and the final JPEG round trip."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from stabletta.core import seeds
from stabletta.core.errors import StablettaError, require_choice, require_range
from stabletta.imaging.corruptions import blur, digital, filters, frost, noise, weather
from stabletta.imaging.corruptions.catalogue import NAMES
from stabletta.imaging.corruptions.host import Draws, thread_count

# From (levels, severity 1..5, draws) to new, unclipped levels. Levels are `[B, 3, H, W]` float32 on the scale 0..255,
# and whole numbers on the way in.
Corruption = Callable[[Tensor, int, Draws], Tensor]

_NOISE = (noise.gaussian_noise, noise.shot_noise, noise.impulse_noise, noise.speckle_noise)
_BLUR = (blur.defocus_blur, blur.glass_blur, blur.motion_blur, blur.zoom_blur, blur.gaussian_blur)
_WEATHER = (weather.snow, frost.frost, weather.fog, weather.spatter)
_TONE = (digital.brightness, digital.contrast, digital.saturate)
_DETAIL = (digital.elastic_transform, digital.pixelate, digital.jpeg_compression)
CORRUPTIONS: dict[str, Corruption] = {one.__name__: one for one in (*_NOISE, *_BLUR, *_WEATHER, *_TONE, *_DETAIL)}

FINAL_JPEG_QUALITY = 85


def corrupt(
    pixels: Tensor,
    name: str,
    severity: int,
    *,
    seed: int = 0,
    identities: Sequence[int] | None = None,
    jpeg: bool = True,
    frost_textures: Path | None = None,
) -> Tensor:
    """Apply one of ImageNet-C's corruptions to a batch. Its constants are meant for images of 224 × 224.

    Args:
        pixels: RGB floats `[B, 3, H, W]` in 0..1.
        name: One of the 19 corruptions, such as `fog` or `gaussian_noise`, or `clean`.
        severity: From 0 to 5.
        seed: With the image's identity, the name and the severity, it fixes every random draw.
        identities: One integer per image. By default, a hash of its content.
        jpeg: End with the quality-85 JPEG round trip that the official files went through.
        frost_textures: A folder of photographs for frost, in place of the generated, approximate textures.

    Returns:
        Multiples of 1/255 with the shape, dtype and device of `pixels`. For severity 0 or `clean`, `pixels` itself.

    Raises:
        StablettaError: The name or the severity is unknown, an argument has the wrong shape, or there are no textures.

    Example:
        >>> foggy = stabletta.corrupt(pixels, "fog", 3)
        >>> torch.equal(foggy[:1], stabletta.corrupt(pixels[:1], "fog", 3))  # Whatever the batch.
        True
    """
    require_choice("corruption", name, ("clean", *NAMES))
    require_range("The severity", severity, 0, 5)
    _require_images(pixels, identities)
    if severity == 0 or name == "clean" or pixels.numel() == 0:
        return pixels

    severity = int(severity)
    corruption = CORRUPTIONS[name]
    if name == "frost" and frost_textures is not None:
        corruption = partial(frost.frost, textures=frost.read_textures(Path(frost_textures)))

    result = torch.empty(pixels.shape, dtype=pixels.dtype, device=pixels.device)
    # CUDA divides by a Python number through its reciprocal, which would not give the CPU's k/255.
    white = torch.tensor(255, dtype=torch.float32, device=pixels.device)
    size = _chunk_size(pixels)
    with torch.no_grad(), torch.autocast(pixels.device.type, enabled=False):
        for start in range(0, len(pixels), size):
            chunk = slice(start, start + size)
            levels = pixels[chunk].float().contiguous().mul(255).nan_to_num_().clamp_(0, 255).round_()
            named = seeds.identify(levels.to(torch.uint8)) if identities is None else identities[chunk]
            generators = [seeds.generator(int(seed), int(identity), name, severity) for identity in named]
            levels = filters.truncate(corruption(levels, severity, Draws(generators, pixels.device)))
            if jpeg:
                levels = digital.jpeg_round_trip(levels, FINAL_JPEG_QUALITY)
            result[chunk] = levels.div_(white)
    return result


def _require_images(pixels: Tensor, identities: Sequence[int] | None) -> None:
    if pixels.ndim != 4 or pixels.shape[1] != 3 or not pixels.is_floating_point():
        raise StablettaError(f"Pixels must be floats of shape [B, 3, H, W], not {pixels.dtype} {list(pixels.shape)}.")
    if identities is not None and len(identities) != len(pixels):
        raise StablettaError(f"There must be one identity per image, not {len(identities)} for {len(pixels)}.")


def _chunk_size(pixels: Tensor) -> int:
    """Return how many images to corrupt at once: enough to keep the threads busy, and few enough for the memory."""
    at_224 = 8 * thread_count() if pixels.device.type == "cpu" else 256
    # Fog draws a 256 × 256 map for even the smallest image.
    area = max(pixels.shape[2] * pixels.shape[3], 224**2)
    return max(at_224 * 224**2 // area, 1)

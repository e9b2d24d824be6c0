"""From a photo's colour profile, or a video's high dynamic range, to the sRGB that models were trained on."""

import io
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

PQ, HLG = 16, 18
"""HDR transfer curves, as ITU-T H.273 numbers them."""

_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}
# ITU-R BT.2408: white paper is 203 nits, on an HLG display that peaks at 1,000.
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
# Light up to this share of white is kept as it is. All that is brighter shares the rest.
_KNEE = 0.7


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """An RGB or CMYK picture as RGB. A profile that is damaged or meant for other channels is ignored."""
    found = _transform(profile) if profile and isinstance(profile, bytes) else None
    if found is None or (found[0] == "CMYK") != (image.mode == "CMYK"):
        return image if image.mode == "RGB" else image.convert("RGB")
    mode, transform = found
    if mode == "L" and len({band.tobytes() for band in image.split()}) > 1:
        return image
    return transform.apply(image if image.mode == mode else image.convert(mode))


def tone_map(signal: NDArray[np.uint16], curve: int, wide_gamut: bool) -> NDArray[np.uint8]:
    """16-bit `[H, W, 3]` HDR video as 8-bit sRGB."""
    light = _light(curve)[signal]
    if curve == HLG:
        light *= (light @ _BT2020_LUMINANCE)[..., None] ** 0.2 * (_HLG_PEAK_NITS / _WHITE_NITS)
    if wide_gamut:
        light = np.maximum(light @ _BT2020_TO_SRGB.T, 0)
    # All three channels are dimmed alike, which keeps a highlight's hue.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    excess = (peak - _KNEE) / (1 - _KNEE)
    light *= (65535 * (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak)[..., None]
    return _srgb_levels()[light.astype(np.uint16)]


@lru_cache(maxsize=8)
def _transform(profile: bytes) -> tuple[str, ImageCms.ImageCmsTransform] | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _MODES[source.profile.xcolor_space.strip()]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    if mode == "RGB":
        # sRGB has many profiles under many names. They differ by rounding, and their pixels are left alone.
        grid = np.moveaxis(np.mgrid[15:256:48, 15:256:48, 15:256:48], 0, -1).reshape(1, -1, 3)
        if np.abs(np.asarray(transform.apply(Image.fromarray(grid.astype(np.uint8)))) - grid).max() <= 2:
            return None
    return mode, transform


@cache
def _light(curve: int) -> NDArray[Any]:
    """For each 16-bit signal, by ITU-R BT.2100: PQ's light as a multiple of white, or HLG's scene light in 0..1."""
    signal = np.linspace(0, 1, 65536)
    if curve == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        root = signal ** (32 / 2523)
        light = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
        light *= 10_000 / _WHITE_NITS
    return light.astype(np.float32)


@cache
def _srgb_levels() -> NDArray[np.uint8]:
    light = np.linspace(0, 1, 65536)
    return (255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).round().astype("u1")

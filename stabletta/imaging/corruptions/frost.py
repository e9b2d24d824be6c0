"""Frost: a random crop of a texture, laid over the image.

The official photographs have no clear licence, so the default textures are generated and only approximate them.
"""

import math
import zlib
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.imaging.corruptions.host import Draws
from stabletta.imaging.images import load_image

TEXTURE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
TEXTURE_SIDE = 512
# (crystals, length of their stems in pixels, colour of bare glass, colour of thick ice)
PANES = (
    (70, 110, (70, 95, 120), (225, 238, 250)),
    (260, 50, (105, 125, 140), (235, 242, 248)),
    (900, 22, (120, 135, 150), (240, 244, 250)),
    (130, 80, (45, 70, 95), (195, 215, 235)),
    (450, 35, (85, 105, 115), (215, 228, 232)),
)


def frost(levels: Tensor, severity: int, draws: Draws, textures: Sequence[NDArray] | None = None) -> Tensor:
    image_share, frost_share = ((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))[severity - 1]
    choices = textures or generated_textures()
    height, width = levels.shape[2:]
    crops = draws.each(lambda generator: _crop(choices, height, width, generator))
    return (levels * image_share).add_(crops.float().mul_(frost_share))


def texture_checksums(folder: Path) -> list[int]:
    """Return a checksum of each of the folder's textures."""
    return [zlib.crc32(texture.tobytes()) for texture in read_textures(folder)]


def read_textures(folder: Path) -> tuple[NDArray, ...]:
    """Return the folder's images by name, as `[H, W, 3]` uint8. They are decoded again only if the files change."""
    try:
        paths = sorted(path for path in folder.iterdir() if _is_texture(path))
        versions = tuple((path.resolve(), path.stat().st_mtime_ns) for path in paths)
    except OSError as error:
        raise StablettaError(f"Cannot read the folder of frost textures {folder}: {error.strerror}.") from error
    if not versions:
        raise StablettaError(f"There are no frost textures in {folder}. Put JPEG or PNG files there.")
    return _decode(versions)


@cache
def generated_textures() -> tuple[NDArray, ...]:
    """Draw five fixed panes of frosted glass, which stand in for the five official photographs."""
    return tuple(_pane(seeds.generator("frost pane", index), *pane) for index, pane in enumerate(PANES))


def _is_texture(path: Path) -> bool:
    return path.suffix.lower() in TEXTURE_SUFFIXES and not path.name.startswith(".") and path.is_file()


@lru_cache(maxsize=1)
def _decode(versions: tuple[tuple[Path, int], ...]) -> tuple[NDArray, ...]:
    return tuple(np.asarray(load_image(path)) for path, _ in versions)


def _crop(textures: Sequence[NDArray], height: int, width: int, generator: np.random.Generator) -> NDArray:
    """Cut `[3, height, width]` from one texture. If that is too small, a smaller crop is enlarged."""
    texture = textures[int(generator.integers(len(textures)))]
    scale = min(1, texture.shape[0] / height, texture.shape[1] / width)
    rows, columns = max(int(height * scale), 1), max(int(width * scale), 1)
    top, left = generator.integers(texture.shape[0] - rows + 1), generator.integers(texture.shape[1] - columns + 1)
    crop = cv2.resize(texture[top : top + rows, left : left + columns], (width, height), interpolation=cv2.INTER_CUBIC)
    return np.ascontiguousarray(crop.transpose(2, 0, 1))


def _pane(
    generator: np.random.Generator, crystals: int, length: float, glass: tuple[int, ...], ice: tuple[int, ...]
) -> NDArray:
    ferns = _ferns(generator, crystals, length)
    glow = cv2.GaussianBlur(ferns, (0, 0), 4)
    haze = sum(_mottle(generator, cells) / cells**0.5 for cells in (4, 8, 16, 32, 64))
    grain = _mottle(generator, TEXTURE_SIDE // 2)
    thickness = 0.1 + 0.55 * ferns + 0.6 * glow + 0.2 * haze + (0.05 + 0.15 * glow) * grain
    return (glass + thickness.clip(0, 1)[..., None] * np.subtract(ice, glass)).astype(np.uint8)


def _ferns(generator: np.random.Generator, crystals: int, length: float) -> NDArray:
    """Draw branching needles in 0..1. Points are complex numbers, so that a turn is a product."""
    roots = generator.uniform(0, TEXTURE_SIDE, crystals) + 1j * generator.uniform(0, TEXTURE_SIDE, crystals)
    stems = length * generator.uniform(0.4, 1.3, crystals) * np.exp(2j * math.pi * generator.random(crystals))
    ferns = np.zeros((TEXTURE_SIDE, TEXTURE_SIDE), dtype=np.float32)
    for opacity, branches in ((1.0, round(length / 4)), (0.8, 4), (0.5, 0)):
        ends = np.column_stack([roots, roots + stems])
        lines = np.stack([ends.real, ends.imag], axis=-1).astype(np.int32)
        drawn = cv2.polylines(np.zeros(ferns.shape, dtype=np.uint8), list(lines), False, 255, 1, cv2.LINE_AA)
        ferns = np.maximum(ferns, drawn * np.float32(opacity / 255))

        along = generator.random((branches, len(roots)))
        # Ice branches at about 60 degrees, and its branches shorten towards the tip.
        turns = generator.choice([-1, 1], along.shape) * generator.normal(math.pi / 3, 0.15, along.shape)
        roots, stems = (roots + along * stems).ravel(), (stems * (0.4 - 0.3 * along) * np.exp(1j * turns)).ravel()
    return ferns


def _mottle(generator: np.random.Generator, cells: int) -> NDArray:
    noise = generator.standard_normal((cells, cells), dtype=np.float32)
    return cv2.resize(noise, (TEXTURE_SIDE, TEXTURE_SIDE), interpolation=cv2.INTER_CUBIC)

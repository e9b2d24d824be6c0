"""The one image loader: whatever a user brings becomes an upright 8-bit RGB picture."""

import io
import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import IO

import numpy as np
import pillow_heif
import torch
from natsort import natsorted, ns
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from stabletta.core.errors import Message, StablettaError, about, first_line
from stabletta.imaging import depth
from stabletta.imaging.colour import to_srgb
from stabletta.imaging.exif import Capture, capture_of, orientation_of
from stabletta.imaging.truncation import load_pixels, require_whole_boxes

ImageSource = str | os.PathLike[str] | bytes | Image.Image
ONE_IMAGE = (str, os.PathLike, bytes, Image.Image)
"""The types of `ImageSource`, with which `isinstance` can tell one image from a list of them."""

MAX_PIXELS = 256_000_000
PIXEL_LIMIT = f"{MAX_PIXELS // 10**6} megapixels"
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif"}
    | {".ppm", ".pgm", ".jp2"}
)
# Named, because some of Pillow's other formats start outside programs.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000")
_REDUCE_ABOVE, _REDUCED_SIDE = 25_000_000, 1200
# Smaller pictures are decoded in full, so that scores match other tools' to the pixel.
_CAMERA_PIXELS = 3_000_000
_BAND_PIXELS = 2_000_000

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:
    # Pillow's own limit would refuse a 200-megapixel phone photo.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def load_image(
    source: ImageSource,
    *,
    upright: bool = True,
    srgb: bool = True,
    allow_truncated: bool = False,
    name: str | None = None,
    least_side: int | None = None,
) -> Image.Image:
    """Read a picture as every command does. Transparency becomes white, and deeper pictures get 8 bits.

    Args:
        source: A path, a file's bytes, or a PIL image, which is left as it was.
        upright: Apply the EXIF orientation.
        srgb: Convert from the file's colour profile to sRGB.
        allow_truncated: Take what there is of a file that ends early.
        name: What error messages call the picture. By default, its path.
        least_side: Decode a JPEG of over 3 megapixels at a half, a quarter or an eighth of its size, which is much
            faster, as long as each side keeps so many pixels.

    Returns:
        An RGB PIL image without metadata. One of over 25 megapixels is reduced.

    Raises:
        StablettaError: The file is missing, no image, damaged, truncated, or over 256 megapixels.

    Example:
        >>> stabletta.load_image("photo.jpg").mode
        'RGB'
    """
    if isinstance(source, Image.Image):
        with _explaining(name or "the image"):
            source.load()
            return _finish(source, upright, srgb)
    with _open_file(source, name) as file:
        if not allow_truncated:
            require_whole_boxes(file)
        tags = depth.deep_tiff_tags(file)
        if tags:
            _require_size(tags[depth.Tag.ImageWidth], tags[depth.Tag.ImageLength])
            return _finish(depth.read_deep_tiff(file, tags), upright, srgb)
        return _finish(load_pixels(file, partial(_open_reduced, least_side), allow_truncated), upright, srgb)


@contextmanager
def open_image(source: str | os.PathLike[str] | bytes, name: str | None = None) -> Iterator[Image.Image]:
    """Open a file without decoding it. Any failure inside the block becomes one line with the file and the cause."""
    with _open_file(source, name) as file, _open(file) as image:
        yield image


def read_capture(path: Path | bytes) -> Capture:
    """Return when the photo was taken and by which camera, as far as its EXIF says. No pixel is decoded."""
    with suppress(StablettaError), open_image(path) as image:
        return capture_of(image)
    return Capture()


def is_clutter(relative: PurePath) -> bool:
    """Tell whether a path is hidden, or something that archivers and file managers leave behind."""
    return any((part.startswith(".") and part != "..") or part in ("__MACOSX", "@eaDir") for part in relative.parts)


def is_image_name(relative: PurePath) -> bool:
    return relative.suffix.lower() in IMAGE_SUFFIXES and not is_clutter(relative)


def list_images(folder: Path) -> list[str]:
    """Return the images at any depth below `folder`, as relative POSIX paths in natural order."""
    return list_files(folder, IMAGE_SUFFIXES)


def list_files(folder: Path, suffixes: Collection[str]) -> list[str]:
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        below = PurePath(parent).relative_to(folder)
        # Linked class folders are common; a link back to an ancestor must not loop.
        ancestors = {os.path.realpath(folder / step) for step in (below, *below.parents)}
        folders[:] = [name for name in folders if os.path.realpath(Path(parent, name)) not in ancestors]
        paths = (below / name for name in files)
        found += [path.as_posix() for path in paths if path.suffix.lower() in suffixes and not is_clutter(path)]
    return natural_order(found)


def natural_order(names: list[str]) -> list[str]:
    """Sort names as people do, with `frame2` before `frame10`."""
    return natsorted(sorted(names), alg=ns.IGNORECASE)


def to_tensor(image: Image.Image) -> torch.Tensor:
    """Return an RGB picture as uint8 `[3, H, W]`."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def to_levels(pixels: torch.Tensor) -> torch.Tensor:
    """Return pixels that are uint8 or in 0..1, as uint8."""
    return pixels.mul(255).round().clamp(0, 255).to(torch.uint8) if pixels.is_floating_point() else pixels


def to_image(pixels: torch.Tensor) -> Image.Image:
    """Return pixels `[3, H, W]`, uint8 or in 0..1, as an RGB picture."""
    return Image.fromarray(to_levels(pixels).permute(1, 2, 0).cpu().numpy())


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except StablettaError as error:
        raise StablettaError(about(name, error.message)) from error
    except Image.DecompressionBombError as error:
        raise StablettaError(Message(f"{name}: larger than the limit of {PIXEL_LIMIT}", "huge image")) from error
    except UnidentifiedImageError as error:
        raise StablettaError(Message(f"{name}: not an image, or its header is damaged", "not an image")) from error
    except Exception as error:  # Decoders report damage with many kinds of exception.
        raise StablettaError(f"{name}: {getattr(error, 'strerror', None) or first_line(error)}") from error


@contextmanager
def _open_file(source: str | os.PathLike[str] | bytes, name: str | None) -> Iterator[IO[bytes]]:
    if not isinstance(source, str | os.PathLike | bytes):
        raise StablettaError(f"An image must be a path, a file's bytes or a PIL image, not {type(source).__name__}.")
    with _explaining(name or ("the image" if isinstance(source, bytes) else os.fspath(source))):
        if (len(source) if isinstance(source, bytes) else Path(source).stat().st_size) == 0:
            raise StablettaError(Message("the file is empty", "not an image"))
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            yield file


def _open(file: IO[bytes]) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    _require_size(*image.size)
    return image


def _open_reduced(least_side: int | None, file: IO[bytes]) -> Image.Image:
    image = _open(file)
    if least_side and image.width * image.height > _CAMERA_PIXELS:
        image.draft("RGB", (least_side, least_side))
    elif image.width * image.height > _REDUCE_ABOVE:
        image.draft("RGB", (_REDUCED_SIDE, _REDUCED_SIDE))
    return image


def _require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _finish(image: Image.Image, upright: bool, srgb: bool) -> Image.Image:
    orientation = orientation_of(image) if upright else 1
    if image.mode.startswith(("I", "F")):
        image = depth.grey_to_eight_bits(image)
    picture = _reduced(image) if image.width * image.height > _REDUCE_ABOVE else _opaque(image)
    picture = to_srgb(picture, image.info.get("icc_profile") if srgb else None)
    # Without its metadata, a picture that is loaded a second time is not turned or converted a second time.
    picture.info = {}
    if orientation in range(2, 9):
        picture.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _reduced(image: Image.Image) -> Image.Image:
    """Shrink a picture a band at a time, so that there is never a second copy at full size."""
    # A panorama's short side may be small already.
    factor = max(min(image.size) // _REDUCED_SIDE, math.ceil(math.sqrt(image.width * image.height / _REDUCE_ABOVE)))
    rows = factor * max(1, _BAND_PIXELS // (factor * image.width))
    picture = Image.new(_opaque(image.crop((0, 0, 1, 1))).mode, (-(-image.width // factor), -(-image.height // factor)))
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        picture.paste(_opaque(band).reduce(factor), (0, top // factor))
    return picture


def _opaque(image: Image.Image) -> Image.Image:
    """Return a copy in RGB, on white. CMYK stays as it is, for its profile."""
    if not image.has_transparency_data:
        return image.convert("CMYK" if image.mode == "CMYK" else "RGB")
    layer = image.convert("RGBA")
    picture = Image.new("RGB", image.size, "white")
    picture.paste(layer, mask=layer)
    return picture

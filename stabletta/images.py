"""The one image loader: whatever a user brings becomes an upright 8-bit RGB picture."""

import io
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

import numpy as np
import pillow_heif
import torch
from natsort import natsorted, ns
from PIL import ExifTags, Image, UnidentifiedImageError

from stabletta.errors import StablettaError, first_line

ImageSource = str | os.PathLike[str] | bytes | Image.Image
ONE_IMAGE = (str, os.PathLike, bytes, Image.Image)
"""`ImageSource` for `isinstance`, to tell one image from a list of them."""

MAX_PIXELS = 256_000_000
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif"}
    | {".ppm", ".pgm", ".jp2"}
)
# Named, because some of Pillow's other formats start outside programs.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000")
# Smaller pictures are decoded in full, so that scores match other tools' to the pixel.
_REDUCE_ABOVE = 25_000_000
_REDUCED_SIDE = 1200
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:
    # Pillow's own limit would refuse a 200-megapixel phone photo.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def load_image(source: ImageSource, *, upright: bool = True, name: str | None = None) -> Image.Image:
    """Read a path, a file's bytes or a PIL image as RGB. `upright` applies the EXIF orientation."""
    if isinstance(source, Image.Image):
        return _decode(source, upright)
    with open_image(source, name) as image:
        if image.width * image.height > _REDUCE_ABOVE:
            image.draft("RGB", (_REDUCED_SIDE, _REDUCED_SIDE))
        return _decode(image, upright)


@contextmanager
def open_image(source: str | os.PathLike[str] | bytes, name: str | None = None) -> Iterator[Image.Image]:
    """Open a file without decoding it. Any failure inside the block becomes one line with the file and the cause."""
    if not isinstance(source, str | os.PathLike | bytes):
        raise StablettaError(f"An image must be a path, a file's bytes or a PIL image, not {type(source).__name__}.")
    name = name or ("the image" if isinstance(source, bytes) else os.fspath(source))
    try:
        if (len(source) if isinstance(source, bytes) else Path(source).stat().st_size) == 0:
            raise ValueError("the file is empty")
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else Path(source), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise StablettaError(f"{name}: larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise StablettaError(f"{name}: not an image, or its header is damaged") from error
    except Exception as error:  # Decoders report damage with many kinds of exception.
        raise StablettaError(f"{name}: {getattr(error, 'strerror', None) or first_line(error)}") from error


def capture_time(path: Path) -> str | None:
    """When the photo was taken, as text that sorts by time, or None if its EXIF does not say."""
    with suppress(StablettaError), open_image(path) as image:
        exif = image.getexif()
        details = exif.get_ifd(ExifTags.IFD.Exif)
        taken = str(details.get(ExifTags.Base.DateTimeOriginal) or exif.get(ExifTags.Base.DateTime))
        # A camera whose clock was never set writes zeros or blanks.
        if taken.startswith(("1", "2")):
            return f"{taken}.{str(details.get(ExifTags.Base.SubsecTimeOriginal, '')).strip():0<6}"
    return None


def is_clutter(relative: PurePath) -> bool:
    """Hidden files and folders, and what archivers and file managers leave behind."""
    return any((part.startswith(".") and part != "..") or part in ("__MACOSX", "@eaDir") for part in relative.parts)


def is_image_name(relative: PurePath) -> bool:
    return relative.suffix.lower() in IMAGE_SUFFIXES and not is_clutter(relative)


def list_images(folder: Path) -> list[str]:
    """The images at any depth below `folder`, as relative POSIX paths in natural order."""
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
    """`frame2` before `frame10`."""
    return natsorted(sorted(names), alg=ns.IGNORECASE)


def to_tensor(image: Image.Image) -> torch.Tensor:
    """An RGB picture as uint8 `[3, H, W]`."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def to_levels(pixels: torch.Tensor) -> torch.Tensor:
    """Pixels that are uint8 or in 0..1, as uint8."""
    return pixels.mul(255).round().clamp(0, 255).to(torch.uint8) if pixels.is_floating_point() else pixels


def to_image(pixels: torch.Tensor) -> Image.Image:
    """`[3, H, W]`, uint8 or in 0..1, as an RGB picture."""
    return Image.fromarray(to_levels(pixels).permute(1, 2, 0).cpu().numpy())


def _decode(image: Image.Image, upright: bool) -> Image.Image:
    image.load()
    turn = None
    if upright:
        with suppress(Exception):  # Malformed EXIF fails in many ways, and the pixels are still good.
            turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    picture = _to_rgb(image)
    if picture.width * picture.height > _REDUCE_ABOVE:
        picture = picture.reduce(max(1, min(picture.size) // _REDUCED_SIDE))
    # Without its metadata, a picture that is loaded a second time is not turned a second time.
    picture.info = {}
    return picture if turn is None else picture.transpose(turn)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer = image.convert("RGBA")
    picture = Image.new("RGB", image.size, "white")
    picture.paste(layer, mask=layer)
    return picture


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    brightest = values.max(initial=0, where=np.isfinite(values))
    full_scale = 65535 if image.mode != "F" or brightest > 255 else 255 if brightest > 1 else 1
    grey = np.nan_to_num(values * np.float32(255 / full_scale)).round().clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)

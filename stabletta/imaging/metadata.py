"""What a photo says about itself: which way is up, its colour profile, and when and by which camera it was taken."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

Tag = ExifTags.Base
_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}


@dataclass(frozen=True)
class Capture:
    time: datetime | None = None
    """When the photo was taken, by the camera's own clock and without a time zone."""
    camera: tuple[str, str, str] = ("", "", "")
    """The make, model and serial number, each empty where the photo does not say."""


def orientation_of(image: Image.Image) -> int:
    with suppress(Exception):  # Malformed EXIF fails in many ways, and the pixels are still good.
        return image.getexif().get(Tag.Orientation, 1)
    return 1


def capture_of(image: Image.Image) -> Capture:
    # PNG's own `getexif` decodes all the pixels, to look behind them.
    exif = Image.Image.getexif(image)
    tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}

    def text(tag: int) -> str:
        value = tags.get(tag, "")
        return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip("\0 ")

    times = (
        _time(text(Tag.DateTimeOriginal), text(Tag.SubsecTimeOriginal)),
        _time(text(Tag.DateTimeDigitized), text(Tag.SubsecTimeDigitized)),
        _time(text(Tag.DateTime), text(Tag.SubsecTime)),
    )
    serial = text(Tag.BodySerialNumber) or text(Tag.CameraSerialNumber)
    return Capture(next(filter(None, times), None), (text(Tag.Make), text(Tag.Model), serial))


def _time(stamp: str, fraction: str) -> datetime | None:
    # A camera whose clock was never set writes zeros or blanks.
    with suppress(ValueError, OverflowError):
        year, month, day, hour, minute, second = map(int, re.findall(r"\d+", stamp)[:6])
        micro = int(fraction[:6].ljust(6, "0")) if fraction.isdecimal() else 0
        return datetime(year, month, day, hour, minute, second, micro)
    return None


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Return an RGB or CMYK picture as sRGB. A profile that is damaged or meant for other channels is ignored."""
    found = _transform(profile) if profile and isinstance(profile, bytes) else None
    if found is None or (found[0] == "CMYK") != (image.mode == "CMYK"):
        return image if image.mode == "RGB" else image.convert("RGB")
    mode, transform = found
    if mode == "L" and len({band.tobytes() for band in image.split()}) > 1:
        return image
    return transform.apply(image if image.mode == mode else image.convert(mode))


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

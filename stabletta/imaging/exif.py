"""What a photo's EXIF says: which way is up, and when and by which camera it was taken."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from PIL import ExifTags, Image

Tag = ExifTags.Base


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

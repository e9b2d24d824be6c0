"""Pictures of more than 8 bits a channel, whose files seldom say which value is white."""

from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin

from stabletta.core.errors import warn

Tag = ExifTags.Base

_USUAL_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16, 24, 31, 32))
# Resampling and sharpening push floats a little past black and white.
_OVERSHOOT = 0.2
# A picture whose brightest value is under this share of white looks black.
_DARKEST = 1 / 16
_ROWS_AT_ONCE = 256
_UNSIGNED, _GREY, _RGB, _PLANES = 1, 1, 2, 2


def grey_to_eight_bits(image: Image.Image) -> Image.Image:
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    # These formats state their range. PNG's is often ignored by the cameras of laboratories.
    stated = image.format == "PPM" or (image.format in ("PNG", "JPEG2000") and values.max() > 4095)
    grey = _scaled(values, 65535 if stated and image.mode != "F" else _stated_white(tags) or _white(values))
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    picture = Image.fromarray(grey)
    picture.info = {"icc_profile": image.info.get("icc_profile")}
    return picture


def deep_tiff_tags(file: IO[bytes]) -> Mapping[int, Any] | None:
    """Return the tags of a TIFF that Pillow would refuse, misread or cut to its top 8 bits."""
    header = file.read(16)
    if not header.startswith((b"II*\0", b"MM\0*", b"II+\0")) or len(header) < 16:
        return None
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == ord("+") else header[:8])
    file.seek(tags.next or 0)
    tags.load(file)
    bits, colours = _first(tags, Tag.BitsPerSample, 1), tags.get(Tag.PhotometricInterpretation)
    unusual = bits > 16 or (bits == 16 and _first(tags, Tag.SampleFormat, _UNSIGNED) != _UNSIGNED)
    if tags.get(Tag.PlanarConfiguration) == _PLANES and tags.get(Tag.SamplesPerPixel, 1) > 1:
        if unusual:  # OpenCV would take the planes for interleaved pixels.
            raise ValueError("a TIFF of this depth cannot be read in separate planes; save it interleaved")
        return None
    return tags if (colours == _RGB and bits > 8) or (colours == _GREY and unusual) else None


def read_deep_tiff(file: IO[bytes], tags: Mapping[int, Any]) -> Image.Image:
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("a TIFF that is damaged, or of a kind that cannot be read; save it as 8-bit")
    colour = values[..., 2::-1] if values.ndim == 3 else values
    # OpenCV widens 10, 12 and 14 bits to 16.
    widened = _first(tags, Tag.BitsPerSample, 16) < 16
    picture = Image.fromarray(_scaled(colour, 65535 if widened else _stated_white(tags) or _white(colour)))
    if values.ndim == 3 and values.shape[2] == 4:
        picture.putalpha(Image.fromarray(_scaled(values[..., 3], _white(values[..., 3], quiet=True))))
    picture.info = {"icc_profile": tags.get(Tag.InterColorProfile)}
    return picture


def _stated_white(tags: Mapping[int, Any]) -> int | None:
    if _first(tags, Tag.BitsPerSample, 0) == 12:
        return 4095
    # Some programs write the brightest value there, or the largest that the type could hold.
    stated = _first(tags, Tag.MaxSampleValue, 0)
    return stated if stated in (1023, 4095, 16383) else None


def _white(values: NDArray[Any], quiet: bool = False) -> float:
    """Return the top of the smallest usual range that holds the values."""
    floats = values.dtype.kind == "f"
    known = np.isfinite(values) if floats else True
    low, high = float(values.min(initial=0, where=known)), float(values.max(initial=0, where=known))
    own = 1 if floats else int(np.iinfo(values.dtype).max)
    # 8-bit levels that were widened to 16 bits are spread over the whole range, however dark the picture.
    if own == 65535 and not (values[::7] % 257).any():
        return own
    slack = _OVERSHOOT if floats else 0
    whites = (1, *_USUAL_WHITES[:5]) if floats else sorted({*_USUAL_WHITES, own})
    white = next((white for white in whites if high <= white * (1 + slack)), None)
    if white is None or low < -slack * white or (white > 1 and own != 65535 and 0 < high < white * _DARKEST):
        raise ValueError(
            f"its range is ambiguous: values from {low:g} to {high:g} fit no usual black and white. "
            "Save it with 8 or 16 bits, or as floats from 0 to 1"
        )
    if white != own and high and not quiet:
        # Without a file's name, so that a folder of such files gets the warning once.
        warn(f"A picture does not state its range, which is ambiguous. It was read as 0 (black) to {white} (white).")
    return white


def _scaled(values: NDArray[Any], white: float) -> NDArray[np.uint8]:
    levels = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), _ROWS_AT_ONCE):
        rows = slice(top, top + _ROWS_AT_ONCE)
        levels[rows] = np.nan_to_num(values[rows] * np.float32(255 / white)).round().clip(0, 255)
    return levels


def _first(tags: Mapping[int, Any], tag: int, default: int) -> int:
    value = tags.get(tag, default)
    return value[0] if isinstance(value, tuple) else value

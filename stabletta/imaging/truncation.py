"""Read files that end early. A JPEG that lacks only its end marker is whole; of others the first rows may serve."""

import io
import re
from collections.abc import Callable
from typing import IO

from PIL import Image, ImageFile

from stabletta.core.errors import Message, StablettaError

_END = b"\xff\xd9"
# Coded data, also after each restart marker, in case the file stops just where one is due.
_FILLER = b"".join(b"\xff\x00" + b"\xa5\x3c\xd2\x69" * 8 + bytes([0xFF, 0xD0 + number]) for number in range(8))
_PROGRESSIVE_FRAME, _SCAN = b"\xff\xc2", b"\xff\xda"
_TRUNCATED = Message(
    "the file is truncated", "truncated image", "; --allow-truncated classifies the part that is there"
)
_READ_BY_ROWS = ("JPEG", "MPO", "PNG", "GIF", "BMP", "TIFF", "PPM")

Opener = Callable[[IO[bytes]], Image.Image]


def load_pixels(file: IO[bytes], opener: Opener, allow_truncated: bool) -> Image.Image:
    """Open and decode a file. Pillow's own switch for truncated files is global, so it is never touched."""
    image = opener(file)
    try:
        image.load()
        return image
    except OSError as error:
        if "truncated" not in str(error).lower() or image.format not in _READ_BY_ROWS:
            raise
    if image.format in ("JPEG", "MPO"):
        file.seek(0)
        data = file.read().rstrip(b"\xff")
        image.close()
        ended = _ended_jpeg(data, opener, allow_truncated)
        if ended is not None:
            return ended
    elif allow_truncated and isinstance(image, ImageFile.ImageFile):
        image.tile = []  # Nothing is left to decode, so the rows that were read stand.
        return image
    raise StablettaError(_TRUNCATED)


def require_whole_boxes(file: IO[bytes]) -> None:
    """Refuse a HEIC or AVIF file that ends inside its picture data. The decoder would fill in the missing tiles."""
    size, start = file.seek(0, io.SEEK_END), 0
    while start + 8 <= size:
        file.seek(start)
        header = file.read(16)
        length, kind = int.from_bytes(header[:4]), header[4:8]
        length = int.from_bytes(header[8:]) if length == 1 else length
        # Phones append data of their own, which need not be boxes. A length of 0 means the rest of the file.
        if length < 8 or (start == 0 and kind != b"ftyp"):
            break
        if start + length > size and kind in (b"meta", b"mdat"):
            raise StablettaError(_TRUNCATED)
        start += length
    file.seek(0)


def _ended_jpeg(data: bytes, opener: Opener, allow_truncated: bool) -> Image.Image | None:
    """Decode a JPEG with an end marker added. Return None if a part is missing and that is not allowed."""
    ended = opener(io.BytesIO(data + _END))
    if allow_truncated:
        try:
            ended.load()
        except OSError:  # It stops inside the tables between two scans.
            ended = opener(io.BytesIO(data[: max(data.rfind(_SCAN), data.rfind(b"\xff\xc4"))] + _END))
            ended.load()
        return ended
    # The decoder makes up what is missing without a word. Nothing is missing if more data would change no pixel.
    try:
        whole = ended.tobytes() == opener(io.BytesIO(data + _FILLER + _END)).tobytes()
    except OSError:
        return None
    return ended if whole and (not ended.info.get("progressive") or _has_every_scan(data, ended)) else None


def _has_every_scan(data: bytes, image: Image.Image) -> bool:
    """Tell whether a progressive JPEG brings all 64 coefficients of each channel down to their last bit."""
    frame = data[data.rfind(_PROGRESSIVE_FRAME) :]
    finished = 0
    for scan in re.finditer(_SCAN + rb"\x00.([\x01-\x04])", frame, re.DOTALL):
        channels = scan[1][0]
        first, last, bits = frame[scan.end() + 2 * channels :][:3].ljust(3, b"\xff")
        finished += channels * (last - first + 1) * (bits & 15 == 0)
    return finished >= 64 * len(image.getbands())

"""A decoded video frame as a player shows it: turned, mirrored, with square pixels, and in ordinary colours."""

import struct
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stabletta.imaging.colour import HLG, PQ, tone_map

_BT709_PRIMARIES = 1
# Tone mapping costs more than decoding, and no model looks at 4K.
_HDR_SHORT_SIDE = 1080
_MOST_STRETCH = 4

# Setting a scaler up takes longer than running it, and one cannot serve two threads.
_scalers = threading.local()


@dataclass(frozen=True)
class Display:
    pixel_aspect: float
    transposed: bool
    x_step: int
    y_step: int
    """The steps are -1 where an axis runs backwards, after any transposing."""

    @classmethod
    def of(cls, stream: Any, frame: Any) -> "Display":
        """Phones store portrait video on its side and a selfie mirrored, with a matrix that says so."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix is not None else (1, 0, 0, 0, 1)
        transposed = abs(b) > abs(a)
        x, y = (c, b) if transposed else (a, d)
        aspect = float(stream.sample_aspect_ratio or 1)
        plausible = 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH
        return cls(aspect if plausible else 1, transposed, -1 if x < 0 else 1, -1 if y < 0 else 1)

    def picture(self, frame: Any) -> NDArray[np.uint8]:
        width, height = frame.width * self.pixel_aspect, frame.height
        scale = min(1, _HDR_SHORT_SIDE / min(width, height)) if frame.color_trc in (PQ, HLG) else 1
        return self._show(frame, max(1, round(width * scale)), round(height * scale), "BILINEAR")

    def thumbnail(self, frame: Any, side: int) -> NDArray[np.uint8]:
        return self._show(frame, side, side, "AREA")

    def _show(self, frame: Any, width: int, height: int, interpolation: str) -> NDArray[np.uint8]:
        from av.video.reformatter import VideoReformatter

        scaler = vars(_scalers).setdefault(interpolation, VideoReformatter())
        is_hdr = frame.color_trc in (PQ, HLG)
        layout = "rgb48le" if is_hdr else "rgb24"
        pixels = scaler.reformat(frame, width, height, layout, interpolation=interpolation, threads=1).to_ndarray()
        if is_hdr:
            pixels = tone_map(pixels, frame.color_trc, frame.color_primaries != _BT709_PRIMARIES)
        return np.array(
            (pixels.swapaxes(0, 1) if self.transposed else pixels)[:: self.y_step, :: self.x_step], order="C"
        )

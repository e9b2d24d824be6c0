"""Show a decoded video frame as a player does: turned, mirrored, with square pixels, and in ordinary colours."""

import struct
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# ITU-T H.273 gives these numbers to the two HDR transfer curves, and to the primaries of sRGB.
PQ, HLG, _BT709_PRIMARIES = 16, 18, 1
# ITU-R BT.2408: white paper is 203 nits, on an HLG display that peaks at 1,000.
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
# Light up to this share of white is kept as it is. All that is brighter shares the rest.
_KNEE = 0.7
# Tone mapping costs more than decoding, and no model looks at 4K.
_HDR_SHORT_SIDE = 1080
_MOST_STRETCH = 4

# Setting a scaler up takes longer than running it, and one cannot serve two threads.
_scalers = threading.local()


@dataclass(frozen=True)
class Display:
    """How a video's frames are shown. A step is -1 where an axis runs backwards, after any transposing."""

    pixel_aspect: float
    transposed: bool
    x_step: int
    y_step: int

    @classmethod
    def of(cls, stream: Any, frame: Any) -> "Display":
        """Read the matrix with which phones say that a video is stored on its side, or mirrored."""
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
            pixels = _tone_map(pixels, frame.color_trc, frame.color_primaries != _BT709_PRIMARIES)
        turned = pixels.swapaxes(0, 1) if self.transposed else pixels
        return np.array(turned[:: self.y_step, :: self.x_step], order="C")


def _tone_map(signal: NDArray[np.uint16], curve: int, wide_gamut: bool) -> NDArray[np.uint8]:
    """Return 16-bit `[H, W, 3]` HDR video as 8-bit sRGB."""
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


@cache
def _light(curve: int) -> NDArray[Any]:
    """Return the light of each 16-bit signal, by ITU-R BT.2100: in multiples of white for PQ, and in 0..1 for HLG."""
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

"""Find a clip's cuts from its thumbnails, as the frames arrive.

PySceneDetect's detectors compare raw colour levels, so they miss cuts in fast motion and in dim, grey night footage.
This one discounts motion, brightness and contrast.
"""

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

THUMBNAIL_SIDE = 32
BLACK = 8
"""The brightest level of a black bar."""
_BLOCK, _REACH = 7, 2
# In levels of 255. Without it, the noise of a blank frame would be stretched into a picture.
_LEAST_CONTRAST = 4
# Unrelated pictures differ by about 0.6, and neighbouring frames of hand-held footage by 0.03.
_NEVER_A_LEAP, _ALWAYS_A_LEAP = 0.08, 0.4
_TIMES_THE_USUAL = 1.5
_RECENT = 8
_UNKNOWN_MOTION = 0.1
# Frames of a fast pan have palettes up to 0.07 apart, and other scenes over 0.2. In grey, both are much closer.
_SAME_PALETTE, _SAME_GREY_PALETTE, _LEAST_COLOUR = 0.1, 0.04, 0.02
_PALETTE_LEVELS, _PALETTE_BANDS = 8, 4
# Between pictures that look alike, a cut must be so many times any change within so many frames of it.
_TIMES_THE_NEIGHBOURS, _FEW_FRAMES = 3, 4

Thumbnail = NDArray[np.uint8]
"""A small RGB copy of a frame, `[THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3]`."""


class CutDetector:
    """Finds a cut as a change far above the usual one of the last few frames.

    A fast pan makes such changes one after another, while its pictures go on looking alike. So a cut between alike
    pictures stays in doubt for a few frames, and is taken back unless they are calm.
    """

    def __init__(self) -> None:
        self.cuts = deque[int]()
        """The number of the first frame after each cut. The last one may be in doubt."""
        self._previous: Thumbnail | None = None
        self._recent = deque([_UNKNOWN_MOTION] * 2, _RECENT)
        self._last_few = deque([0.0], _FEW_FRAMES)
        self._frames_in_doubt, self._calm = 0, 0.0

    def is_settled(self, number: int) -> bool:
        """Tell whether the cuts up to this frame are final."""
        return not self._frames_in_doubt or number < self.cuts[-1]

    def see(self, number: int, thumbnail: Thumbnail) -> None:
        before, self._previous = self._previous, thumbnail
        if before is None:
            return
        pair = _without_bars(np.stack([before, thumbnail]))
        change = _change(*map(_standardised, pair))
        if self._frames_in_doubt:
            self._frames_in_doubt -= 1
            if change > self._calm:
                self.cuts.pop()
                self._frames_in_doubt = 0
        # The largest may be a cut, and most may be repeats from a conversion of the frame rate.
        usual = sorted(self._recent)[-2]
        self._recent.append(change)
        if change > min(_ALWAYS_A_LEAP, _NEVER_A_LEAP + _TIMES_THE_USUAL * usual):
            self._note_leap(number, change, _look_alike(pair))
        self._last_few.append(change)

    def _note_leap(self, number: int, change: float, look_alike: bool) -> None:
        self._recent.append(_UNKNOWN_MOTION)
        calm = change / _TIMES_THE_NEIGHBOURS
        if not look_alike or max(self._last_few) <= calm:
            self.cuts.append(number)
            self._frames_in_doubt, self._calm = _FEW_FRAMES if look_alike else 0, calm


def _without_bars(pair: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Crop the black bars that both frames share, which would make any two pictures alike."""
    lit = pair.max(0).max(-1) > BLACK
    for axis, inside in ((1, np.flatnonzero(lit.any(1))), (2, np.flatnonzero(lit.any(0)))):
        if 2 < len(inside) < THUMBNAIL_SIDE:
            # The outermost lit line is partly bar.
            pair = pair.take(np.linspace(inside[1], inside[-2], THUMBNAIL_SIDE).round().astype(int), axis)
    return pair


def _look_alike(pair: NDArray[np.uint8]) -> bool:
    is_grey = np.ptp(pair, axis=-1).mean() <= _LEAST_COLOUR * pair.max()
    return _palette_distance(pair) < (_SAME_GREY_PALETTE if is_grey else _SAME_PALETTE)


def _palette_distance(pair: NDArray[np.uint8]) -> float:
    """Return 1 less the overlap of two pictures' colours, taken in horizontal bands, which a pan leaves as they are."""
    levels = pair.reshape(2, _PALETTE_BANDS, -1, 3) / max(int(pair.max()), 1) * (_PALETTE_LEVELS - 1)
    # Each value is shared between its two nearest levels, so that noise cannot move a flat colour to another bin.
    red, green, blue = np.moveaxis(np.maximum(0, 1 - np.abs(levels[..., None] - np.arange(_PALETTE_LEVELS))), -2, 0)
    before, after = np.einsum("pbni,pbnj,pbnk->pbijk", red, green, blue, optimize=True)
    return 1 - float(np.sqrt(before * after).sum()) / THUMBNAIL_SIDE**2


def _standardised(thumbnail: Thumbnail) -> NDArray[np.float32]:
    levels = thumbnail.astype(np.float32)
    levels -= levels.mean()
    return levels / np.sqrt(np.square(levels).mean() + _LEAST_CONTRAST**2)


def _change(before: NDArray[np.float32], after: NDArray[np.float32]) -> float:
    """Return 1 less the correlation, with each block moved to where it fits best. The rim is left out."""
    inner = after[_REACH:-_REACH, _REACH:-_REACH]
    errors = np.square(sliding_window_view(before, inner.shape) - inner)
    blocks = len(inner) // _BLOCK
    by_block = errors.reshape(-1, blocks, _BLOCK, blocks, 3 * _BLOCK).sum(2).sum(-1)
    return float(by_block.min(0).sum()) / (2 * inner.size)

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
_NEVER_A_CUT, _ALWAYS_A_CUT = 0.08, 0.4
_TIMES_THE_USUAL = 1.5
_RECENT = 8
_UNKNOWN_MOTION = 0.1

Thumbnail = NDArray[np.uint8]
"""A small RGB copy of a frame, `[THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3]`."""


class CutDetector:
    """Finds a cut as a change far above the usual one of the last few frames. It waits for no later frame."""

    def __init__(self) -> None:
        self._previous: Thumbnail | None = None
        self._recent = deque([_UNKNOWN_MOTION] * 2, _RECENT)

    def is_cut(self, thumbnail: Thumbnail) -> bool:
        """Tell whether a cut lies between the last frame and this one."""
        before, self._previous = self._previous, thumbnail
        if before is None:
            return False
        # The largest may be a cut, and most may be repeats from a conversion of the frame rate.
        usual = sorted(self._recent)[-2]
        change = _change(*map(_standardised, _without_bars(np.stack([before, thumbnail]))))
        self._recent.append(change)
        cut = change > min(_ALWAYS_A_CUT, _NEVER_A_CUT + _TIMES_THE_USUAL * usual)
        if cut:
            self._recent.append(_UNKNOWN_MOTION)
        return cut


def _without_bars(pair: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Crop the black bars that both frames share, which would make any two pictures alike."""
    lit = pair.max(0).max(-1) > BLACK
    for axis, inside in ((1, np.flatnonzero(lit.any(1))), (2, np.flatnonzero(lit.any(0)))):
        if 2 < len(inside) < THUMBNAIL_SIDE:
            # The outermost lit line is partly bar.
            pair = pair.take(np.linspace(inside[1], inside[-2], THUMBNAIL_SIDE).round().astype(int), axis)
    return pair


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

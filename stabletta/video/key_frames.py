"""Tell which of a clip's frames are worth a forward pass, and whether its camera stands still."""

import math

import numpy as np

from stabletta.video.cuts import BLACK, Thumbnail

# Closer frames repeat each other's errors, so other views of a key frame are worth more than they are.
_SHORTEST_GAP_SECONDS, _LONGEST_GAP_SECONDS = 0.355, 2
# Just under a quarter, as timestamps are rounded.
_MOMENT_SECONDS = 0.245
# In levels of 255, at any one place of the thumbnail: above a codec's noise, and below a small animal.
_VISIBLE_CHANGE = 12
_NOISE, _FIXED_SHARE = 3, 1 / 3


class KeyFrames:
    """Takes a shot's first frame, then nearly three a second while anything moves, and one in two seconds otherwise."""

    def __init__(self) -> None:
        self._shot, self._seconds = -1, -math.inf
        self._levels = np.zeros(1, np.int16)

    def takes(self, thumbnail: Thumbnail, seconds: float, shot: int) -> bool:
        gap = abs(seconds - self._seconds)
        moved = gap >= _SHORTEST_GAP_SECONDS and np.abs(thumbnail - self._levels).max() >= _VISIBLE_CHANGE
        if not (moved or shot != self._shot or gap >= _LONGEST_GAP_SECONDS):
            return False
        self._shot, self._seconds, self._levels = shot, seconds, thumbnail.astype(np.int16)
        return True


class Camera:
    """Compares the picture with that of a moment ago."""

    def __init__(self) -> None:
        self.is_fixed = False
        """Whether a third of the picture, black bars aside, is as it was."""
        self.is_still = False
        """Whether nothing at all has moved."""
        self._levels, self._seconds = np.zeros(1, np.int16), -math.inf

    def see(self, thumbnail: Thumbnail, seconds: float) -> None:
        if abs(seconds - self._seconds) >= _MOMENT_SECONDS:
            lit, change = thumbnail.max(-1) > BLACK, np.abs(thumbnail - self._levels).max(-1)
            self.is_fixed = bool((change[lit] <= _NOISE).sum() >= _FIXED_SHARE * lit.sum())
            self.is_still = bool(change.max() < _VISIBLE_CHANGE)
            self._seconds, self._levels = seconds, thumbnail.astype(np.int16)

"""Measure how alike two pictures are once they are aligned, as a copy is after a crop, a turn or a mirror."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from stabletta.imaging.framing import Framing

Grey = NDArray[np.uint8]

SKETCH = Framing((128, 128), 128)
"""Pictures are compared in grey at this size."""

_KEYPOINTS, _FEWEST_MATCHES = 200, 10
_LEAST_OVERLAP = 0.3
_AREA_RATIOS = (0.2, 5)


class Likeness:
    """Compares pictures. ORB keypoints give the map from one to another, and the fine detail tells if it fits."""

    def __init__(self, pictures: Sequence[Grey] | Grey) -> None:
        self._pictures = pictures
        # A low threshold finds corners in flat pictures too, such as those of machined parts.
        self._orb = cv2.ORB_create(_KEYPOINTS, nlevels=4, edgeThreshold=15, patchSize=21, fastThreshold=7)
        self._keypoints = cache(self._find_keypoints)

    def __call__(self, one: int, other: int) -> float:
        """Return the correlation of two pictures' detail where they overlap, or 0 if they cannot be aligned."""
        return max(self._aligned(one, other, mirrored) for mirrored in (False, True))

    def _picture(self, number: int, mirrored: bool) -> Grey:
        return np.ascontiguousarray(self._pictures[number][:, :: -1 if mirrored else 1])

    def _find_keypoints(self, number: int, mirrored: bool) -> tuple[Any, Any]:
        points, descriptors = self._orb.detectAndCompute(self._picture(number, mirrored), None)
        return np.array([point.pt for point in points], np.float32), descriptors

    def _aligned(self, one: int, other: int, mirrored: bool) -> float:
        points, descriptors = self._keypoints(one, False)
        their_points, their_descriptors = self._keypoints(other, mirrored)
        if min(len(points), len(their_points)) < _FEWEST_MATCHES:
            return 0.0
        matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(descriptors, their_descriptors)
        if len(matches) < _FEWEST_MATCHES:
            return 0.0
        ours, theirs = np.array([(match.queryIdx, match.trainIdx) for match in matches]).T
        warp, agreeing = cv2.estimateAffine2D(
            points[ours], their_points[theirs], ransacReprojThreshold=2.5, maxIters=300
        )
        if warp is None or agreeing.sum() < _FEWEST_MATCHES:
            return 0.0
        if not _AREA_RATIOS[0] < np.linalg.det(warp[:, :2]) < _AREA_RATIOS[1]:
            return 0.0
        return _correlation(self._picture(one, False), self._picture(other, mirrored), warp)


def _correlation(one: Grey, other: Grey, warp: NDArray[np.float64]) -> float:
    moved = cv2.warpAffine(one, warp, other.shape)
    # The rim of the moved picture is an edge that the other does not have.
    overlap = cv2.erode(cv2.warpAffine(np.ones_like(one), warp, other.shape), np.ones((9, 9))) > 0
    if overlap.mean() < _LEAST_OVERLAP:
        return 0.0
    first, second = _detail(moved)[overlap], _detail(other)[overlap]
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-6))


def _detail(picture: Grey) -> NDArray[np.float32]:
    """Leave out the noise, and the broad shading that any two pictures of a kind share."""
    values = picture.astype(np.float32)
    return cv2.GaussianBlur(values, (0, 0), 1) - cv2.GaussianBlur(values, (0, 0), 3)

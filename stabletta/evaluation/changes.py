"""What a method changed against a baseline on the same images, and how sure one can be of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

LEVEL = 0.95

Units = NDArray[np.int64]
"""The number of the photo or the batch that each answer belongs to."""


@dataclass(frozen=True)
class Changes:
    """Each row holds answers fixed less answers broken, and all answers. Changes of several streams add up."""

    by_photo: NDArray[np.float64]
    """One photo under several corruptions or seeds is still one sample."""
    by_batch: NDArray[np.float64]

    @classmethod
    def of(cls, change: NDArray[np.int64 | np.float64], photos: Units | None, batches: Units | None) -> "Changes":
        """Add up each answer's change, from -1 to 1. Without `photos` or `batches`, each is a unit of its own."""
        both = (np.arange(len(change)) if units is None else units for units in (photos, batches))
        totals = (np.stack([np.bincount(units, change), np.bincount(units)], 1) for units in both)
        return cls(*(one.astype(np.float64) for one in totals))

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(_sum(self.by_photo, other.by_photo), _sum(self.by_batch, other.by_batch))

    def against(self, other: "Changes") -> "Changes":
        """Return the changes with another method, on the same answers, as the baseline."""
        return Changes(self.by_photo - other.by_photo * [1, 0], self.by_batch - other.by_batch * [1, 0])

    @property
    def difference(self) -> float:
        return float(self.by_photo[:, 0].sum() / self.by_photo[:, 1].sum())

    def interval(self, in_batches: bool, tried: int = 1) -> list[float] | None:
        """Return the interval of the change in top-1. It holds for so many `tried` methods at once, by Bonferroni.

        If images interact `in_batches`, it covers both the spread of photos and that of batches. Either alone can be
        far too small: two batches may agree by luck. None if there is a single photo or batch.
        """
        photos, batches = (totals[totals[:, 1] > 0] for totals in (self.by_photo, self.by_batch))
        if len(photos) < 2 or (in_batches and len(batches) < 2):
            return None
        quantile = 1 - (1 - LEVEL) / 2 / tried
        # Bonett and Price (2012): one photo more is fixed and one broken, so that few changes never look certain.
        each = np.append(photos[:, 0] / photos[:, 1], [1, -1])
        reach = special.ndtri(quantile) * each.std() / len(each) ** 0.5
        ends = [self.difference, each.mean() - reach, each.mean() + reach]
        if in_batches:
            count, residuals = len(batches), batches[:, 0] - self.difference * batches[:, 1]
            error = (count / (count - 1) * np.square(residuals).sum()) ** 0.5 / batches[:, 1].sum()
            reach = special.stdtrit(count - 1, quantile) * error
            ends += [self.difference - reach, self.difference + reach]
        return [max(-1.0, float(min(ends))), min(1.0, float(max(ends)))]


def _sum(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    rows = max(len(one), len(other))
    return np.pad(one, ((0, rows - len(one)), (0, 0))) + np.pad(other, ((0, rows - len(other)), (0, 0)))

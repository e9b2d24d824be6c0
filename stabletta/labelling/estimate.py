"""The accuracy of a folder's answers, from a random sample of its labels.

Labels that were chosen are the hard cases, so only the sample may speak for the pictures without a label.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import betabinom

from stabletta.data.dataset import NO_LABEL
from stabletta.labelling.classes import UNTOLD

FEWEST_CHECKS = 10
"""A shorter start of the random order can be wholly labelled by luck, without anybody having checked."""
# A 95% interval needs 0.025. The rest allows for guesses that have learned from each other's labels.
_TAIL = 0.015


@dataclass(frozen=True)
class Accuracy:
    """A share of right answers, with its 95% interval. `images` is the size of the random sample."""

    estimate: float
    low: float
    high: float
    images: int

    def __str__(self) -> str:
        return f"{self.estimate:.1%}" if self.low == self.high else f"{self.estimate:.0%} ({self.span})"

    @property
    def span(self) -> str:
        return f"{math.floor(100 * self.low + 1e-9)} to {math.ceil(100 * self.high - 1e-9)}%"


def random_sample(order: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the longest start of a random order that is wholly labelled, without what the user could not tell."""
    start = order[(targets[order] != NO_LABEL).cumprod(0).bool()]
    return start[targets[start] != UNTOLD]


def accuracy(guesses: torch.Tensor, targets: torch.Tensor, sample: torch.Tensor, takes_labels: bool) -> Accuracy | None:
    """Estimate how many of the folder's answers are right, or return None without a sample.

    No guess may have seen its own picture's label. If the answers take the labels, a labelled picture counts as right.
    """
    labelled, unknown = int((targets >= 0).sum()), int((targets == NO_LABEL).sum())
    if len(sample) < (FEWEST_CHECKS if unknown else 1):
        return None
    is_wrong = (guesses != targets) & (targets >= 0)
    in_sample, known = int(is_wrong[sample].sum()), int(is_wrong.sum())
    errors = _unknown_errors(len(sample), in_sample, labelled - len(sample), known - in_sample, unknown)
    high, estimate, low = (1 - (count + known * (not takes_labels)) / (labelled + unknown) for count in errors)
    return Accuracy(estimate, low, high, len(sample))


def checks_to_halve(sample: int, pictures: int) -> int:
    """Return about how many more checks make an interval half as wide. Its variance goes with 1/sample - 1/pictures."""
    return math.ceil(4 * sample * pictures / (pictures + 3 * sample)) - sample


def _unknown_errors(sample: int, wrong: int, others: int, others_wrong: int, unknown: int) -> tuple[int, int, int]:
    """Return the fewest, the likely and the most wrong guesses among the `unknown` pictures.

    The sample speaks for all pictures outside it, the `others` with labels too, whose errors are known and are taken
    off. The bounds are Clopper and Pearson's, for a folder of finite size.
    """
    counts = np.arange(unknown + 1)

    def log_chances(more_wrong: float, more_right: float) -> np.ndarray:
        shape = wrong + more_wrong, sample - wrong + more_right
        return betabinom.logpmf(others_wrong + counts, others + unknown, *shape)

    def quantile(logs: np.ndarray, share: float) -> int:
        chances = np.exp(logs - logs.max()).cumsum()
        return int(np.searchsorted(chances, share * chances[-1]))

    fewest = 0
    if wrong:
        # Counts that the known errors rule out keep their chance here, which only widens the interval.
        below = betabinom.cdf(others_wrong - 1, others + unknown, wrong, sample - wrong + 1)
        fewest = min(unknown, int(np.searchsorted(below + np.exp(log_chances(0, 1)).cumsum(), _TAIL)))
    most = quantile(log_chances(1, 0), 1 - _TAIL) if wrong < sample else unknown
    return min(fewest, most), min(max(quantile(log_chances(1 / 3, 1 / 3), 0.5), fewest), most), most

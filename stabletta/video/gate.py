"""Decide whether neighbouring frames belong together, and how often, from logits alone and in constant memory."""

import math

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float32]

_STAYS = np.array([0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99])
_SIGNIFICANCE = 0.01
# Different photos of one class lie about this far apart (docs/sequences.md); closer frames share their errors.
_INDEPENDENT_DISTANCE = 0.15
# With fewer classes, a stream that is mostly one class looks the same as one subject.
_FEWEST_CLASSES_FOR_ONE_SUBJECT = 10


def log_softmax(logits: Rows) -> Rows:
    """Do as SciPy's does, without an overhead that would dominate a live stream of single rows."""
    shifted = logits - logits.max(1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(1, keepdims=True))
    return shifted


def novelty(logits: Rows, previous: Rows | None) -> Rows:
    """Return how much new evidence each frame brings: 0 for a copy of the one before, 1 for an independent photo."""
    rows = logits if previous is None else np.concatenate([previous[None], logits])
    rows = rows - rows.sum(1, keepdims=True) / rows.shape[1]
    energy, step = np.vecdot(rows, rows), rows[1:] - rows[:-1]
    distance = np.vecdot(step, step) / (energy[1:] + energy[:-1] + 1e-12)
    share = np.minimum(distance / _INDEPENDENT_DISTANCE, 1)
    return np.concatenate([np.ones(1, np.float32), share]) if previous is None else share


class Gate:
    """Running sums over a stream, from which `stay` follows at any moment."""

    def __init__(self, classes: int, horizon: float = math.inf) -> None:
        """Frames more than about `horizon` ago are forgotten, so that a live stream can change its nature."""
        self._classes, self._horizon = classes, horizon
        self._previous: tuple[Rows, Rows, Rows] | None = None
        self._frames = self._pairs = self._changes = self._squared_weights = self._overlap = 0.0
        self._unit_sum, self._mass, self._plausible = np.zeros((3, classes))
        self._likelihood = np.zeros(len(_STAYS))

    def add(self, logits: Rows) -> None:
        probabilities = np.exp(log_softmax(logits))
        unit = probabilities / np.sqrt(np.vecdot(probabilities, probabilities))[:, None]
        chain, unit_chain = probabilities, unit
        if self._previous is not None:
            chain, unit_chain = np.concatenate([self._previous[0], chain]), np.concatenate([self._previous[1], unit])
        fresh = novelty(logits, self._previous[2]) if self._previous else novelty(logits, None)[1:]
        self._previous = probabilities[-1:].copy(), unit[-1:].copy(), logits[-1].copy()
        # How much likelier each pair of neighbours is under "same class" than under "unrelated".
        ratios = self._classes * np.vecdot(chain[1:], chain[:-1])

        kept = math.exp(-len(logits) / self._horizon)
        self._frames = kept * self._frames + len(logits)
        self._squared_weights = kept**2 * self._squared_weights + len(logits)
        self._pairs = kept * self._pairs + len(ratios)
        self._changes = kept * self._changes + float(fresh.sum())
        self._overlap = kept * self._overlap + float(np.vdot(unit_chain[1:], unit_chain[:-1]))
        # Near-duplicates say nothing about how often a real change is a cut.
        stays = 1 - np.maximum(fresh, 1e-3)[:, None] * (1 - _STAYS)
        self._likelihood = kept * self._likelihood + np.log1p((ratios[:, None] - 1) * stays).sum(0)
        self._unit_sum = kept * self._unit_sum + unit.sum(0)
        self._mass = kept * self._mass + probabilities.sum(0)
        self._plausible = kept * self._plausible + (probabilities > 1 / self._classes).sum(0)

    @property
    def stay(self) -> float:
        """The probability that a frame shows the same subject as the one before; 0 while the gate is shut."""
        if self._pairs < 1 or not (self._neighbours_agree() or self._one_subject()):
            return 0.0
        # A few changes without a cut do not show that cuts are rare (Laplace's rule of succession).
        return min(float(_STAYS[self._likelihood.argmax()]), 1 - 1 / (self._changes + 2))

    def _neighbours_agree(self) -> bool:
        """Tell whether they agree more than random pairs of the stream. Few classes would fool the likelihood."""
        all_overlaps = float(self._unit_sum @ self._unit_sum) - self._squared_weights
        random = all_overlaps / (self._frames**2 - self._squared_weights)
        random, near = (min(max(float(share), 1e-6), 1 - 1e-6) for share in (random, self._overlap / self._pairs))
        if near <= random:
            return False
        # Overlaps lie in 0..1, so Chernoff's bound stands in for a permutation test and needs no stored frames.
        surprise = self._pairs * (near * math.log(near / random) + (1 - near) * math.log((1 - near) / (1 - random)))
        # A few frames can never be significant, so a large effect is enough.
        return bool(surprise > -math.log(_SIGNIFICANCE) or near - random > 0.3 * (1 - random) + 0.05)

    def _one_subject(self) -> bool:
        """Tell whether a class has no rival and hardly a frame that rules it out. All pairs then agree alike."""
        if self._classes < _FEWEST_CLASSES_FOR_ONE_SUBJECT:
            return False
        rival, leader = np.argpartition(self._mass, -2)[-2:]
        return bool(self._mass[leader] > 2 * self._mass[rival] and self._plausible[leader] > 0.9 * self._frames)

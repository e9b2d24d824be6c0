"""Whether one preprocessing is clearly better than another, from their logits `[pictures, classes]` alone.

docs/models.md explains the rules, and docs/results.md measures them.
"""

import math
from dataclasses import dataclass

import torch
from scipy.special import stdtrit

from stabletta.data.dataset import NO_LABEL
from stabletta.models.gate import variety

FEWEST_PICTURES = 12
_LEAST_PROBABILITY_GAIN, _LEAST_ACCURACY_GAIN, _LEAST_LEAD_GAIN = 0.03, 0.02, 0.02
# A wrong convention was seen to raise the lead by up to 12% on lopsided folders, and 17% on those of one class.
_LARGE_LEAD_GAIN, _LARGE_ON_ONE_CLASS, _SHARE_OF_ONE_CLASS = 0.15, 0.2, 0.7
_SUSPICIOUS_LEAD_GAIN = 0.08
_LEAST_VARIETY_RATIO, _LEAST_ACCURACY_RATIO = 1.03, 1.5
# An untrained model is never so confident, and its lead is chance.
_LEAST_CONFIDENCE = 0.3


@dataclass(frozen=True)
class Gain:
    """A mean difference, with its standard error from this many independent parts."""

    mean: float
    error: float
    parts: int

    def lowest(self, risk: float) -> float:
        """Return the bound under which the true gain lies with this probability."""
        return self.mean + float(stdtrit(self.parts - 1, risk)) * self.error if self.parts > 1 else -math.inf

    @property
    def highest(self) -> float:
        return self.mean + 2 * self.error

    @classmethod
    def of(cls, differences: torch.Tensor, weights: torch.Tensor) -> "Gain":
        weights, count = weights / weights.sum(), len(differences)
        mean = (weights * differences).sum()
        error = (weights * (differences - mean)).norm() * math.sqrt(count / max(count - 1, 1))
        return cls(float(mean), float(error), count)


@dataclass(frozen=True)
class Comparison:
    """A rival's logits beside the incumbent's, on the same pictures."""

    rival: torch.Tensor
    incumbent: torch.Tensor
    targets: torch.Tensor
    are_labels_fair: bool = True
    is_established: bool = True
    """Whether the incumbent is in use already. One that this search has only just put there is left for less."""

    @property
    def has_labels(self) -> bool:
        return are_telling(self.targets)

    @property
    def gain(self) -> Gain:
        """The gain that ranks the rivals."""
        return self._by_labels() if self.has_labels else self._by_pictures()

    @property
    def is_hopeful(self) -> bool:
        """Whether more pictures could make the rival clearly the better."""
        by_lead = self._lead_counts and self._by_pictures().highest > _LEAST_LEAD_GAIN
        if not self.has_labels:
            return by_lead
        highest = self._by_labels().highest
        by_labels = highest > self._caution * _LEAST_PROBABILITY_GAIN and self._makes_it_work(with_luck=True)
        return by_labels or (by_lead and highest > 0)

    def is_clear(self, is_last: bool) -> bool:
        """Tell whether the rival is clearly the better. `is_last` says that no more pictures will come."""
        if not self.has_labels:
            return self._leads_clearly(is_last)
        gain, accuracy = self._by_labels(), self._by_labels(hard=True)
        # Where the labelled pictures were chosen for being hard, any change gains on them.
        is_doubtful = not self.are_labels_fair and self._by_pictures().highest < 0
        is_large = min(gain.mean / _LEAST_PROBABILITY_GAIN, accuracy.mean / _LEAST_ACCURACY_GAIN) >= self._caution
        if is_large and gain.lowest(0.01) > 0 and self._makes_it_work() and not is_doubtful:
            return True
        # The lead is the finer measure, so it may settle what the labels only favour.
        return gain.mean > 0 and accuracy.mean >= 0 and self._leads_clearly(is_last)

    @property
    def is_suspicious(self) -> bool:
        """Whether the rival, though not clearly the better, leads so far that the user should know."""
        gain = self._by_pictures()
        is_large = gain.mean > _SUSPICIOUS_LEAD_GAIN and gain.lowest(0.01) > 0
        return self._lead_counts and self._is_confident and is_large and not self.has_labels

    def _makes_it_work(self, with_luck: bool = False) -> bool:
        """A model that fails on these pictures either way may gain by a wrong convention, and then lose on its own."""
        known = self.targets != NO_LABEL
        targets = self.targets[known]
        counts, chance = targets.bincount()[targets], 1 / len(targets.unique())
        ours, theirs = (
            chance * float(((own[known].argmax(1) == targets) / counts).sum()) for own in (self.rival, self.incumbent)
        )
        ours += with_luck / math.sqrt(len(targets))  # At least two standard errors.
        return ours >= (1 + chance) / 2 or ours >= _LEAST_ACCURACY_RATIO * max(theirs, chance)

    @property
    def _caution(self) -> float:
        return 1 if self.is_established else 1 / 3

    @property
    def _is_confident(self) -> bool:
        return bool(self.rival.softmax(1).amax(1).mean() >= _LEAST_CONFIDENCE)

    @property
    def _lead_counts(self) -> bool:
        """With two classes, every answer has the same lead."""
        return self.rival.shape[1] > 2 and len(self.rival) >= FEWEST_PICTURES

    def _leads_clearly(self, is_last: bool) -> bool:
        if not self._lead_counts or not self._is_confident:
            return False
        is_narrow = self._answers().bincount().max() > _SHARE_OF_ONE_CLASS * len(self.rival)
        gain = self._by_pictures()
        if gain.mean > (_LARGE_ON_ONE_CLASS if is_narrow else _LARGE_LEAD_GAIN) and gain.lowest(0.002) > gain.mean / 3:
            return True
        gain = self._by_answers()
        if gain.mean < _LEAST_LEAD_GAIN or gain.parts < 3:
            return False
        # The gate's r is fooled by scattered answers, and the lead by collapsed ones, so each vouches for the other.
        ours, theirs = (variety(own.log_softmax(1)) for own in (self.rival, self.incumbent))
        return gain.lowest(0.05 if is_last and ours >= _LEAST_VARIETY_RATIO * theirs else 0.005) > 0

    def _by_labels(self, hard: bool = False) -> Gain:
        """Return the gain in the true class's probability or, if `hard`, in accuracy. Each class counts alike."""
        known = self.targets != NO_LABEL
        targets = self.targets[known]
        ours, theirs = (
            (own.argmax(1) == targets).double() if hard else own.softmax(1)[range(len(own)), targets]
            for own in (self.rival[known], self.incumbent[known])
        )
        return Gain.of(ours - theirs, 1 / targets.bincount()[targets])

    def _lead_gains(self) -> torch.Tensor:
        return (_lead(self.rival) / _lead(self.incumbent)).log()

    def _by_pictures(self) -> Gain:
        return Gain.of(self._lead_gains(), torch.ones(len(self.rival)))

    def _answers(self) -> torch.Tensor:
        """Return the answers of the two together, which favour neither."""
        return (self.rival.log_softmax(1) + self.incumbent.log_softmax(1)).argmax(1)

    def _by_answers(self) -> Gain:
        """Pictures with one answer are alike, and may be near-copies, so together they are one piece of evidence."""
        _, groups, sizes = self._answers().unique(return_inverse=True, return_counts=True)
        return Gain.of(groups.bincount(self._lead_gains()) / sizes, sizes.sqrt())


def are_telling(targets: torch.Tensor) -> bool:
    """Tell whether there are labels enough. On one class alone, a convention would win by merely leaning to it."""
    known = targets[targets != NO_LABEL]
    return len(known) >= FEWEST_PICTURES and len(known.unique()) > 1


def spread(logits: torch.Tensor) -> float:
    """Return how far a typical picture's logits lie from those of the others."""
    centred = logits - logits.mean(1, keepdim=True)
    return float((centred - centred.median(0).values).square().mean(1).sqrt().median())


def _lead(logits: torch.Tensor) -> torch.Tensor:
    """Return how far each answer stands out, in standard deviations. Logits that merely grow gain nothing by it."""
    return ((logits.amax(1) - logits.mean(1)) / logits.std(1).clamp(min=1e-9)).clamp(min=0.1)

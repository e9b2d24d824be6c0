"""Label-free signs that adaptation is doing harm. Pure functions of logits."""

from dataclasses import dataclass, field

import torch
from torch.nn import functional

from stabletta.methods.adaptation.evidence import RECENT, Evidence, Order
from stabletta.methods.base import Alarm

SMALLEST_BATCH = 8
# Healthy adaptation to the held-out corruptions drifted by up to 0.06 with BatchNorm, by up to 0.21 without, and
# crowded by up to 0.01.
_CALM_DRIFT, _MOST_DRIFT, _CROWDING = 0.1, 0.3, 0.04
# Signs are averaged over at least this many images, so that one image in a tiny batch raises no alarm.
_WINDOW = 32
# Smaller batches give noisy updates, whose drift is harm.
_STEADY_BATCH = 16
# Set on clean images and the held-out corruptions, where batches of one class overlapped by 0.11 or more.
_ALIKE_OVERLAP = 0.12
_CONFIDENCE_RATIO = 0.6
# Where batch statistics helped on the held-out corruptions, they lost up to 0.96 of information.
_SURE, _SCORE_LOST, _INFORMATION_LOST = 0.6, 0.5, 1.1


def check_size(count: int) -> Alarm | None:
    if count >= SMALLEST_BATCH:
        return None
    return Alarm(
        "small-batch", f"A batch of {count} is too small for BatchNorm statistics (they need {SMALLEST_BATCH})."
    )


def rate_share(count: int) -> float:
    """At the full rate, single images damage a ViT faster than drift can show it."""
    return min(1.0, count / _STEADY_BATCH)


def check_variety(source: torch.Tensor, control: torch.Tensor) -> Alarm | None:
    """Batch statistics remove what a batch has in common: the fog if it is varied, the class itself if it is not.

    Heavy corruption also makes the `source` predictions alike, but there the `control` on batch statistics keeps
    much of their confidence, whereas on one class it loses most of it.
    """
    count, classes = source.shape
    unit = functional.normalize(source.softmax(-1), dim=-1)
    overlap = float((unit.sum(0).square().sum() - count) / (count * (count - 1)))
    if overlap - 1 / classes < _ALIKE_OVERLAP or _confidence(control) > _CONFIDENCE_RATIO * _confidence(source):
        return None
    return Alarm("alike-batch", f"The batch's images are too alike for BatchNorm statistics ({overlap:.0%} overlap).")


def drift(adapted: torch.Tensor, control: torch.Tensor) -> float:
    """The accuracy that the adapted answers would lose if the control's probabilities were right.

    Healthy adaptation overturns close calls, which costs little here. Collapse overturns sure answers.
    """
    probabilities = control.softmax(-1)
    return float((probabilities.amax(-1) - probabilities.gather(-1, adapted.argmax(-1, keepdim=True))[:, 0]).mean())


@dataclass(frozen=True)
class Trend:
    """Running means of how the adapted answers differ from the control's."""

    drift: float
    shares: torch.Tensor
    """`[2, C]`, on the CPU: each class's share of the adapted answers, and of the control's."""
    largest_batch: int = 0

    @classmethod
    def start(cls, classes: int) -> "Trend":
        return cls(0.0, torch.zeros(2, classes))

    def after(self, adapted: torch.Tensor, control: torch.Tensor) -> "Trend":
        weight = min(1.0, len(adapted) / _WINDOW)
        answers = torch.stack([adapted, control]).argmax(-1).cpu()
        shares = torch.stack([row.bincount(minlength=adapted.shape[1]) / len(row) for row in answers])
        mean_drift = self.drift + weight * (drift(adapted, control) - self.drift)
        return Trend(mean_drift, self.shares.lerp(shares, weight), max(self.largest_batch, len(adapted)))

    @property
    def is_calm(self) -> bool:
        return self.drift <= _CALM_DRIFT

    def alarm(self, batch_norm: bool) -> Alarm | None:
        """Without `batch_norm` the control still sees the fog, so many of its sure answers are rightly overturned."""
        if self.is_calm:
            return None
        adapted, control = self.shares.square().sum(-1).tolist()
        if adapted - control > _CROWDING:
            now, before = self.shares.amax(-1).tolist()
            seen = f"the commonest has {now:.0%} of them, against {before:.0%} without learning"
            return Alarm("collapse", f"Answers are collapsing onto few classes: {seen}.")
        if batch_norm or self.largest_batch < _STEADY_BATCH or self.drift > _MOST_DRIFT:
            return Alarm("collapse", "Many answers that were sure before learning are being overturned.")
        return None


@dataclass(frozen=True)
class Harm:
    """Running signs that a model's answers on batch statistics are worse than its plain ones."""

    plain: Order = field(default_factory=Order)
    adapted: Evidence = field(default_factory=Evidence)

    def after(self, plain: torch.Tensor, adapted: torch.Tensor) -> "Harm":
        return Harm(self.plain.after(plain), self.adapted.after(adapted, RECENT))

    @property
    def alarm(self) -> Alarm | None:
        """Batch statistics lower the confidence even where they help, so an unsure model must lose far more."""
        plain, adapted = self.plain.recent, self.adapted
        if plain.images < _WINDOW:
            return None
        was_sure = plain.confidence > _SURE and plain.score - adapted.score > _SCORE_LOST
        if was_sure or plain.information - adapted.information > _INFORMATION_LOST:
            seen = f"the mean confidence is {adapted.confidence:.0%}, against {plain.confidence:.0%} without them"
        elif plain.confidence > _SURE and self.plain.is_by_class:
            seen = "neighbouring images seem to share a class"
        else:
            return None
        return Alarm("harm", f"Batch statistics are probably doing harm: {seen}. The method adapt is safer.")


def _confidence(logits: torch.Tensor) -> float:
    return float(logits.softmax(-1).amax(-1).mean())

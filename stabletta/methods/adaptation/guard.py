"""The guard watches for signs of harm without labels. It skips a batch, or goes back to a good state and slows down."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch.nn import functional

from stabletta.core.errors import warn
from stabletta.methods.adaptation.evidence import RECENT, Evidence, Order
from stabletta.methods.adaptation.snapshots import Tree
from stabletta.methods.adaptation.statistics import unlearned, unlearned_member
from stabletta.methods.base import Alarm, Step
from stabletta.models.model import Model
from stabletta.models.passes import Passes

_SMALLEST_BATCH, _BRAKE = 8, 0.25
# Healthy adaptation to the held-out corruptions drifted by up to 0.06 with BatchNorm, by up to 0.21 without, and
# crowded by up to 0.01.
_CALM_DRIFT, _MOST_DRIFT, _CROWDING = 0.1, 0.3, 0.04
# Signs are averaged over at least this many images, so that one image in a tiny batch raises no alarm.
_WINDOW = 32
# Smaller batches give noisy updates, whose drift is harm.
_STEADY_BATCH = 16
# Set on clean images and the held-out corruptions, where batches of one class overlapped by 0.11 or more.
_ALIKE_OVERLAP, _CONFIDENCE_RATIO = 0.12, 0.6
# Where batch statistics helped on the held-out corruptions, they lost up to 0.96 of information.
_SURE, _SCORE_LOST, _INFORMATION_LOST = 0.6, 0.5, 1.1


class Guard:
    """A guard watches one stream. Even when it is not enabled, it warns of tiny batches and keeps NaN from the user."""

    def __init__(self, model: Model, on_batch: Sequence[bool], initial: Tree, enabled: bool) -> None:
        self.alarms: Counter[str] = Counter()
        self._model, self._on_batch, self._initial, self._enabled = model, on_batch, initial, enabled
        self._exposed = {at: one for at, one in enumerate(model.members) if one.has_batch_norm and on_batch[at]}
        self._harm = {str(at): Harm() for at in range(len(model.members))}
        self.reset()

    def reset(self, brake: float = 1.0) -> None:
        self._last_good, self._trend, self._brake = self._initial, Trend.start(len(self._model.labels)), brake

    def check_batch(self, passes: Passes) -> Alarm | None:
        """Return an alarm if this batch's statistics are unfit to normalise by."""
        count, alarm = len(passes.batch), None
        if self._exposed and count < _SMALLEST_BATCH:
            message = f"A batch of {count} is too small for BatchNorm statistics (they need {_SMALLEST_BATCH})."
            if not self._enabled:
                warn(f"{message} Accuracy may fall far below the unadapted model's.")
                return None
            alarm = Alarm("small-batch", message)
        elif self._exposed and self._enabled:
            member = next(iter(self._exposed.values()))
            source, control = (unlearned_member(member, passes, on_batch) for on_batch in (False, True))
            alarm = _check_variety(source.outputs.logits, control.outputs.logits)
        return alarm and self._raise(alarm, "The source statistics are used instead.")

    def check_step(self, logits: torch.Tensor, passes: Passes, state: Tree, batch_norm: bool) -> Alarm | None:
        """Return an alarm if the `state` that gave these logits has gone wrong."""
        alarm = None
        if not logits.isfinite().all():
            alarm = Alarm("non-finite", "The loss is no longer finite.")
        elif self._enabled:
            self._trend = self._trend.after(logits, unlearned(self._model, passes, self._on_batch).logits)
            alarm = self._trend.alarm(batch_norm)
        if not alarm and self._trend.is_calm:
            self._last_good = state
        return alarm and self._raise(alarm, "Back to the last good state, at a quarter of the rate.")

    def check_harm(self, passes: Passes, step: Step) -> Alarm | None:
        """Warn of harm, and change no answer. This makes no pass, so it needs the plain one to have run already."""
        for at, member in self._exposed.items():
            if member.framing in passes.keys(member):
                read = partial(passes.outputs, member)
                plain = read() if self._enabled else passes.run(member, member.framing, read, share=0)
                self._harm[str(at)] = self._harm[str(at)].after(plain.logits, step.members[at])
        alarm = next(filter(None, (harm.alarm for harm in self._harm.values())), None)
        return alarm and self._count(alarm)

    def retreat(self) -> Tree:
        """Return the last good state, once. If it fails too, the damage is older, and the source is next."""
        state = self._last_good
        self.reset(self._brake * _BRAKE)
        return state

    def brake(self, batch_size: int) -> float:
        """Return the factor on the rate. At the full rate, single images damage a ViT before drift can show it."""
        return self._brake * (min(1.0, batch_size / _STEADY_BATCH) if self._enabled else 1)

    def snapshot(self) -> Tree:
        harm = {at: {"plain": one.plain.stored, "adapted": one.adapted.stored} for at, one in self._harm.items()}
        trend = {"drift": self._trend.drift, "shares": self._trend.shares, "largest_batch": self._trend.largest_batch}
        return {"good": self._last_good, "brake": self._brake, "harm": harm, **trend}

    def restore(self, stored: Tree) -> None:
        self._last_good, self._brake = stored["good"], float(stored["brake"])
        self._trend = Trend(float(stored["drift"]), stored["shares"], int(stored["largest_batch"]))
        for at, harm in stored["harm"].items():
            self._harm[at] = Harm(Order.read(harm["plain"]), Evidence.read(harm["adapted"]))

    def _raise(self, alarm: Alarm, action: str) -> Alarm:
        return self._count(Alarm(alarm.kind, f"{alarm.message} {action}"), "TENT's guard: " if self._enabled else "")

    def _count(self, alarm: Alarm, speaker: str = "") -> Alarm:
        if not self.alarms[alarm.kind]:
            warn(speaker + alarm.message)
        self.alarms[alarm.kind] += 1
        return alarm


@dataclass(frozen=True)
class Trend:
    """These running means tell how the adapted answers differ from those of the control, which does not learn."""

    drift: float
    """The adapted answers would lose this much accuracy if the control's probabilities were right. Healthy adaptation
    overturns close calls, which costs little here. Collapse overturns sure answers."""
    shares: torch.Tensor
    """Each class has these shares of the adapted answers and of the control's, as `[2, C]` on the CPU."""
    largest_batch: int = 0

    @classmethod
    def start(cls, classes: int) -> "Trend":
        return cls(0.0, torch.zeros(2, classes))

    def after(self, adapted: torch.Tensor, control: torch.Tensor) -> "Trend":
        weight, probabilities = min(1.0, len(adapted) / _WINDOW), control.softmax(-1)
        lost = probabilities.amax(-1) - probabilities.gather(-1, adapted.argmax(-1, keepdim=True))[:, 0]
        drift = self.drift + weight * (float(lost.mean()) - self.drift)
        answers = torch.stack([adapted, control]).argmax(-1).cpu()
        shares = torch.stack([row.bincount(minlength=adapted.shape[1]) / len(row) for row in answers])
        return Trend(drift, self.shares.lerp(shares, weight), max(self.largest_batch, len(adapted)))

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
    """These running signs tell whether a model's answers on batch statistics are worse than its plain ones."""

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


def _check_variety(source: torch.Tensor, control: torch.Tensor) -> Alarm | None:
    """Batch statistics remove what a batch has in common: the fog if it is varied, the class itself if it is not.

    Heavy corruption also makes the `source` predictions alike, but there the `control` on batch statistics keeps
    much of their confidence, whereas on one class it loses most of it.
    """
    count, classes = source.shape
    unit = functional.normalize(source.softmax(-1), dim=-1)
    overlap = float((unit.sum(0).square().sum() - count) / (count * (count - 1)))
    before, after = (float(logits.softmax(-1).amax(-1).mean()) for logits in (source, control))
    if overlap - 1 / classes < _ALIKE_OVERLAP or after > _CONFIDENCE_RATIO * before:
        return None
    return Alarm("alike-batch", f"The batch's images are too alike for BatchNorm statistics ({overlap:.0%} overlap).")

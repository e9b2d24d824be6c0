"""What is done about the signs of harm: skip a batch, go back to the last good state, and slow down."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import torch

from stabletta.core.errors import warn
from stabletta.methods.adaptation import signs
from stabletta.methods.adaptation.signs import Harm, Trend
from stabletta.methods.adaptation.snapshots import flatten, unflatten
from stabletta.methods.adaptation.statistics import unlearned, unlearned_member
from stabletta.methods.base import Alarm, Step
from stabletta.models.model import Model
from stabletta.models.passes import Passes

Snapshot = Mapping[str, torch.Tensor]

_BRAKE = 0.25


class Guard:
    def __init__(self, model: Model, on_batch: Sequence[bool], initial: Snapshot, enabled: bool) -> None:
        """Even when it is not `enabled`, it warns of tiny batches and keeps a NaN from the user."""
        self.alarms: Counter[str] = Counter()
        self._model, self._on_batch, self._initial, self._enabled = model, on_batch, initial, enabled
        self._harm = [Harm() for _ in model.members]
        self.reset()

    def reset(self, brake: float = 1.0) -> None:
        self._last_good, self._trend, self._brake = self._initial, Trend.start(len(self._model.labels)), brake

    def check_batch(self, passes: Passes) -> Alarm | None:
        """Whether this batch's statistics are unfit to normalise by."""
        exposed = [one for at, one in enumerate(self._model.members) if one.has_batch_norm and self._on_batch[at]]
        alarm = signs.check_size(len(passes.batch)) if exposed else None
        if not self._enabled:
            if alarm:
                warn(f"{alarm.message} Accuracy may fall far below the unadapted model's.")
            return None
        if exposed and not alarm:
            source, control = (unlearned_member(exposed[0], passes, on_batch) for on_batch in (False, True))
            alarm = signs.check_variety(source.outputs.logits, control.outputs.logits)
        return alarm and self._raise(alarm, "The source statistics are used instead.")

    def check_step(self, logits: torch.Tensor, passes: Passes, state: Snapshot, batch_norm: bool) -> Alarm | None:
        """Whether the `state` that gave these logits has gone wrong."""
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
        """A warning that changes no answer. It makes no pass, so it needs the plain one to have run on this batch."""
        for at, member in enumerate(self._model.members):
            if member.has_batch_norm and self._on_batch[at] and member.framing in passes.keys(member):
                read = partial(passes.outputs, member)
                plain = read() if self._enabled else passes.run(member, member.framing, read, share=0)
                self._harm[at] = self._harm[at].after(plain.logits, step.members[at])
        alarm = next(filter(None, (harm.alarm for harm in self._harm)), None)
        if alarm:
            if not self.alarms[alarm.kind]:
                warn(alarm.message)
            self.alarms[alarm.kind] += 1
        return alarm

    def retreat(self) -> Snapshot:
        """The last good state gets one chance. If it fails too, the damage is older, and the source is next."""
        state = self._last_good
        self.reset(self._brake * _BRAKE)
        return state

    def brake(self, batch_size: int) -> float:
        """The factor on the learning rate."""
        return self._brake * (signs.rate_share(batch_size) if self._enabled else 1)

    def snapshot(self) -> dict[str, torch.Tensor]:
        tensors = {f"good:{name}": value for name, value in self._last_good.items()}
        tensors["guard"] = torch.tensor([self._trend.drift, self._brake], dtype=torch.float64)
        tensors |= flatten(tuple(self._harm), "harm")
        return tensors | {"shares": self._trend.shares, "largest_batch": torch.tensor(self._trend.largest_batch)}

    def restore(self, snapshot: Snapshot) -> Snapshot:
        """Returns the tensors that are not its own."""
        rest = {name: value for name, value in snapshot.items() if not name.startswith("harm.")}
        if len(rest) < len(snapshot):
            self._harm = list(unflatten(tuple(self._harm), "harm", snapshot))
        drift, self._brake = rest.pop("guard").tolist()
        self._trend = Trend(drift, rest.pop("shares", self._trend.shares), int(rest.pop("largest_batch", 0)))
        self._last_good = {name.removeprefix("good:"): rest.pop(name) for name in snapshot if "good:" in name}
        return rest

    def _raise(self, alarm: Alarm, action: str) -> Alarm:
        if not self.alarms[alarm.kind]:
            warn(f"TENT's guard: {alarm.message} {action}" if self._enabled else f"{alarm.message} {action}")
        self.alarms[alarm.kind] += 1
        return Alarm(alarm.kind, f"{alarm.message} {action}")

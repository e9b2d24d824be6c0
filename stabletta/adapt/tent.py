"""TENT: learn from a stream without labels, by making each batch's predictions more confident."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from stabletta.adapt import guard
from stabletta.adapt.guard import Alarm, Trend
from stabletta.adapt.learner import Learner
from stabletta.adapt.objective import entropy, reliable_entropy
from stabletta.adapt.settings import TentSettings
from stabletta.adapt.state import AdaptationState
from stabletta.duo.calibration import ModelStamp
from stabletta.duo.pair import Duo, Model, members
from stabletta.duo.temperatures import duo_logits
from stabletta.errors import StablettaError, warn
from stabletta.framing import Batch
from stabletta.images import ONE_IMAGE, ImageSource, load_image
from stabletta.passes import Passes

Images = Iterable[ImageSource] | torch.Tensor | Passes

_BRAKE = 0.25


@dataclass(frozen=True)
class Step:
    """A batch's predictions, taken before the last update on it."""

    logits: torch.Tensor
    members: tuple[torch.Tensor, ...]
    """Each model's own logits, the large one's first."""
    alarm: Alarm | None = None


class Tent:
    """Adapts private copies of a model's normalisation layers; the model itself never changes."""

    _last_good: dict[str, torch.Tensor]
    _trend: Trend
    _brake: float

    def __init__(self, model: Model, *, state: AdaptationState | None = None, **settings: Any) -> None:
        """`settings` are the fields of `TentSettings`. With a `state`, they default to those it was made with."""
        self.model = model
        self.settings = replace(state.settings if state else TentSettings(), **settings)
        self.alarms: Counter[str] = Counter()
        self._members = members(model)
        self._learner = Learner(self._members, self.settings)
        self._initial = self._learner.snapshot()
        self.reset()
        if state is not None:
            self._restore(state)

    def reset(self) -> None:
        self._learner.restore(self._initial)
        self._forget(brake=1.0)

    @property
    def state(self) -> AdaptationState:
        tensors = self._learner.snapshot() | {f"good:{name}": value for name, value in self._last_good.items()}
        tensors["guard"] = torch.tensor([self._trend.drift, self._brake], dtype=torch.float64)
        tensors |= {"shares": self._trend.shares, "largest_batch": torch.tensor(self._trend.largest_batch)}
        stamps = tuple(ModelStamp.of(member) for member in self._members)
        return AdaptationState(stamps, self.settings, {name: value.cpu() for name, value in tensors.items()})

    def step(self, images: Images) -> Step:
        """Predict a batch and learn from it. A tensor is `[B, 3, H, W]`, cropped already and in 0..1."""
        passes = self._passes(images)
        if self.settings.episodic:
            self.reset()
        if alarm := self._check_batch(passes):
            if self.settings.guard:
                return self._raise(alarm, "The source statistics are used instead.", self._source(passes))
            warn(f"{alarm.message} Accuracy may fall far below the unadapted model's.")
        if self.settings.steps == 0:
            return self._control(passes)
        with torch.inference_mode(False), torch.enable_grad():
            for turn in range(self.settings.steps):
                step = self._learn(passes, turn)
                if step.alarm:
                    break
        return step

    @torch.no_grad()
    def predict(self, images: Images) -> Step:
        """Predict without learning, on the statistics of the stream so far. One image is enough."""
        passes = self._passes(images)

        def logits(at: int) -> torch.Tensor:
            member, network = self._members[at], self._learner.networks.get(at)
            if network is None:
                return passes.plain(member)
            return passes.run(
                member, (id(self), "predict", self._learner.batches), lambda: network(passes.pixels(member))
            )

        return self._combine(map(logits, range(len(self._members))))

    def _learn(self, passes: Passes, turn: int) -> Step:
        before = self._learner.snapshot()
        step = self._combine(self._adapted_logits(passes, at, turn) for at in range(len(self._members)))
        if alarm := self._check_step(step, passes):
            # The last good state gets one chance. If it fails too, the damage is older, and the source is next.
            self._learner.restore(self._last_good)
            self._forget(self._brake * _BRAKE)
            return self._raise(alarm, "Back to the last good state, at a quarter of the rate.", self._control(passes))
        if self._trend.is_calm:
            self._last_good = before
        loss = self._loss(step)
        brake = self._brake * (guard.rate_share(len(step.logits)) if self.settings.guard else 1)
        passes.run(self._members[0], (id(self), "update", turn), lambda: self._learner.update(loss, brake), 0)
        return Step(step.logits.detach(), tuple(logits.detach() for logits in step.members))

    def _adapted_logits(self, passes: Passes, at: int, turn: int) -> torch.Tensor:
        member = self._members[at]
        if at not in self._learner.networks:
            return self._unlearned_logits(passes, at)
        return passes.run(member, (id(self), at, turn), lambda: self._learner.forward(at, passes.pixels(member)))

    def _loss(self, step: Step) -> torch.Tensor | None:
        own = self.settings.own_entropies
        signals = {at: step.members[at] for at in self._learner.networks} if own else {0: step.logits}
        losses = [
            reliable_entropy(logits, self._learner.recent[at]) if self.settings.eta else entropy(logits).mean()
            for at, logits in signals.items()
        ]
        kept = [loss for loss in losses if loss is not None]
        return torch.stack(kept).sum() if kept else None

    def _check_batch(self, passes: Passes) -> Alarm | None:
        exposed = [member for at, member in enumerate(self._members) if member.has_batch_norm and self._on_batch(at)]
        if not exposed:
            return None
        if (alarm := guard.check_size(len(passes.batch))) or not self.settings.guard:
            return alarm
        return guard.check_variety(passes.plain(exposed[0]), passes.with_batch_statistics(exposed[0]))

    def _check_step(self, step: Step, passes: Passes) -> Alarm | None:
        # Even without the guard, a NaN never reaches the user.
        if not step.logits.isfinite().all():
            return Alarm("non-finite", "The loss is no longer finite.")
        if not self.settings.guard:
            return None
        self._trend = self._trend.after(step.logits.detach(), self._control(passes).logits)
        return self._trend.alarm(all(self._members[at].has_batch_norm for at in self._learner.networks))

    def _forget(self, brake: float) -> None:
        self._last_good, self._trend, self._brake = self._initial, Trend.start(len(self.model.labels)), brake

    def _raise(self, alarm: Alarm, action: str, fallback: Step) -> Step:
        alarm = replace(alarm, message=f"{alarm.message} {action}")
        if not self.alarms[alarm.kind]:
            warn(f"TENT's guard: {alarm.message}")
        self.alarms[alarm.kind] += 1
        return replace(fallback, alarm=alarm)

    def _on_batch(self, at: int) -> bool:
        return at in self._learner.networks or self.settings.frozen_statistics == "batch"

    def _unlearned_logits(self, passes: Passes, at: int) -> torch.Tensor:
        member = self._members[at]
        return passes.with_batch_statistics(member) if self._on_batch(at) else passes.plain(member)

    def _control(self, passes: Passes) -> Step:
        return self._combine(self._unlearned_logits(passes, at) for at in range(len(self._members)))

    def _source(self, passes: Passes) -> Step:
        return self._combine(passes.plain(member) for member in self._members)

    def _combine(self, logits: Iterable[torch.Tensor]) -> Step:
        own = tuple(logits)
        return Step(duo_logits(own[0], own[1], self.model.temperatures) if isinstance(self.model, Duo) else own[0], own)

    def _passes(self, images: Images) -> Passes:
        if isinstance(images, Passes):
            return images
        framings = [member.framing for member in self._members]
        if isinstance(images, torch.Tensor):
            return Passes(Batch.fit(images, framings))
        return Passes(Batch.cut(map(load_image, [images] if isinstance(images, ONE_IMAGE) else images), framings))

    def _restore(self, state: AdaptationState) -> None:
        if len(state.models) != len(self._members) or not all(map(ModelStamp.matches, state.models, self._members)):
            made_for = " + ".join(model.name for model in state.models)
            raise StablettaError(
                f"This adaptation state was made for the weights of {made_for}, not {self.model.name}."
            )
        count = len(self._members)
        if (
            state.settings.adapts(count) != self.settings.adapts(count)
            or state.settings.optimizer != self.settings.optimizer
        ):
            raise StablettaError(
                f"This state continues only with {state.settings.optimizer} and the same adapting models."
            )
        tensors = dict(state.tensors)
        drift, self._brake = tensors.pop("guard").tolist()
        self._trend = Trend(drift, tensors.pop("shares", self._trend.shares), int(tensors.pop("largest_batch", 0)))
        self._last_good = {name.removeprefix("good:"): tensors.pop(name) for name in state.tensors if "good:" in name}
        self._learner.restore(tensors)

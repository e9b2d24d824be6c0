"""Gradient steps on one stream, under the guard. A method brings its way to learn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from stabletta.methods.adaptation.guard import Guard
from stabletta.methods.adaptation.learner import Learner
from stabletta.methods.adaptation.signal import Signal
from stabletta.methods.adaptation.statistics import normalised_by_batch, unlearned, unlearned_member
from stabletta.methods.base import Adapted, Step
from stabletta.models.model import Model
from stabletta.models.network import twin
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

if TYPE_CHECKING:
    from stabletta.methods.adaptation.learning import Learning


class Session:
    def __init__(self, model: Model, method: "Learning", guarded: bool = False) -> None:
        self._model, self._method = model, method
        self._on_batch = method.on_batch(len(model.members))
        adapting = (at for at, adapts in enumerate(method.adapts(len(model.members))) if adapts)
        rates = {at: method.member_rate(at, model.members[at].has_batch_norm) for at in adapting}
        memory = method.first_memory(len(model.labels))
        self._learner = Learner(model.members, rates, method.optimizer, memory, method.freezes_top)
        self._initial = self._learner.snapshot()
        self.guard = Guard(model, self._on_batch, self._initial, guarded)

    def reset(self) -> None:
        self._learner.restore(self._initial)
        self.guard.reset()

    def snapshot(self) -> dict[str, torch.Tensor]:
        return self._learner.snapshot() | self.guard.snapshot()

    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None:
        self._learner.restore(self.guard.restore(snapshot))

    def step(self, passes: Passes) -> Step:
        if self._method.episodic:
            self.reset()
        if alarm := self.guard.check_batch(passes):
            return replace(unlearned(self._model, passes), alarm=alarm)
        step = self._learn(passes) if self._method.steps else unlearned(self._model, passes, self._on_batch)
        return replace(step, correction=self._method.answer, alarm=step.alarm or self.guard.check_harm(passes, step))

    @torch.no_grad()
    def predict(self, passes: Passes) -> Step:
        """On the statistics of the stream so far, so one image is enough."""

        def member(at: int) -> Adapted:
            source, network = self._model.members[at], self._learner.networks.get(at)
            if network is None:
                return unlearned_member(source, passes, on_batch=False)
            key = self, "predict", self._learner.batches
            joined = passes.run(source, key, lambda: network.with_features(passes.pixels(source)))
            return Adapted(Outputs.of(joined, len(source.labels)), lambda: source.running(twin(network)))

        return Step.of(self._model, map(member, range(len(self._model.members))))

    def _learn(self, passes: Passes) -> Step:
        with torch.inference_mode(False), torch.enable_grad():
            for turn in range(self._method.steps):
                if (step := self._turn(passes, turn)).alarm:
                    break
        return step

    def _turn(self, passes: Passes, turn: int) -> Step:
        learner, before = self._learner, self._learner.snapshot()

        def member(at: int) -> Adapted:
            source = self._model.members[at]
            if at not in learner.networks:
                return unlearned_member(source, passes, self._on_batch[at])
            outputs = passes.run(source, (self, at, turn), lambda: learner.forward(at, passes.pixels(source)))
            return Adapted(outputs, lambda: normalised_by_batch(source, learner.network_at(at, before), passes))

        step = Step.of(self._model, map(member, range(len(self._model.members))))
        batch_norm = all(self._model.members[at].has_batch_norm for at in learner.networks)
        if alarm := self.guard.check_step(step.logits.detach(), passes, before, batch_norm):
            learner.restore(self.guard.retreat())
            return replace(unlearned(self._model, passes, self._on_batch), alarm=alarm)
        for signal in self._signals(step, passes):
            self._method.learn(signal)
        learner.count_batch()
        return Step.of(self._model, (replace(one, outputs=one.outputs.map(torch.Tensor.detach)) for one in step.own))

    def _signals(self, step: Step, passes: Passes) -> Sequence[Signal]:
        own: dict[int | None, torch.Tensor] = {at: step.members[at] for at in self._learner.networks}
        brake = self.guard.brake(len(step.logits))
        return [
            Signal(logits, member, self._model, self._on_batch, self._learner, passes, brake)
            for member, logits in (own if self._method.own_entropies else {None: step.logits}).items()
        ]

"""A session takes the gradient steps of TENT, SAR, DeYO or ROID on one stream, under the guard."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

import torch

from stabletta.methods.adaptation import snapshots
from stabletta.methods.adaptation.guard import Guard
from stabletta.methods.adaptation.learner import Learner
from stabletta.methods.adaptation.statistics import ROLES, normalised_by_batch, predicted, unlearned
from stabletta.methods.base import Adapted, Step
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

Change = Callable[[torch.Tensor, Sequence[int]], torch.Tensor]
"""A change makes other pixels from some pixels and their images' identities."""
Result = TypeVar("Result")


class Rule(Protocol):
    """A session needs this much of a method. `Learning` explains each member."""

    @property
    def steps(self) -> int: ...
    @property
    def episodic(self) -> bool: ...
    @property
    def own_entropies(self) -> bool: ...
    def on_batch(self, members: int) -> tuple[bool, ...]: ...
    def member_rate(self, position: int, has_batch_norm: bool) -> float: ...
    def first_memory(self, classes: int) -> torch.Tensor: ...
    def learn(self, signal: "Signal") -> None: ...
    def answer(self, logits: torch.Tensor) -> torch.Tensor: ...


class Session:
    """This adapter has a learner for each member that adapts, by the member's position in the model."""

    @torch.inference_mode(False)
    def __init__(self, model: Model, rule: Rule, learners: Mapping[int, Learner], guarded: bool) -> None:
        self.model, self.rule, self.learners = model, rule, learners
        self.on_batch = rule.on_batch(len(model.members))
        self.memory = torch.stack([rule.first_memory(len(model.labels))] * len(ROLES)).to(model.device)
        self._initial = self._learned()
        self.guard = Guard(model, self.on_batch, self._initial, guarded)

    def step(self, passes: Passes) -> Step:
        if self.rule.episodic:
            self.reset()
        alarm = self.guard.check_batch(passes)
        if alarm:
            return replace(unlearned(self.model, passes), alarm=alarm)
        step = self._learn(passes) if self.rule.steps else unlearned(self.model, passes, self.on_batch)
        return replace(step, correction=self.rule.answer, alarm=step.alarm or self.guard.check_harm(passes, step))

    @torch.no_grad()
    def predict(self, passes: Passes) -> Step:
        """Predict on the statistics of the stream so far, so that one image is enough."""
        own = {at: predicted(learner, learner.copy_of_norms(), passes) for at, learner in self.learners.items()}
        return unlearned(self.model, passes, except_for=own)

    def reset(self) -> None:
        self._go_back(self._initial)
        self.guard.reset()

    def snapshot(self) -> dict[str, torch.Tensor]:
        return snapshots.flatten({"learned": self._learned(), "guard": self.guard.snapshot()})

    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None:
        blank = Guard(self.model, self.on_batch, self._initial, enabled=False).snapshot()
        learners = {ROLES[at]: learner for at, learner in self.learners.items()}
        migrate = partial(snapshots.migrate_session, learners=learners, blank_guard=blank)
        stored = snapshots.read(snapshot, {"learned": self._initial, "guard": blank}, migrate)
        self._go_back(stored["learned"])
        self.guard.restore(stored["guard"])

    def _learned(self) -> snapshots.Tree:
        learned = {ROLES[at]: learner.snapshot() for at, learner in self.learners.items()}
        return {"memory": self.memory.clone(), **learned}

    def _go_back(self, learned: snapshots.Tree) -> None:
        self.memory.copy_(learned["memory"])
        for at, learner in self.learners.items():
            learner.restore(learned[ROLES[at]])

    def _learn(self, passes: Passes) -> Step:
        with torch.inference_mode(False), torch.enable_grad():
            for _ in range(self.rule.steps):
                step = self._turn(passes)
                if step.alarm:
                    break
        return step

    def _turn(self, passes: Passes) -> Step:
        before = self._learned()
        own = {at: _on_batch(learner, passes) for at, learner in self.learners.items()}
        step = unlearned(self.model, passes, self.on_batch, except_for=own)
        batch_norm = all(learner.classifier.has_batch_norm for learner in self.learners.values())
        alarm = self.guard.check_step(step.logits.detach(), passes, before, batch_norm)
        if alarm:
            self._go_back(self.guard.retreat())
            return replace(unlearned(self.model, passes, self.on_batch), alarm=alarm)
        for member in self.learners if self.rule.own_entropies else [None]:
            self.rule.learn(Signal(step.logits if member is None else step.members[member], member, self, passes))
        return Step.of(self.model, (replace(one, outputs=one.outputs.map(torch.Tensor.detach)) for one in step.own))


def _on_batch(learner: Learner, passes: Passes) -> Adapted:
    source, before = learner.classifier, learner.copy_of_norms()
    outputs = passes.run(source, object(), lambda: learner.on_batch(passes.pixels(source)))
    return Adapted(outputs, lambda: normalised_by_batch(source, learner.frozen(before), passes))


@dataclass(frozen=True)
class Signal:
    """A method learns from these logits of one batch, by the moves that this class offers."""

    logits: torch.Tensor
    member: int | None
    """The logits are those of the member at this position or, with None, of the whole model."""
    session: Session
    passes: Passes

    @property
    def memory(self) -> torch.Tensor:
        """The method keeps its own values here from batch to batch, and changes them in place."""
        return self.session.memory[self.member or 0]

    def again(self, rows: torch.Tensor | None = None, change: Change | None = None) -> torch.Tensor:
        """Return the logits of another pass, at the present parameters, on the images where `rows` is true."""
        model, count = self.session.model, len(self.passes.batch)
        chosen = list(range(count)) if rows is None else rows.nonzero()[:, 0].tolist()

        def outputs(at: int) -> Outputs:
            source = model.members[at]
            pixels = self.passes.pixels(source)[chosen]
            if change is not None:
                pixels = change(pixels, [self.passes.batch.identities[row] for row in chosen])
            if at in self._learners:
                return self._learners[at].on_batch(pixels, of_stream=False)
            on_batch = self.session.on_batch[at] and source.has_batch_norm
            return source.with_batch_statistics(pixels) if on_batch else source.outputs(pixels)

        members = range(len(model.members)) if self.member is None else [self.member]
        own = [self._counted(partial(outputs, at), len(chosen) / count) for at in members]
        return (model.combine(own, adapted=True) if self.member is None else own[0]).logits

    def gradients(self, loss: torch.Tensor) -> Sequence[torch.Tensor]:
        return self._counted(lambda: torch.autograd.grad(loss, self._parameters, materialize_grads=True))

    def descend(self, gradients: Sequence[torch.Tensor]) -> None:
        brake = self.session.guard.brake(len(self.logits))
        for (at, learner), gradient in zip(self._learners.items(), gradients, strict=True):
            rate = self.session.rule.member_rate(at, learner.classifier.has_batch_norm) * brake
            self._counted(partial(learner.descend, learner.norms.affine, gradient, rate))

    def minimise(self, loss: torch.Tensor) -> None:
        self.descend(self.gradients(loss))

    @contextmanager
    def shifted(self, shifts: Sequence[torch.Tensor]) -> Iterator[None]:
        """Move the parameters inside the block, and leave them exactly as they were after it."""
        before = [parameter.data for parameter in self._parameters]
        for parameter, shift in zip(self._parameters, shifts, strict=True):
            parameter.data = parameter.data + shift
        try:
            yield
        finally:
            for parameter, data in zip(self._parameters, before, strict=True):
                parameter.data = data

    def pull(self, share: float) -> None:
        """Move the parameters this share of the way back to the source."""
        for learner in self._learners.values():
            learner.pull(share)

    def reset(self) -> None:
        """Return to the source's parameters, and drop the optimiser's momentum."""
        for learner in self._learners.values():
            learner.pull(1.0)
            learner.forget()

    @property
    def _learners(self) -> dict[int, Learner]:
        return {at: learner for at, learner in self.session.learners.items() if self.member in (None, at)}

    @property
    def _parameters(self) -> list[torch.Tensor]:
        return [learner.norms.affine for learner in self._learners.values()]

    def _counted(self, work: Callable[[], Result], passes: float = 0) -> Result:
        return self.passes.run(self.session.model.members[self.member or 0], object(), work, passes)

"""The published methods that take gradient steps on normalisation layers have this base."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch

from stabletta.core.choices import OPTIMIZERS
from stabletta.core.errors import StablettaError
from stabletta.methods.adaptation.learner import Learner
from stabletta.methods.adaptation.session import Session, Signal
from stabletta.methods.adaptation.statistics import InModes
from stabletta.methods.base import Method, ModelMethod
from stabletta.methods.model_stage.batch_stats import BatchStats
from stabletta.methods.settings import setting
from stabletta.models.model import Model

# By optimiser and by whether the model has BatchNorm. docs/results.md says how they were chosen.
# Stored results and states that name no rate mean these, so a change needs a migration.
_DEFAULT_RATES = {("adam", True): 4e-3, ("adam", False): 1e-3, ("sgd", True): 2.5e-4, ("sgd", False): 1e-3}
_MOMENTUM = 0.9


@dataclass(frozen=True)
class Learning(InModes):
    """A subclass defines `learn`, and a `Session` calls it `steps` times on each batch."""

    needs = ("gradients", "normalisation")
    freezes_top: ClassVar[bool] = False

    optimizer: str = setting("adam", choices=OPTIMIZERS, title="optimiser")
    rate: float | None = setting(None, 0, 1e6, title="A learning rate")
    """This is the rate of the only model, or of the large one."""
    small_rate: float | None = setting(None, 0, 1e6, title="A learning rate", for_pairs=True)
    rate_scale: float = setting(1.0, 0, 1e6, title="A factor on the learning rate")
    steps: int = setting(1, 0, 100, title="Steps")
    episodic: bool = False
    """If true, each batch starts from the source."""

    def learn(self, signal: Signal) -> None:
        """Take one step on a batch."""
        raise NotImplementedError(f"{self.name} must define learn().")

    def first_memory(self, classes: int) -> torch.Tensor:
        """Return what `signal.memory` holds before the first batch."""
        return torch.zeros(classes)

    def answer(self, logits: torch.Tensor) -> torch.Tensor:
        """Return a batch's logits after a last correction."""
        return logits

    def start(self, model: Model) -> Session:
        learners = {}
        for at, member in enumerate(model.members):
            if self.adapts(len(model.members))[at]:
                learners[at] = Learner(member, self.optimizer, _MOMENTUM, freezes_top=self.freezes_top)
                if not learners[at].places:
                    raise StablettaError(f"{member.name} has no BatchNorm, LayerNorm or GroupNorm scales to adapt.")
        return Session(model, self, learners, self.is_guarded)

    def controls(self) -> Sequence[Method]:
        return [BatchStats(self.mode, self.frozen_statistics)]

    @property
    def is_guarded(self) -> bool:
        return False

    @property
    def own_entropies(self) -> bool:
        """If true, each member of a duo learns from its own logits and not from the duo's."""
        return self.mode.startswith("indep")

    def member_rate(self, position: int, has_batch_norm: bool) -> float:
        given = (self.rate, self.small_rate)[position]
        return self.rate_scale * (_DEFAULT_RATES[self.optimizer, has_batch_norm] if given is None else given)

    def alone(self, position: int) -> Self:
        """Return the same learning for one member of a duo, without the other."""
        rate = (self.rate, self.small_rate)[position]
        return replace(self, mode="joint", frozen_statistics="source", rate=rate, small_rate=None)

    def require_continues(self, earlier: ModelMethod, members: int) -> None:
        """Refuse a state whose optimiser or adapting members are not this method's."""
        assert isinstance(earlier, Learning)
        if (earlier.adapts(members), earlier.optimizer) != (self.adapts(members), self.optimizer):
            raise StablettaError(f"This state continues only with {earlier.optimizer} and the same adapting models.")

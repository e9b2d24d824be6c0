"""The base of the published methods that take gradient steps on normalisation layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch

from stabletta.core.choices import OPTIMIZERS
from stabletta.core.errors import StablettaError
from stabletta.methods.adaptation.session import Session
from stabletta.methods.adaptation.signal import Signal
from stabletta.methods.adaptation.statistics import InModes
from stabletta.methods.base import Method, ModelMethod
from stabletta.methods.model_stage.batch_stats import BatchStats
from stabletta.methods.settings import setting
from stabletta.models.model import Model

# By optimiser and by whether the model has BatchNorm. docs/results.md says how they were chosen.
# Stored results and states that name no rate mean these, so a change needs a migration.
_DEFAULT_RATES = {("adam", True): 4e-3, ("adam", False): 1e-3, ("sgd", True): 2.5e-4, ("sgd", False): 1e-3}


@dataclass(frozen=True)
class Learning(InModes):
    needs = ("gradients", "normalisation")
    freezes_top: ClassVar[bool] = False

    optimizer: str = setting("adam", choices=OPTIMIZERS, title="optimiser")
    rate: float | None = setting(None, 0, 1e6, title="A learning rate")
    """Of the only model, or the large one."""
    small_rate: float | None = setting(None, 0, 1e6, title="A learning rate", for_pairs=True)
    rate_scale: float = setting(1.0, 0, 1e6, title="A factor on the learning rate")
    steps: int = setting(1, 0, 100, title="Steps")
    """Per batch."""
    episodic: bool = False

    def learn(self, signal: Signal) -> None:
        raise NotImplementedError(f"{self.name} must define learn().")

    def first_memory(self, classes: int) -> torch.Tensor:
        """What `signal.memory` holds before the first batch."""
        return torch.zeros(classes)

    def answer(self, logits: torch.Tensor) -> torch.Tensor:
        """A last correction to a batch's logits."""
        return logits

    def start(self, model: Model) -> Session:
        return Session(model, self)

    def controls(self) -> Sequence[Method]:
        return [BatchStats(self.mode, self.frozen_statistics)]

    @property
    def own_entropies(self) -> bool:
        return self.mode.startswith("indep")

    def member_rate(self, position: int, has_batch_norm: bool) -> float:
        given = (self.rate, self.small_rate)[position]
        return self.rate_scale * (_DEFAULT_RATES[self.optimizer, has_batch_norm] if given is None else given)

    def alone(self, position: int) -> Self:
        """The same learning for one member of a duo, without the other."""
        rate = (self.rate, self.small_rate)[position]
        return replace(self, mode="joint", frozen_statistics="source", rate=rate, small_rate=None)

    def require_continues(self, earlier: ModelMethod, members: int) -> None:
        assert isinstance(earlier, Learning)
        if (earlier.adapts(members), earlier.optimizer) != (self.adapts(members), self.optimizer):
            raise StablettaError(f"This state continues only with {earlier.optimizer} and the same adapting models.")

"""This control normalises each batch by its own statistics, and learns nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from stabletta.methods.adaptation.guard import Guard
from stabletta.methods.adaptation.statistics import ADAPTS, InModes, unlearned
from stabletta.methods.base import Step
from stabletta.methods.table import register
from stabletta.models.model import Model
from stabletta.models.passes import Passes


@register
@dataclass(frozen=True)
class BatchStats(InModes):
    name = "batch-stats"
    summary = "BatchNorm on each batch's own statistics. It rescues some models in fog, and wrecks others"
    needs = ("layers", "normalisation")
    learns = False

    def __post_init__(self) -> None:
        super().__post_init__()
        # Modes that differ only in their loss are the same here.
        on_batch = self.on_batch(2)
        object.__setattr__(self, "mode", next(mode for mode, adapts in ADAPTS.items() if adapts == on_batch))
        object.__setattr__(self, "frozen_statistics", "source")

    def start(self, model: Model) -> "Unchanging":
        return Unchanging(model, self.on_batch(len(model.members)))


class Unchanging:
    """This adapter learns nothing. Each member answers on its own statistics or, if `on_batch`, on the batch's."""

    def __init__(self, model: Model, on_batch: tuple[bool, ...]) -> None:
        self._model, self._on_batch, self._guard = model, on_batch, Guard(model, on_batch, {}, enabled=False)

    def step(self, passes: Passes) -> Step:
        self._guard.check_batch(passes)
        step = unlearned(self._model, passes, self._on_batch)
        return replace(step, alarm=self._guard.check_harm(passes, step))

    def predict(self, passes: Passes) -> Step:
        return self.step(passes)

    def snapshot(self) -> dict[str, torch.Tensor]:
        return {}

    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None:
        """Its answers depend on no earlier batch."""

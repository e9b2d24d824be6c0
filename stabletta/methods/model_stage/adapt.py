from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from stabletta.methods.adaptation.deciding import Decider
from stabletta.methods.adaptation.snapshots import flatten, unflatten
from stabletta.methods.adaptation.statistics import ROLES, unlearned_member
from stabletta.methods.base import Decision, ModelMethod, Step
from stabletta.methods.table import register
from stabletta.models.classifier import Classifier
from stabletta.models.model import Model
from stabletta.models.passes import Passes


@register
@dataclass(frozen=True)
class Adapt(ModelMethod):
    name = "adapt"
    summary = (
        "Adapts to shifted images when label-free signs say that it helps, and otherwise answers as the plain model"
    )
    needs = ("gradients", "normalisation")

    def start(self, model: Model) -> "_Adapting":
        return _Adapting(model)


class _Adapting:
    """Each model of a duo decides for itself, since a shift can hurt one and spare the other."""

    def __init__(self, model: Model) -> None:
        able = (at for at, one in enumerate(model.members) if set(Adapt.needs) <= one.abilities)
        self._model, self._deciders = model, {at: Decider(model.members[at]) for at in able}

    def step(self, passes: Passes) -> Step:
        made = {at: decider.step(passes) for at, decider in self._deciders.items()}
        own = (made[at][0] if at in made else unlearned_member(one, passes, False) for at, one in self._members)
        return replace(Step.of(self._model, own), decision=self._joined({at: pair[1] for at, pair in made.items()}))

    def predict(self, passes: Passes) -> Step:
        made = {at: decider.predict(passes) for at, decider in self._deciders.items()}
        return Step.of(self._model, (made.get(at) or unlearned_member(one, passes, False) for at, one in self._members))

    def snapshot(self) -> dict[str, torch.Tensor]:
        return {
            key: value for at, one in self._deciders.items() for key, value in flatten(one.memory, ROLES[at]).items()
        }

    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None:
        for at, decider in self._deciders.items():
            decider.memory = unflatten(decider.blank, ROLES[at], snapshot)

    @property
    def _members(self) -> "enumerate[Classifier]":
        return enumerate(self._model.members)

    def _joined(self, decisions: Mapping[int, Decision]) -> Decision:
        if len(self._model.members) == 1:
            return decisions[0]
        kind = min((one.kind for one in decisions.values()), key=["reset", "adapted", "source"].index)
        return Decision(kind, " ".join(f"{ROLES[at].title()} model: {one.message}" for at, one in decisions.items()))

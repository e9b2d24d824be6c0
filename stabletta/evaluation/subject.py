"""The model, or pair, under evaluation, and how a run reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from stabletta.data.conditions import Condition
from stabletta.data.dataset import Dataset, Indices
from stabletta.duo.pair import Duo, Model, load_duo, members
from stabletta.errors import StablettaError
from stabletta.evaluation.plan import Plan, Run
from stabletta.framing import Batch, Framing
from stabletta.models.classifier import Classifier
from stabletta.models.labels import Labels
from stabletta.models.loading import load
from stabletta.passes import Passes


@dataclass(frozen=True)
class Subject:
    model: Model
    labels: Labels
    """All the model's classes, masked or not."""
    classes: Sequence[int]
    """The class that each of its outputs stands for."""

    @classmethod
    def load(cls, name: str | Classifier, plan: Plan, dataset: Dataset, machine: Mapping[str, Any]) -> "Subject":
        options = {**plan.loading, **machine}
        model: Model = load(name, **options) if isinstance(name, str) else name
        if plan.small is not None:
            model = load_duo(members(model)[0], plan.small, plan.temperatures, **options)
        labels, present = model.labels, sorted(set(dataset.targets(model.labels).tolist()))
        if not plan.mask_classes:
            return cls(model, labels, range(len(labels)))
        if len(present) < 2:
            raise StablettaError("--mask-classes needs data with at least two classes.")
        if isinstance(model, Duo):
            masked = replace(model, large=model.large.restricted(present), small=model.small.restricted(present))
            return cls(masked, labels, present)
        return cls(model.restricted(present), labels, present)

    @property
    def device(self) -> torch.device:
        return members(self.model)[0].device

    @property
    def stamp(self) -> dict[str, Any]:
        """What must stay the same for a run to resume."""
        stamp: dict[str, Any] = {"weights": [member.fingerprint for member in members(self.model)]}
        stamp["preprocessing"] = [
            repr((member.framing, member.network.mean.flatten().tolist(), member.network.std.flatten().tolist()))
            for member in members(self.model)
        ]
        if isinstance(self.model, Duo):
            stamp["temperatures"] = {name: asdict(fit) for name, fit in self.model.calibration.fits.items()}
        return stamp

    def targets(self, dataset: Dataset) -> Indices:
        """The output that is right for each image."""
        output = {index: place for place, index in enumerate(self.classes)}
        targets = dataset.targets(self.labels)
        if stray := set(targets.tolist()) - output.keys():
            raise StablettaError(
                f"--mask-classes needs the same classes throughout, but {self.labels[min(stray)]} is new."
            )
        targets[:] = [output[index] for index in targets.tolist()]
        return targets

    def model_for(self, run: Run, corruption: str) -> Model:
        if run.on == "duo" and isinstance(self.model, Duo):
            return replace(self.model, fit=run.fit or self.model.fit, corruption=corruption)
        return members(self.model)[run.on == "small"]

    def framings(self, runs: Sequence[Run]) -> list[Framing]:
        wanted = (framing for run in runs for framing in run.method.framings(self.model_for(run, "clean")))
        return list(dict.fromkeys(wanted))

    def warm_up(self, runs: Sequence[Run], batch_size: int, conditions: Sequence[Condition]) -> None:
        """Compile before the clock starts, and meet what this model cannot do before anything is written."""
        count = batch_size if self.device.type == "cuda" else 1
        passes = Passes(Batch.fit(torch.rand(count, 3, 32, 32, generator=torch.Generator()), self.framings(runs)))
        for run in runs:
            method = run.method if self.device.type == "cuda" or not run.method.n else replace(run.method, n=1)
            for corruption in {condition.corruption for condition in conditions}:
                method(self.model_for(run, corruption), passes)

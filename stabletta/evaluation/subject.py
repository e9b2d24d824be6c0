"""The model under evaluation, and how a run reads it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from stabletta.core.errors import Message, StablettaError
from stabletta.core.labels import Labels
from stabletta.data.dataset import Dataset, Indices
from stabletta.evaluation.plan import Plan, Run
from stabletta.evaluation.summary import Masked
from stabletta.imaging.conditions import Condition
from stabletta.imaging.framing import Batch, Framing
from stabletta.inference.pipeline import Pipeline, run_batch, unadapted
from stabletta.inference.preprocessing.finding import Finding
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.preprocessing.settling import Settled, settle
from stabletta.methods.random_views import RandomViews
from stabletta.models.duo import load_model
from stabletta.models.model import Model


@dataclass(frozen=True)
class EvaluatedModel:
    """The model of an evaluation, perhaps masked to the classes that the data holds."""

    model: Model
    labels: Labels
    """All the model's classes, masked or not."""
    classes: Sequence[int]
    """The class that each of its outputs stands for."""
    settled: Settled[Model]
    """What was found of its preprocessing."""

    @classmethod
    def load(
        cls, model: str | Model, plan: Plan, dataset: Dataset, machine: Mapping[str, Any], begun: Mapping[str, Any]
    ) -> "EvaluatedModel":
        """`begun` is its `stamp` in a result folder that is resumed, which keeps its first preprocessing."""
        if isinstance(model, str):
            options = {**plan.loading, **machine, "default_labels": dataset.class_names}
            model = load_model(model, plan.small, plan.temperatures, **options)
        labels, present = model.labels, sorted(set(dataset.targets(model.labels).tolist()))
        if begun:
            found = begun.get("found", [None] * len(model.members))
            settled = Settled.of(model, [one and Finding.read(one) for one in found])
        else:
            settled = settle(model, lambda own: Pictures() if dataset.cropped else Pictures.of_dataset(dataset, own))
        model = settled.model
        if not plan.mask_classes:
            return cls(model, labels, range(len(labels)), settled)
        if len(present) < 2:
            raise StablettaError(
                Message("The data has only one class.", "one class", " --mask-classes needs at least two classes.")
            )
        return cls(model.restricted(present), labels, present, settled)

    @property
    def stamp(self) -> dict[str, Any]:
        found = [one and one.stored for one in self.settled.findings]
        return self.model.stamp | ({"found": found} if any(found) else {})

    @property
    def masked(self) -> Masked | None:
        """How many classes it may answer with, unless it is all of them."""
        return (
            {"kept": len(self.classes), "classes": len(self.labels)} if len(self.classes) < len(self.labels) else None
        )

    def targets(self, dataset: Dataset) -> Indices:
        """Return the output that is right for each image."""
        output = {index: place for place, index in enumerate(self.classes)}
        targets = dataset.targets(self.labels)
        stray = set(targets.tolist()) - output.keys()
        if stray:
            raise StablettaError(
                f"--mask-classes needs the same classes throughout, but {self.labels[min(stray)]} is new."
            )
        targets[:] = [output[index] for index in targets.tolist()]
        return targets

    def model_for(self, run: Run, corruption: str) -> Model:
        return self.model.fitted(run.fit, corruption) if run.on_pair else self.model.members[run.on == "small"]

    def framings(self, runs: Sequence[Run]) -> list[Framing]:
        return list(dict.fromkeys(one for run in runs for one in run.chain.framings(self.model_for(run, "clean"))))

    def warm_up(self, runs: Sequence[Run], batch_sizes: Sequence[int], conditions: Collection[Condition]) -> None:
        """Compile before the clock starts, and meet what this model cannot do before anything is written."""
        on_gpu, pipelines = self.model.device.type == "cuda", []
        for run in runs:
            models = [self.model_for(run, corruption) for corruption in {one.corruption for one in conditions}]
            brief = run.chain.changing(lambda one: isinstance(one, RandomViews), n=1)
            pipeline = Pipeline(models[0], run.chain if on_gpu else brief)
            # A model stage runs on PyTorch, and would only warn of this batch.
            pipelines += [Pipeline(pipeline.model, unadapted(pipeline.model)) if pipeline.adapter else pipeline]
            for model in models:
                model.details  # noqa: B018  An oracle may lack this corruption.
        for size in batch_sizes if on_gpu else [1]:
            run_batch(
                pipelines, Batch.fit(torch.rand(size, 3, 32, 32, generator=torch.Generator()), self.framings(runs))
            )

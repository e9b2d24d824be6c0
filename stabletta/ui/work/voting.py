"""One photo's answers and its views' logits, computed a few at a time and never twice."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from stabletta.core.paths import REFERENCE_PARTNER
from stabletta.imaging.framing import Batch, least_side
from stabletta.imaging.images import load_image
from stabletta.imaging.thumbnails import data_uri
from stabletta.inference.job import photo_row
from stabletta.inference.pipeline import PLAIN, Pipeline, run_batch
from stabletta.inference.predictor import predict
from stabletta.inference.recipe import Recipe
from stabletta.methods.base import ViewMethod
from stabletta.methods.chain import Chain
from stabletta.methods.experts import Experts, Views
from stabletta.methods.view_stage.auto import Auto
from stabletta.models.classifier import Classifier
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes
from stabletta.ui.host import Subject
from stabletta.ui.work.computation import SHORT, Turn, Updates
from stabletta.ui.work.running import model_work
from stabletta.ui.work.scene import Scene, open_upload

MOST_VIEWS = 64
_VIEWS_AT_ONCE = 8
_VIEW_SIDE = 128


@dataclass(frozen=True)
class Question:
    scene: Scene
    subject: Subject
    partner: Path | None = None


@dataclass(frozen=True)
class ViewLogits:
    """The results that the Classify tab draws from."""

    names: tuple[str, ...]
    engine: str
    seen: str
    """The model's input, as a data URI."""
    plain: torch.Tensor
    auto: torch.Tensor
    auto_chain: Chain
    """The methods that `auto` stands for with this model."""
    auto_passes: float
    partner: str
    partner_logits: torch.Tensor
    experts: torch.Tensor
    """The `[N, C]` logits of the views that have been computed so far."""
    thumbnails: tuple[str, ...] = ()

    @property
    def amount(self) -> int:
        return len(self.experts)


@dataclass(frozen=True)
class _EachView(ViewMethod):
    """A method that runs some of StableTTA's views and takes no vote, since the tab votes anew as a slider moves."""

    name = "views"
    start: int = 0
    stop: int = 1

    def outputs(self, classifier: Classifier, passes: Passes) -> Outputs:
        pixels = Experts(classifier, passes, Views()).render(range(self.start, self.stop))[:]
        each = classifier.outputs(pixels)
        return each[:1].with_extras(logits=each.logits[None], pixels=pixels[None])


@model_work(SHORT, "Classifying…")
def gather(classifier: Classifier, question: Question, turn: Turn) -> Updates[ViewLogits]:
    known, amount = turn.known, turn.amount
    plain, auto = Pipeline(classifier, PLAIN), Pipeline(classifier, Chain((Auto(),)))
    batch = question.scene.batch(auto.framings)
    partner = open_upload(question.partner or REFERENCE_PARTNER)
    if known is None:
        alone, better = run_batch([plain, auto], batch)
        filler = Batch.cut([partner], plain.framings)
        known = ViewLogits(
            names=classifier.labels.names,
            engine=alone.cost.engine,
            seen=data_uri(batch.crops[classifier.framing][0]),
            plain=alone.outputs.logits[0].cpu(),
            auto=better.outputs.logits[0].cpu(),
            auto_chain=auto.chain,
            auto_passes=better.cost.passes,
            partner=data_uri(filler.crops[classifier.framing][0], _VIEW_SIDE),
            partner_logits=run_batch([plain], filler)[0].outputs.logits[0].cpu(),
            experts=torch.empty(0, len(classifier.labels)),
        )
        yield known
    for start in turn.steps(range(known.amount, amount, _VIEWS_AT_ONCE)):
        views = Pipeline(classifier, Chain((_EachView(start, min(start + _VIEWS_AT_ONCE, amount)),)))
        made = run_batch([views], batch, partner)[0].outputs.extras
        thumbnails = (*known.thumbnails, *(data_uri(view, _VIEW_SIDE) for view in made["pixels"][0]))
        known = replace(known, experts=torch.cat([known.experts, made["logits"][0].cpu()]), thumbnails=thumbnails)
        yield known


@dataclass(frozen=True)
class Call:
    """The arguments of one request to `/classify`."""

    photo: Path | bytes
    name: str
    subject: Subject
    method: str | None
    settings: dict[str, Any]
    recipe: Recipe | None = None


@model_work(SHORT, "Classifying…")
def classify(model: Model, call: Call, _: Turn) -> Updates[dict[str, Any]]:
    picture = load_image(call.photo, name=call.name, least_side=least_side(model.framings()))
    prediction = predict(picture, model, call.method, recipe=call.recipe, **call.settings)
    yield photo_row(call.name, 0, prediction)

"""Model-stage methods on a short stream, reported batch by batch beside the unadapted model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from stabletta.core.errors import StablettaError
from stabletta.imaging.framing import Batch
from stabletta.imaging.thumbnails import data_uri
from stabletta.inference import pipeline
from stabletta.inference.pipeline import Pipeline, Result, framings_of, run_batch
from stabletta.methods.adaptation.evidence import entropy
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.methods.base import Alarm, Decision, Method
from stabletta.methods.chain import Chain
from stabletta.models.model import Model
from stabletta.ui.answers import Ranking
from stabletta.ui.host import Host, Subject
from stabletta.ui.work.running import Updates, model_work
from stabletta.ui.work.scene import Scene
from stabletta.ui.work.streams import Drawn, EndlessStream, StreamSource

UNADAPTED = "unadapted"


@dataclass(frozen=True)
class Setup:
    """The model, the methods and the stream of one run."""

    subject: Subject
    methods: tuple[tuple[str, Method], ...]
    """Each comes with the title under which it is shown. The photo is put to the first."""
    source: StreamSource


@dataclass(frozen=True)
class Reading:
    """One method on one batch."""

    entropy: float
    variety: float
    """Distinct predicted classes per image."""
    correct: list[bool] | None
    alarm: Alarm | None = None
    decision: Decision | None = None

    @classmethod
    def of(cls, result: Result, targets: torch.Tensor | None) -> "Reading":
        logits, step = result.outputs.logits, result.step
        predicted = logits.argmax(-1).cpu()
        correct = None if targets is None else (predicted == targets).tolist()
        signs = (step.alarm, step.decision) if step else (None, None)
        return cls(float(entropy(logits).mean()), len(predicted.unique()) / len(predicted), correct, *signs)


@dataclass(frozen=True)
class Update:
    """What one batch has added to a run."""

    images: list[int]
    readings: Mapping[str, Reading]
    photo: Path | None
    answer: Ranking | None
    """The answer for `photo`, from the model as this batch has left it."""
    skipped: tuple[str, ...]


@dataclass(frozen=True)
class Adaptation:
    """A run so far."""

    updates: tuple[Update, ...] = ()
    states: tuple[AdaptationState | None, ...] = ()
    """What each method has learned, after the last update."""

    @property
    def amount(self) -> int:
        return len(self.updates)


@model_work(60, "Preparing the first batch…")
def adapt(host: Host, setup: Setup, amount: int, known: Adaptation | None, photo: Path | None) -> Updates[Adaptation]:
    model, known = host.model(setup.subject), known or Adaptation()
    states = known.states or [None] * len(setup.methods)
    methods = [Pipeline(model, Chain((one,)), state) for (_, one), state in zip(setup.methods, states, strict=True)]
    unadapted = _unadapted(model)
    titles, pipelines = [UNADAPTED, *dict(setup.methods)], [unadapted, *methods]
    stream = EndlessStream(setup.source, unadapted, framings_of(pipelines))
    try:
        picture = Scene(photo, setup.source.condition).batch(framings_of(pipelines)) if photo else None
    except StablettaError:  # The tab says so where the photo's answer would stand.
        picture = photo = None
    for number in range(known.amount, amount):
        drawn = stream[number]
        results = run_batch(pipelines, drawn.batch)
        readings = {title: Reading.of(one, drawn.targets) for title, one in zip(titles, results, strict=True)}
        answer = _answer(methods[0], picture, drawn) if picture else None
        update = Update(drawn.images, readings, photo, answer, tuple(stream.skipped))
        known = Adaptation((*known.updates, update), tuple(one.state for one in methods))
        yield known


@dataclass(frozen=True)
class Before:
    """A photo to put to the unadapted model."""

    subject: Subject
    scene: Scene


@model_work(20, "Classifying your photo…")
def answer_before(host: Host, asked: Before) -> Updates[tuple[str, Ranking]]:
    """Yield what the model sees, as a data URI, and what it says."""
    model = host.model(asked.subject)
    unadapted = _unadapted(model)
    batch = asked.scene.batch(unadapted.framings)
    (result,) = run_batch([unadapted], batch)
    yield data_uri(batch.crops[unadapted.framings[0]][0]), Ranking.of(result.outputs.logits[0], model.labels.names)


@dataclass(frozen=True)
class After:
    """A photo to put to the model after so many batches."""

    setup: Setup
    batches: int
    photo: Path

    @property
    def subject(self) -> Subject:
        return self.setup.subject


@model_work(30, "Classifying your photo…")
def answer_after(host: Host, asked: After, state: AdaptationState | None) -> Updates[Ranking]:
    """Yield the adapted model's answer. Without the `state` after these batches, the stream is run again."""
    model, source = host.model(asked.subject), asked.setup.source
    method = Pipeline(model, Chain((asked.setup.methods[0][1],)), state)
    stream = EndlessStream(source, _unadapted(model), method.framings)
    for number in range(asked.batches if state is None and method.chain.learns else 0):
        run_batch([method], stream[number].batch)
    picture = Scene(asked.photo, source.condition).batch(method.framings)
    yield _answer(method, picture, None if method.chain.learns else stream[asked.batches - 1])


def _unadapted(model: Model) -> Pipeline:
    return Pipeline(model, pipeline.unadapted(model))


def _answer(method: Pipeline, picture: Batch, last: Drawn | None) -> Ranking:
    """Answer for the photo. A method without memory meets it in the `last` batch, as one image has no statistics."""
    frozen = Pipeline(method.model, method.chain, method.state, learn=False)
    (result,) = run_batch(
        [frozen], picture if method.chain.learns or last is None else Batch.join([picture, last.batch])
    )
    return Ranking.of(result.outputs.logits[0], method.model.labels.names)

"""Model-stage methods on a short stream, reported batch by batch beside the unadapted model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from stabletta.core.choices import GATE
from stabletta.core.errors import StablettaError
from stabletta.imaging.framing import Batch
from stabletta.imaging.thumbnails import data_uri
from stabletta.inference import pipeline
from stabletta.inference.pipeline import Pipeline, Result, framings_of, run_batch
from stabletta.methods.adaptation.evidence import entropy
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.methods.base import Alarm, Decision, Method
from stabletta.methods.chain import Chain
from stabletta.methods.set_stage.gate import weighed
from stabletta.models.gate import Window
from stabletta.models.model import Model
from stabletta.ui.answers import Ranking
from stabletta.ui.host import Subject
from stabletta.ui.work.computation import LONG, SHORT, Turn, Updates
from stabletta.ui.work.running import model_work
from stabletta.ui.work.scene import Scene
from stabletta.ui.work.streams import Drawn, EndlessStream, StreamSource

UNADAPTED = "unadapted"


@dataclass(frozen=True)
class Setup:
    """The model, the methods and the stream of one run."""

    subject: Subject
    methods: tuple[tuple[str, Method], ...]
    """Each comes with the title under which it is shown."""
    source: StreamSource
    asks_for_gate: bool = False
    """A pair without temperatures has the gate anyway."""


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
    answers: Mapping[str, Ranking]
    """Each method's answer for `photo`, from the model as this batch has left it."""
    skipped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Adaptation:
    """A run so far."""

    updates: tuple[Update, ...] = ()
    states: Mapping[str, AdaptationState | None] = field(default_factory=dict)
    """What each method has learned, after the last update."""
    images: int = 0
    """How many different images the stream has."""
    windows: Mapping[str, Window] = field(default_factory=dict)
    """The latest logits under each title, if the gate weighs the pair."""

    @property
    def amount(self) -> int:
        return len(self.updates)


@model_work(LONG, "Preparing the next batch…")
def adapt(model: Model, setup: Setup, turn: Turn) -> Updates[Adaptation]:
    """Yield the run after each batch. The turn's hint is the photo to put to each method along the way."""
    model = model.fitted(GATE if setup.asks_for_gate else None, "clean")
    known, photo, unadapted = turn.known or Adaptation(), turn.hint, _unadapted(model)
    methods = {title: Pipeline(model, Chain((one,)), known.states.get(title)) for title, one in setup.methods}
    pipelines = {UNADAPTED: unadapted, **methods}
    framings = framings_of(pipelines.values())
    stream = EndlessStream(setup.source, unadapted, framings)
    try:
        picture = Scene(photo, setup.source.condition).batch(framings) if photo else None
    except StablettaError:  # The tab says so where the photo's answer would stand.
        picture = photo = None
    for number in turn.steps(range(known.amount, turn.amount)):
        drawn = stream[number]
        results = dict(zip(pipelines, run_batch(list(pipelines.values()), drawn.batch), strict=True))
        windows = {
            title: known.windows.get(title, Window(model.teacher)).after(result.outputs.extras["members"])
            for title, result in results.items()
            if "members" in result.outputs.extras
        }
        readings = {title: Reading.of(_gated(one, windows.get(title)), drawn.targets) for title, one in results.items()}
        answers = {title: _answer(one, picture, drawn, windows.get(title)) for title, one in methods.items() if picture}
        updates = (*known.updates, Update(drawn.images, readings, photo, answers, drawn.skipped))
        known = Adaptation(updates, {title: method.state for title, method in methods.items()}, stream.images, windows)
        yield known


@dataclass(frozen=True)
class Before:
    """A photo to put to the unadapted model."""

    subject: Subject
    scene: Scene


@model_work(SHORT, "Classifying your photo…")
def answer_before(model: Model, asked: Before, _: Turn) -> Updates[tuple[str, Ranking]]:
    """Yield what the model sees, as a data URI, and what it says."""
    unadapted = _unadapted(model)
    batch = asked.scene.batch(unadapted.framings)
    (result,) = run_batch([unadapted], batch)
    yield data_uri(batch.crops[unadapted.framings[0]][0]), Ranking.of(result.outputs.logits[0], model.labels.names)


@dataclass(frozen=True)
class After:
    """A photo to put to one of a run's methods after so many batches."""

    setup: Setup
    title: str
    batches: int
    photo: Path
    state: AdaptationState | None = field(compare=False)
    """What the method has learned by then, which follows from the rest."""
    window: Window | None = field(compare=False)

    @property
    def subject(self) -> Subject:
        return self.setup.subject


@model_work(SHORT, "Classifying your photo…")
def answer_after(model: Model, asked: After, _: Turn) -> Updates[Ranking]:
    """Yield the adapted model's answer for a photo that was chosen after the last batch."""
    source, last = asked.setup.source, None
    model = model.fitted(GATE if asked.setup.asks_for_gate else None, "clean")
    method = Pipeline(model, Chain((dict(asked.setup.methods)[asked.title],)), asked.state)
    if not method.chain.learns:
        last = EndlessStream(source, _unadapted(model), method.framings)[asked.batches - 1]
    yield _answer(method, Scene(asked.photo, source.condition).batch(method.framings), last, asked.window)


def _unadapted(model: Model) -> Pipeline:
    return Pipeline(model, pipeline.unadapted(model))


def _gated(result: Result, window: Window | None) -> Result:
    if window is None:
        return result
    return replace(result, outputs=result.outputs.with_logits(weighed(result.outputs, window.weighing)))


def _answer(method: Pipeline, picture: Batch, last: Drawn | None, window: Window | None) -> Ranking:
    """Answer for the photo. A method without memory meets it in the `last` batch, as one image has no statistics."""
    frozen = Pipeline(method.model, method.chain, method.state, learn=False)
    (result,) = run_batch(
        [frozen], picture if method.chain.learns or last is None else Batch.join([picture, last.batch])
    )
    return Ranking.of(_gated(result, window).outputs.logits[0], method.model.labels.names)

"""TENT on a short stream, reported batch by batch beside its controls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from stabletta import seeds
from stabletta.adapt.objective import entropy
from stabletta.adapt.settings import TentSettings
from stabletta.adapt.state import AdaptationState
from stabletta.adapt.tent import Tent
from stabletta.data.conditions import CLEAN, Condition, Data
from stabletta.data.loader import Loader, Request
from stabletta.duo.pair import Duo, Model
from stabletta.errors import StablettaError
from stabletta.framing import Batch
from stabletta.methods import Method
from stabletta.passes import Passes
from stabletta.paths import example_photos
from stabletta.preparation import prepare
from stabletta.sequence.clips import pan_and_zoom
from stabletta.thumbnails import data_uri
from stabletta.ui.host import Host, on_gpu
from stabletta.ui.work.scene import Scene, open_upload

BATCH = 14
MOST_UPLOADS = 280
UNADAPTED, CONTROL = "unadapted", "batch-stats"


@dataclass(frozen=True)
class Lesson:
    subject: str
    """A model's name or a pair's title."""
    settings: Mapping[str, TentSettings]
    """By the name under which each is shown."""
    source: str
    """`demo`, `uploads` or `host`."""
    uploads: Sequence[Path]
    condition: Condition
    photo: Path | None


@dataclass(frozen=True)
class Reading:
    """One line's figures on one batch."""

    entropy: float
    diversity: float
    """Distinct predicted classes per image."""
    accuracy: float | None

    @classmethod
    def of(cls, logits: torch.Tensor, targets: torch.Tensor | None) -> "Reading":
        predicted = logits.argmax(-1).cpu()
        accuracy = None if targets is None else float((predicted == targets).float().mean())
        return cls(float(entropy(logits).mean()), len(predicted.unique()) / len(predicted), accuracy)


@dataclass(frozen=True)
class Exam:
    """The visitor's photo under the stream's corruption, and its logits without and with adaptation."""

    seen: str
    """A data URI."""
    names: tuple[str, ...]
    before: torch.Tensor
    after: torch.Tensor

    @classmethod
    def of(cls, tent: Tent, photo: Passes) -> "Exam":
        before, after = _unadapted(tent.model)(tent.model, photo), tent.predict(photo).logits
        seen = data_uri(next(iter(photo.batch.crops.values()))[0])
        return cls(seen, tent.model.labels.names, before[0].cpu(), after[0].cpu())


@dataclass(frozen=True)
class Update:
    readings: Mapping[str, Reading]
    alarms: Sequence[str]
    exam: Exam | None
    """Under the first of the lesson's settings."""
    state: AdaptationState


@on_gpu(60)
def teach(host: Host, lesson: Lesson, batches: range, state: AdaptationState | None) -> Iterator[Update]:
    """`state` continues the first of the lesson's settings."""
    model = host.model(lesson.subject)
    unadapted = _unadapted(model)
    tents = {
        name: Tent(model, state=None if at else state, **asdict(one))
        for at, (name, one) in enumerate(lesson.settings.items())
    }
    first = next(iter(tents.values()))
    control = Tent(model, **asdict(first.settings.control()))
    photo = _photo(lesson, model)
    for batch, targets in _stream(host, lesson, model, batches):
        passes = Passes(batch)
        logits, alarms = {UNADAPTED: unadapted(model, passes), CONTROL: control.step(passes).logits}, []
        for name, tent in tents.items():
            step = tent.step(passes)
            logits[name] = step.logits
            alarms += [step.alarm.message] if step.alarm else []
            if len(tents) == 1 and isinstance(model, Duo):
                logits |= dict(zip(("large", "small"), step.members, strict=True))
        readings = {name: Reading.of(values, targets) for name, values in logits.items()}
        yield Update(readings, alarms, Exam.of(first, photo) if photo else None, first.state)


@on_gpu(20)
def reexamine(host: Host, lesson: Lesson, state: AdaptationState) -> Exam | None:
    model = host.model(lesson.subject)
    photo = _photo(lesson, model)
    return Exam.of(Tent(model, state=state), photo) if photo else None


def _unadapted(model: Model) -> Method:
    return Method("duo" if isinstance(model, Duo) else "plain")


def _photo(lesson: Lesson, model: Model) -> Passes | None:
    framings = _unadapted(model).framings(model)
    return Passes(Scene(lesson.photo, lesson.condition).batch(framings)) if lesson.photo else None


def _stream(host: Host, lesson: Lesson, model: Model, batches: range) -> Iterator[tuple[Batch, torch.Tensor | None]]:
    unadapted = _unadapted(model)
    framings = unadapted.framings(model)
    if lesson.source == "host" and host.stream is not None:
        dataset = Data(host.stream).dataset()
        targets, loader = dataset.targets(model.labels), Loader(dataset, framings)
        for number in batches:
            delivery = loader[Request(_draw(len(dataset), number), lesson.condition, number)]
            yield from [(delivery.batch, torch.from_numpy(targets[delivery.indices]))] if delivery.batch else []
        return
    is_demo = lesson.source == "demo"
    paths = example_photos() if is_demo else lesson.uploads
    if not 0 < len(paths) <= MOST_UPLOADS:
        raise StablettaError(f"A stream of your own needs 1 to {MOST_UPLOADS} images, not {len(paths)}.")
    answers = None
    if is_demo:
        # The examples have no labels, so the yardstick is what the model says about each clean photo.
        clean = Passes(prepare(map(open_upload, paths), framings, CLEAN))
        answers = unadapted(model, clean).argmax(-1).cpu()
    for number in batches:
        drawn = _draw(len(paths), number)
        pictures = (open_upload(paths[at]) for at in drawn)
        if is_demo:
            pictures = (next(pan_and_zoom(one, 1, seeds.address(number, at), 0.8)) for at, one in enumerate(pictures))
        yield prepare(pictures, framings, lesson.condition, number), None if answers is None else answers[drawn]


def _draw(count: int, number: int) -> list[int]:
    """Batch `number` of an endless stream that goes through all the images in a new order each round."""
    size = min(BATCH, count)
    turn, place = divmod(number, count // size)
    order: np.ndarray = seeds.generator("stream", turn).permutation(count)
    return order[place * size : (place + 1) * size].tolist()

"""A short sequence under the plain model, `coherent` and StableTTA."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from stabletta.imaging.framing import Batch
from stabletta.imaging.thumbnails import data_uri
from stabletta.inference.choice import for_clips
from stabletta.inference.pipeline import PLAIN, Pipeline, run_batch
from stabletta.inference.prediction import Prediction
from stabletta.inference.predictor import Classified, Predictor
from stabletta.methods.chain import Chain
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.view_stage.stable import Stable
from stabletta.models.classifier import Classifier
from stabletta.models.passes import Passes
from stabletta.ui.host import Host, Subject
from stabletta.ui.work.computation import LONG, Progress, Turn, Updates, computation
from stabletta.ui.work.footage import Footage, Reel, Still, read_footage
from stabletta.ui.work.running import download, on_device

BATCH = 16
_THUMBNAIL_SIDE = 112
_CLASSIFYING = "Classifying the frames…"


@dataclass(frozen=True)
class Screening:
    """Footage to put to a model, with the number of StableTTA's views."""

    footage: Footage
    subject: Subject
    n: int


@dataclass(frozen=True)
class Track:
    """One method's answers for the frames so far."""

    classes: tuple[int, ...] = ()
    confidences: tuple[float, ...] = ()
    passes: float = 0

    def with_more(self, predictions: Sequence[Prediction]) -> "Track":
        classes = (*self.classes, *(one.index for one in predictions))
        confidences = (*self.confidences, *(one.confidence for one in predictions))
        return Track(classes, confidences, self.passes + sum(one.passes for one in predictions))


@dataclass(frozen=True)
class Answers:
    """Three methods' answers for each frame."""

    names: tuple[str, ...]
    engine: str
    plain: Track
    pooled: Track
    stable: Track = Track()

    @property
    def tracks(self) -> Mapping[str, Track]:
        return {PLAIN.name: self.plain, Stable.name: self.stable, Coherent.name: self.pooled}


@dataclass(frozen=True)
class SequenceResult:
    """What the Sequence tab shows. The reel keeps its pixels only until the answers are complete."""

    reel: Reel
    thumbnails: Sequence[str]
    answers: Answers


@computation(LONG, "Reading the frames…")
def classify_sequence(host: Host, asked: Screening, turn: Turn) -> Updates[SequenceResult]:
    """Yield the result so far. The files are decoded before a GPU is asked for."""
    known: SequenceResult | None = turn.known
    if known is None:
        yield from download(host, asked.subject)
        framing = host.classifier(asked.subject).framing
        reel = yield from read_footage(asked.footage, framing)
        thumbnails: Sequence[str] = [data_uri(still.crop.crops[framing][0], _THUMBNAIL_SIDE) for still in reel.stills]
    else:
        reel, thumbnails = known.reel, known.thumbnails
    for update in _answer(host, _Frames(asked.subject, reel, asked.n), replace(turn, known=known and known.answers)):
        if isinstance(update, Progress):
            yield update
        else:
            is_complete = len(update.stable.classes) == len(reel.places)
            yield SequenceResult(replace(reel, sequences=()) if is_complete else reel, thumbnails, update)


@dataclass(frozen=True)
class _Frames:
    subject: Subject
    reel: Reel
    n: int


@on_device(LONG, _CLASSIFYING)
def _answer(classifier: Classifier, frames: _Frames, turn: Turn) -> Updates[Answers]:
    """Yield the answers so far. The slow StableTTA track comes last, a batch at a time."""
    answers, stills, labels = turn.known, frames.reel.stills, classifier.labels
    if answers is None:
        pooled: list[Prediction] = []
        for sequence in frames.reel.sequences:
            chain = Chain((Coherent(),))
            predictor = Predictor(Pipeline(classifier, for_clips(chain) if sequence[0].marks else chain))
            batches = []
            for batch in _classified(predictor, sequence):
                batches.append(batch)
                yield Progress(_CLASSIFYING, min(1, (len(pooled) + BATCH * len(batches)) / len(stills)))
            pooled += predictor.answers(batches)
        plain = Track().with_more([one.plain for one in pooled])
        answers = Answers(labels.names, pooled[0].engine, plain, Track().with_more(pooled))
        yield answers
    stable = Pipeline(classifier, Chain((Stable(n=frames.n, partner="batch"),)))
    for start in turn.steps(range(len(answers.stable.classes), len(stills), BATCH)):
        (result,) = run_batch([stable], Batch.join([still.crop for still in stills[start : start + BATCH]]))
        voted = [Prediction(row, labels, Stable.name, frames.n) for row in result.outputs.logits.cpu()]
        answers = replace(answers, stable=answers.stable.with_more(voted))
        yield answers


def _classified(predictor: Predictor, sequence: Sequence[Still]) -> Iterator[Classified]:
    for start in range(0, len(sequence), BATCH):
        stills = sequence[start : start + BATCH]
        marks = {name: [still.marks[name] for still in stills] for name in stills[0].marks}
        yield predictor.classify(Passes(Batch.join([still.crop for still in stills]), None), marks)

"""A short sequence under the plain model, `coherent` and StableTTA."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from stabletta.core.errors import StablettaError
from stabletta.core.paths import EXAMPLES
from stabletta.data.dataset import Dataset
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.framing import IMAGENET_C_FRAMING, Batch
from stabletta.imaging.images import load_image, natural_order, to_image
from stabletta.imaging.preparation import prepare
from stabletta.imaging.thumbnails import data_uri
from stabletta.inference.choice import for_clips
from stabletta.inference.pipeline import PLAIN, Pipeline, run_batch
from stabletta.inference.prediction import Prediction
from stabletta.inference.predictor import Predictor
from stabletta.methods.chain import Chain
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.view_stage.stable import Stable
from stabletta.models.classifier import Classifier
from stabletta.ui.host import Host, Subject
from stabletta.ui.screen.jobs import Progress
from stabletta.ui.work.example_clips import make_clip
from stabletta.ui.work.running import Updates, model_work, reporting
from stabletta.ui.work.scene import open_upload
from stabletta.video.bursts import in_time_order
from stabletta.video.clips import Marked, Shots
from stabletta.video.reading import Frame, clip_seconds, is_animated, is_video, read_frames

MOST_FRAMES = 120
BATCH = 16
# Each shows one of ImageNet's classes, so that there is a right answer to settle on.
_EXAMPLE_SHOTS = ("wine", "spaniels", "paintbrushes", "espresso")
_EXAMPLE_FRAMES, _EXAMPLE_FPS = 12, 4
_LOWEST_FPS = 0.001
_THUMBNAIL_SIDE = 112


@dataclass(frozen=True)
class Footage:
    """The files to classify as a sequence. Without any, it is the example clip."""

    files: tuple[Path, ...]
    subject: Subject
    condition: Condition
    fps: float
    by_time: bool
    n: int


@dataclass(frozen=True)
class Place:
    """Where a frame comes from. A photo has no time, and photos are one shot."""

    file: str
    seconds: float | None
    shot: int


@dataclass(frozen=True)
class Track:
    """One method's answers for the frames so far."""

    classes: list[int]
    confidences: list[float]
    passes: float

    @classmethod
    def of(cls, predictions: Sequence[Prediction]) -> "Track":
        answers = [one.index for one in predictions], [one.confidence for one in predictions]
        return cls(*answers, sum(one.passes for one in predictions))


@dataclass(frozen=True)
class SequenceResult:
    """What the Sequence tab shows: each frame's place and thumbnail, and three methods' answers."""

    names: tuple[str, ...]
    engine: str
    places: Sequence[Place]
    thumbnails: Sequence[str]
    plain: Track
    pooled: Track
    stable: Track
    fps: float
    """The rate at which clips were sampled."""
    problems: Sequence[str]

    @property
    def tracks(self) -> Mapping[str, Track]:
        return {PLAIN.name: self.plain, Stable.name: self.stable, Coherent.name: self.pooled}


@model_work(60, "Reading the frames…")
def classify_sequence(host: Host, footage: Footage) -> Updates[SequenceResult]:
    """Yield the result so far. The slow StableTTA track comes last, a batch at a time."""
    classifier = host.classifier(footage.subject)
    reader = _Reader(footage, classifier)
    pooled = yield from reporting(reader.classify)
    if not pooled:
        raise StablettaError(reader.problems[0] if reader.problems else "There is no frame in these files.")
    thumbnails = [data_uri(batch.crops[classifier.framing][0], _THUMBNAIL_SIDE) for batch in reader.inputs]
    tracks = Track.of([one.plain for one in pooled]), Track.of(pooled), Track.of([])
    names, engine = classifier.labels.names, pooled[0].engine
    known = SequenceResult(names, engine, reader.places, thumbnails, *tracks, reader.fps, reader.problems)
    yield known
    stable, voted = Pipeline(classifier, Chain((Stable(n=footage.n, partner="batch"),))), list[Prediction]()
    for start in range(0, len(pooled), BATCH):
        (result,) = run_batch([stable], Batch.join(reader.inputs[start : start + BATCH]))
        voted += [Prediction(row, classifier.labels, Stable.name, footage.n) for row in result.outputs.logits.cpu()]
        yield replace(known, stable=Track.of(voted))


class _Reader:
    """The photos are one sequence, and each clip is another, sampled so that all fit the limit."""

    def __init__(self, footage: Footage, classifier: Classifier) -> None:
        self.places: list[Place] = []
        self.inputs: list[Batch] = []
        self.problems: list[str] = []
        self._classifier, self._condition = classifier, footage.condition
        order = {name: at for at, name in enumerate(natural_order([path.name for path in footage.files]))}
        files = sorted(footage.files, key=lambda path: order[path.name])
        self._clips = [path for path in files if is_video(path) or is_animated(path)]
        photos = [path for path in files if path not in self._clips]
        if footage.by_time:
            photos = list(map(Path, in_time_order(Dataset.of_files(list(map(str, photos)))).names))
        self._photos = photos
        # Each clip has a frame at time 0 too.
        seconds, room = sum(map(_length, self._clips)), max(1, MOST_FRAMES - len(files))
        self.fps = max(min(footage.fps, room / seconds), _LOWEST_FPS) if seconds else footage.fps
        self._expected = len(photos) + math.ceil(seconds * self.fps) or _EXAMPLE_FRAMES * len(_EXAMPLE_SHOTS)

    def classify(self, report: Callable[[Progress], None]) -> list[Prediction]:
        """Classify the photos and the clips as `predict` does."""
        chain = Chain((Coherent(),))
        stills: Iterator[Marked] = ((picture, {}) for picture in self._stills(report))
        predictions = list(Predictor(Pipeline(self._classifier, chain), BATCH).pictures(stills))
        predictor = Predictor(Pipeline(self._classifier, for_clips(chain)), BATCH)
        for name, frames, shots in self._each_clip():
            first = self.places[-1].shot + 1 if self.places else 0
            for answer in predictor.frames(self._frames(name, frames, shots, report), True, shots):
                self.places.append(Place(name, answer.seconds, first + answer.shot))
                predictions.append(answer.prediction)
        return predictions

    def _each_clip(self) -> Iterator[tuple[str, Iterator[Frame], Shots]]:
        for clip in self._clips:
            shots = Shots()
            yield clip.name, read_frames(clip, self.fps, clip.name, shots.see), shots
        if not self._photos and not self._clips:
            photos = [load_image(EXAMPLES / f"{name}.jpg") for name in _EXAMPLE_SHOTS]
            pictures = make_clip(photos, _EXAMPLE_FRAMES, ["motion_blur"], seed=2)
            yield "example", (Frame(at, at / _EXAMPLE_FPS, one) for at, one in enumerate(pictures)), Shots()

    def _stills(self, report: Callable[[Progress], None]) -> Iterator[Image.Image]:
        for path in self._photos:
            try:
                picture = open_upload(path)
            except StablettaError as error:
                self.problems.append(str(error))
            else:
                self.places.append(Place(path.name, None, 0))
                yield self._taken(picture, report)

    def _frames(
        self, name: str, frames: Iterator[Frame], shots: Shots, report: Callable[[Progress], None]
    ) -> Iterator[Frame]:
        try:
            for frame in frames:
                if len(self.inputs) == MOST_FRAMES:
                    raise StablettaError(f"{name} was read up to {frame.seconds:.0f} s, where the limit was reached.")
                shots.see(frame)  # Before it is corrupted.
                yield replace(frame, source=self._taken(frame.image, report))
        except StablettaError as error:
            self.problems.append(str(error))

    def _taken(self, picture: Image.Image, report: Callable[[Progress], None]) -> Image.Image:
        """Return the picture under the corruption. Its crop is kept for StableTTA and the page."""
        if self._condition != CLEAN:
            picture = to_image(prepare([picture], [IMAGENET_C_FRAMING], self._condition).crops[IMAGENET_C_FRAMING][0])
        self.inputs.append(Batch.cut([picture], [self._classifier.framing]))
        report(Progress(f"Classifying frame {len(self.inputs)}…", min(1, len(self.inputs) / self._expected)))
        return picture


def _length(clip: Path) -> float:
    """Return a clip's seconds. One that cannot be opened has none, and is reported when it is read."""
    with suppress(StablettaError):
        return clip_seconds(clip)
    return 0

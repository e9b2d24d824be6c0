"""The Label tab's passes: the user's model goes through the pictures first, and then the teacher."""

import io
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import torch

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.core.paths import cache_folder, example_photos, scratch_cache
from stabletta.core.storage import write_bytes
from stabletta.data.containers import ZipContainer
from stabletta.data.dataset import Dataset, in_pieces
from stabletta.data.table_files import Packed, TableFile
from stabletta.imaging.images import load_image
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.preprocessing.finding import Finding, recall
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.preprocessing.search import search
from stabletta.inference.store import Store
from stabletta.labelling import label_table
from stabletta.labelling.folder import Folder, open_pictures
from stabletta.labelling.label_table import Entry
from stabletta.labelling.survey import BATCH, Survey, survey_batches
from stabletta.models.classifier import Classifier
from stabletta.ui.collection import Collection
from stabletta.ui.host import ZERO_GPU, Host, Subject
from stabletta.ui.work.archives import require_within_limits
from stabletta.ui.work.computation import LONG, Progress, Turn, Updates, computation
from stabletta.ui.work.example_clips import pan_and_zoom
from stabletta.ui.work.reporting import with_progress
from stabletta.ui.work.running import download, download_teacher, on_device

_LOOKING = "Your model is looking at the pictures…"
_EXAMPLE_VIEWS = 4


@dataclass(frozen=True)
class Looking:
    """Whose pictures, and which model. Without `files`, they are the host's folder if it has one, else the example."""

    subject: Subject
    files: tuple[Path, ...] = ()
    names: tuple[str, ...] = ()
    """What the visitor calls the files."""


@dataclass(frozen=True, eq=False)
class Looked:
    """The passes so far, a batch at a time."""

    collection: Collection
    batches: Sequence[Sequence[int]]
    progress: Progress | None
    """It is None once all is done."""
    labels: Labels | None = None
    own: tuple[Survey, ...] = ()
    teachers: tuple[Survey, ...] = ()
    settled: Subject | None = None
    """The model with the preprocessing that these pictures have shown, once that is known."""
    notes: tuple[str, ...] = ()

    @property
    def is_whole(self) -> bool:
        """Whether the user's model has seen every picture."""
        return len(self.own) == len(self.batches)


@dataclass(frozen=True)
class _Batches:
    subject: Subject
    pictures: Dataset
    batches: Sequence[Sequence[int]]
    are_stored: bool
    """Nothing that comes of a visitor's own pictures is kept."""
    host: Host
    for_teacher: bool = False


@computation(LONG, _LOOKING)
def look(host: Host, looking: Looking, turn: Turn) -> Updates[Looked]:
    """Yield the passes after each batch, with what is going on."""
    looked: Looked = turn.known or _opened(host, looking)
    pictures, count = looked.collection.pictures, len(looked.batches)
    # What is known stays here, since ZeroGPU would copy it to its worker.
    bare = replace(turn, known=None)
    if looked.settled is None:
        looked = yield from _settled(host, looking, looked, bare)
        yield looked
    assert looked.settled is not None
    rest = partial(_Batches, looked.settled, pictures, are_stored=not looking.files, host=host)
    for update in () if looked.is_whole else _run(host, rest(looked.batches[len(looked.own) :]), bare):
        if isinstance(update, Progress):
            yield from [update] * (not looked.own)
            continue
        own, labels = (*looked.own, update), host.classifier(looking.subject).labels
        doing = f"Your model has seen {min(len(pictures), BATCH * len(own)):,} of {len(pictures):,} pictures…"
        looked = replace(looked, labels=labels, own=own, progress=Progress(doing, len(own) / count))
        yield looked
    if any(host.teacher_names):
        for progress in () if looked.teachers else _prepare_teacher(host, looking, turn):
            yield replace(looked, progress=progress)
        for update in _run(host, rest(looked.batches[len(looked.teachers) :], for_teacher=True), bare):
            if not isinstance(update, Progress):
                teachers = (*looked.teachers, update)
                doing = f"The teacher has seen {min(len(pictures), BATCH * len(teachers)):,} of {len(pictures):,}…"
                looked = replace(looked, teachers=teachers, progress=Progress(doing, len(teachers) / count))
                yield looked
    yield replace(looked, progress=None)


def _settled(host: Host, looking: Looking, looked: Looked, turn: Turn) -> Generator[Progress, None, Looked]:
    """A visitor's pictures may correct a preprocessing that the host's model does not state, for that visitor."""
    yield from download(host, looking.subject)
    model = host.classifier(looking.subject)
    found = recall(model) if model.assumed else None
    if model.assumed and looking.files:
        for update in _search(host, _Batches(looking.subject, looked.collection.pictures, (), False, host), turn):
            if isinstance(update, Progress):
                yield update
            else:
                found = update
    notes = [found.line(model)] if found and found.is_news(model) else []
    if found and found.preprocessing != model.preprocessing:
        notes.append("The other tabs go on without that correction, until the app is started with those flags.")
    return replace(looked, settled=replace(looking.subject, finding=found), notes=tuple(notes))


@on_device(LONG, "Checking how your model wants its pictures…")
def _search(model: Classifier, work: _Batches, turn: Turn) -> Updates[Finding]:
    pictures, known = Pictures.of_dataset(work.pictures, model.labels), recall(model)
    yield known if known and not known.is_outdone_by(pictures) else search(model, model.preprocessing, pictures)


@on_device(LONG, _LOOKING)
def _run(model: Classifier, work: _Batches, turn: Turn) -> Updates[Survey]:
    networks = work.host.teacher().networks if work.for_teacher else [model]
    if ZERO_GPU and work.for_teacher:
        networks = [network.eager_on(model.device) for network in networks]
    driver = Driver(model.device, Store() if work.are_stored else None, workers=0)
    allow_truncated = bool(work.host.folder and work.host.folder.allow_truncated)
    yield from survey_batches(work.pictures, turn.steps(work.batches), networks, driver, allow_truncated)


def teachers_head(
    host: Host, subject: Subject, descriptions: Mapping[str, str], advance: Advance = lambda share: None
) -> torch.Tensor | None:
    """Return the teacher's head for the subject's classes. What comes of a visitor's own names is not kept on disk."""
    with scratch_cache("names") if subject.categories else nullcontext():
        return host.teacher().head(host.classifier(subject).labels, descriptions, advance)


def _prepare_teacher(host: Host, looking: Looking, turn: Turn) -> Iterator[Progress]:
    yield from download_teacher(host)
    yield Progress("Loading the teacher…")
    host.teacher()
    reading = partial(teachers_head, host, looking.subject, {})
    yield from with_progress("The teacher is reading the class names…", reading, turn)
    yield Progress("The teacher is starting. The first time, it is tuned to this machine, which takes a minute or two…")


def _opened(host: Host, looking: Looking) -> Looked:
    files = looking.files
    if not files:
        collection = Collection(host.folder.contents if host.folder else Folder(open_pictures(_example_folder())))
    elif all(file.suffix.lower() != ".zip" for file in files):
        collection = _open_photos(files, looking.names)
    elif len(files) > 1:
        raise StablettaError("Choose one zip, or photos without a zip.")
    else:
        collection = _open_zip(files[0])
    # Shuffled, so that the first answers are about the whole folder.
    order = seeds.generator("looking").permutation(len(collection.pictures)).tolist()
    return Looked(collection, in_pieces(order, BATCH), Progress(_LOOKING))


def _open_zip(file: Path) -> Collection:
    require_within_limits(file)
    pictures = open_pictures(file)
    archive = pictures.container
    assert isinstance(archive, ZipContainer)
    tables = [Packed(Path(name), archive.read_table(name)) for name in archive.tables if _is_label_table(name)]
    return Collection(Folder(pictures), _earlier_labels(tables))


def _open_photos(files: Sequence[Path], names: Sequence[str]) -> Collection:
    named = list(zip(files, names, strict=False))
    photos = [(str(file), name) for file, name in named if not _is_label_table(name)]
    if not photos:
        raise StablettaError("Drop the photos together with their labels.")
    pictures = replace(Dataset.of_files([file for file, _ in photos]), names=[name for _, name in photos])
    return Collection(Folder(pictures), _earlier_labels([file for file, name in named if _is_label_table(name)]))


def _is_label_table(name: str) -> bool:
    """A browser numbers a download whose name is taken, as in `stabletta-labels (1).csv`."""
    return PurePosixPath(name).match(f"*{label_table.NAME.replace('.', '*.')}")


def _earlier_labels(tables: Sequence[TableFile]) -> dict[str, Entry]:
    entries = (pair for table in tables for pair in label_table.read_entries(table).items())
    return dict(sorted(entries, key=lambda pair: pair[1].time))


def _example_folder() -> Path:
    """Return a folder with a few close-ups of each example photo, and make it on first use."""
    folder, photos = cache_folder("example folder"), example_photos()
    numbers = seeds.generator("example").permutation(len(photos) * _EXAMPLE_VIEWS).reshape(len(photos), -1)
    for photo, own in zip(photos, numbers.tolist(), strict=True):
        for number in own:
            file, content = folder / f"photo-{number + 1:02}.jpg", io.BytesIO()
            if not file.is_file():
                next(pan_and_zoom(load_image(photo), 1, number, 0.45, side=384)).save(content, "JPEG", quality=90)
                write_bytes(file, content.getvalue())
    return folder

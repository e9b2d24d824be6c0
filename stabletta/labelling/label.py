"""`label`: from a folder and a model to answers, what to ask next, and the files that hold them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from stabletta.core.choices import DEFAULT_MODEL, SIGLIP
from stabletta.core.errors import StablettaError, warn
from stabletta.core.labels import Labels
from stabletta.core.overwriting import require_safe
from stabletta.core.paths import PathLike
from stabletta.core.processes import Processes
from stabletta.core.records import require_record_file, write_records
from stabletta.core.storage import write_json
from stabletta.core.text import counted, listing
from stabletta.data.dataset import Dataset
from stabletta.inference.driver import Driver
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.preprocessing.settling import settle
from stabletta.inference.store import Store
from stabletta.labelling.answers import Answers
from stabletta.labelling.classes import read_labels
from stabletta.labelling.evidence import Evidence
from stabletta.labelling.folder import Folder, open_folder
from stabletta.labelling.given import Given, LabelSource, Merged, require_kept
from stabletta.labelling.label_table import NAME, Entry, read_entries, table_for
from stabletta.labelling.result import Labelling, require_counts
from stabletta.labelling.sorting import require_sortable, sort_answers
from stabletta.labelling.survey import survey
from stabletta.labelling.teacher import AUTO, load_teacher, require_described, teacher_names
from stabletta.models.classifier import Classifier
from stabletta.models.loading import load


@dataclass(frozen=True)
class Destinations:
    """Where a folder's answers go."""

    out: Path | None = None
    summary: Path | None = None
    sort_into: Path | None = None
    link: bool = False

    def check(self, folder: Path) -> None:
        """Refuse, before any work, what cannot be written or would replace a file of the user's."""
        if self.out:
            require_record_file(self.out)
            if self.out.name.endswith(NAME):
                raise StablettaError(f"{NAME} is where the app keeps your labels. Choose another --out.")
        if self.sort_into:
            require_sortable(folder, self.sort_into, self.link)
        elif self.link:
            raise StablettaError("--link goes with --sort-into.")
        files = (self.out, "a table of answers to label"), (self.summary, "a summary of labels")
        require_safe([(path, kind) for path, kind in files if path], [folder])

    def write(self, result: Labelling, given: Given) -> None:
        if self.out:
            # Again, since the user may have typed into it while the teacher worked.
            labels = result.answers.by_file
            require_kept(self.out, labels | {file: given.labels[file] for file in labels.keys() & given.labels})
            write_records(self.out, result.records())
        if self.summary:
            write_json(self.summary, result.summary)
        if self.sort_into:
            sort_answers(result.answers, self.sort_into, self.link)


def label(
    folder: PathLike,
    model: PathLike | nn.Module | Classifier = DEFAULT_MODEL,
    *,
    labels: LabelSource = None,
    teacher: PathLike | None = SIGLIP,
    features: PathLike | None = AUTO,
    descriptions: Mapping[str, str] | None = None,
    ask: int = 0,
    check: int = 0,
    burst_gap: float | None = None,
    groups: PathLike | None = None,
    out: PathLike | None = None,
    summary: PathLike | None = None,
    sort_into: PathLike | None = None,
    link: bool = False,
    allow_truncated: bool = False,
    loading: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Labelling:
    """Answer for a folder with a teacher and with any labels so far, as `stabletta label` does.

    The passes are kept in the store, so a call with more labels runs no model.

    Args:
        folder: A folder of pictures and videos, one video, a zip or shards. Subfolders are not read as labels.
        model: A name or a file for `load`, a module, or a loaded classifier. It gives the classes and the plain answer.
        labels: A table with `your_label` or `label`, or a dictionary from files to labels. The app's labels count too.
        teacher: An image-text model, or None to work with the model alone.
        features: A transformers vision model that tells what looks alike, or None. `auto` is DINOv2 beside a teacher.
        descriptions: Words for the teacher, by class, where a name is a code or misleads.
        ask: How many pictures to choose whose labels would improve the other answers most.
        check: How many more pictures to draw at random, whose labels measure the accuracy.
        burst_gap: Photos that were taken at most so many seconds apart form a burst, which gets one question.
        groups: Known bursts: the word `folder`, or a table with `file` and `group`.
        out: A .csv, .xlsx, .json or .jsonl file for the rows.
        summary: A JSON file for the summary.
        sort_into: A folder that gets a copy of each picture, in a folder for its class.
        link: Sort with symbolic links in place of copies.
        allow_truncated: Answer for what there is of a file that is cut short.
        loading: Arguments of `load`, for a model that is not loaded yet. The teacher takes the device and precision.
        workers: How many processes decode pictures.
        progress: Is called with each share of the passes that is done.

    Returns:
        The answers, with the pictures that are asked for and the accuracy if it is known.

    Raises:
        StablettaError: No picture can be read, a label is ambiguous, or an output would replace a file of yours.

    Example:
        >>> result = stabletta.label("photos", model, teacher=None, check=12)
        >>> checked = result.with_labels({file: file.split("/")[0] for file in result.to_check})
        >>> checked.accuracy.low <= checked.accuracy.estimate <= checked.accuracy.high
        True
    """
    paths = [None if path is None else Path(path) for path in (out, summary, sort_into)]
    names = teacher_names(teacher, features)
    bursts = burst_gap, None if groups is None else os.fspath(groups)
    wanted = Request(Path(folder), labels, *names, descriptions or {}, ask, check, allow_truncated, *bursts)
    result = carry_out(wanted, model, Destinations(paths[0], paths[1], paths[2], link), loading, workers, progress)
    assert result is not None
    return result


@dataclass(frozen=True)
class Request:
    """The arguments of `label` that decide its answers, apart from the model."""

    folder: Path
    labels: LabelSource
    teacher: str | None
    features: str | None
    descriptions: Mapping[str, str]
    ask: int
    check: int
    allow_truncated: bool
    burst_gap: float | None = None
    groups: str | None = None

    def __post_init__(self) -> None:
        require_counts(self.ask, self.check)
        if self.descriptions and not self.teacher:
            raise StablettaError("Descriptions are for the teacher, so they cannot go with --teacher none.")

    def open(self) -> Folder:
        return open_folder(self.folder, self.burst_gap, self.groups)


def carry_out(
    request: Request,
    model: PathLike | nn.Module | Classifier,
    destinations: Destinations,
    loading: Mapping[str, Any] | None,
    workers: int | None,
    progress: Callable[[float], None],
    processes: Processes = Processes(),  # noqa: B008  It is frozen.
) -> Labelling | None:
    """Do what `label` does. Under torchrun the processes share the passes, and only the first gets the result."""
    destinations.check(request.folder)
    folder, saved = request.open(), read_entries(table_for(request.folder))
    given = Given.read(request.labels, folder.names)
    # Which pictures the app's labels belong to is known only once the files are read.
    if destinations.out and not saved:
        require_kept(destinations.out, given.labels)
    classifier = load(model, **loading or {}) if isinstance(model, str | os.PathLike | nn.Module) else model
    if classifier.is_pair:
        raise StablettaError("label takes one model, since the teacher is the other half of its duo.")
    classifier = settle(classifier, partial(known_labels, folder.pictures, given, saved)).told()
    answers = answer(request, folder, given, classifier, loading, workers, progress, processes)
    if answers is None:
        return None
    result = Labelling.asking(answers, request.ask, request.check)
    destinations.write(result, given)
    return result


def known_labels(pictures: Dataset, given: Given, saved: Mapping[str, Entry], labels: Labels) -> Pictures:
    """Return the pictures for a search for the model's preprocessing. The app's labels go by their files' names."""
    known = {entry.file: entry.label for entry in saved.values()} | dict(given.labels)
    classes = [known.get(name, own) for name, own in zip(pictures.names, pictures.classes, strict=True)]
    return Pictures.of_dataset(replace(pictures, classes=classes), labels)


def answer(
    request: Request,
    folder: Folder,
    given: Given,
    classifier: Classifier,
    loading: Mapping[str, Any] | None,
    workers: int | None,
    progress: Callable[[float], None],
    processes: Processes = Processes(),  # noqa: B008  It is frozen.
) -> Answers | None:
    """Run the model and the teacher, and answer with the given labels and those that the app has saved."""
    # A mistake in a class name must not wait for the passes.
    read_labels(classifier.labels, dict(enumerate(given.labels.values())), len(given.labels))
    require_described(classifier.labels, request.descriptions)
    machine = {"device": classifier.device, "backend": classifier.choice.backend}
    teacher = load_teacher(request.teacher, request.features, {**machine, **(loading or {})})
    networks, driver = [classifier, *teacher.networks], Driver(classifier.device, Store(), workers)
    seen = survey(folder.pictures, networks, driver, processes, progress, request.allow_truncated)
    if seen is None:
        return None
    evidence = Evidence.of(folder, seen, classifier.labels, teacher.head(classifier.labels, request.descriptions))
    if evidence.unreadable:
        causes = listing([f"{file} ({cause})" for file, cause in evidence.unreadable.items()], 100)
        warn(f"Left out {counted(len(evidence.unreadable), 'file')} that cannot be read: {causes}.")
    # The table is read only now, since the app may have saved labels while the teacher worked.
    table = table_for(request.folder)
    saved = read_entries(table)
    merged = Merged.of(evidence, given, saved)
    for note in (*[f"The labels in {table} are used too."] * bool(saved), *merged.notes):
        warn(note)
    return merged.answers(evidence)

"""The Label tab: from a folder without labels to right answers, a few questions at a time."""

import json
from collections.abc import Generator, Mapping
from typing import Any

import gradio as gr

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.core.text import counted
from stabletta.labelling import label_table
from stabletta.labelling.answers import Answers
from stabletta.labelling.given import Given
from stabletta.labelling.label_table import Entry
from stabletta.labelling.result import Labelling
from stabletta.labelling.teacher import read_descriptions, require_described
from stabletta.labelling.verdict import about_accuracy, about_new_classes, about_shots, about_the_teacher, headline
from stabletta.ui import pickers
from stabletta.ui.collection import ANSWER_FILES, Collection
from stabletta.ui.contents import unreadable_files
from stabletta.ui.host import Host
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing, Shortcut, explained
from stabletta.ui.screen.form import Form, html
from stabletta.ui.screen.jobs import Jobs, Pending
from stabletta.ui.shelves import keep
from stabletta.ui.tabs import label_improve, label_views
from stabletta.ui.work import archives
from stabletta.ui.work.desk import Desk, Weighed, stage, weigh_passes
from stabletta.ui.work.improving import improve
from stabletta.ui.work.looking import Looked, Looking, look

_FILES = pickers.Picker("files", "Drop a zip or many photos", ("photo", "zip"), archives.MOST_IMAGES)
_ABOUT = (
    "A teacher that knows your classes by name answers beside your model. Then it asks for the few labels that help "
    "most, and each of them improves the other answers."
)
# Each costs the host a pass of the text model.
_MOST_DESCRIPTIONS = 50


def build(form: Form, host: Host) -> None:
    has_names = host.teacher_names[0] is not None
    with gr.Row(elem_classes=["layout", "labelling"]):
        with gr.Column(elem_classes="side", min_width=0):
            _FILES.build(form)
            with gr.Column(elem_classes="settings", min_width=0, visible=not host.folder):
                form.one_of("model", "Your model", pickers.model_options(host), host.lightest)
                pickers.build_categories(form, host)
        with gr.Column(elem_classes="results", min_width=0):
            for name in ("status", "figures", "views"):
                form.region(name)
            html(part("desk"), "stabletta.desk(element);", elem_id="desk")
            form.feed("desk", "stabletta.showDesk")
            form.feed("names-of-classes", "stabletta.offerClasses")
            label_improve.build(form)
            for name in ("pages", "findings", "omissions"):
                form.region(name)
        with gr.Column(elem_classes="side", min_width=0):
            for name in ("counts", "downloads"):
                form.region(name)
            with gr.Accordion("Describe a class to the teacher", open=False, visible=has_names, elem_id="describing"):
                about, example = "For names that are codes, or that mislead. One a line.", "A17: a cracked solar cell"
                form.text("descriptions", "Descriptions", info=about, placeholder=example, lines=3)
    for name, default in (
        ("start", False),
        ("shelves", {}),
        ("skipped", []),
        ("showing", ""),
        *label_views.CHOICES.items(),
    ):
        form.stored(name, default)


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    yield "names", {"visible": host.takes_names(choices["model"])}
    if host.folder:
        contents = host.folder.contents
        count = counted(len(contents), "shot" if contents.shots else "picture")
        yield "files", part("folder", host.folder.path.resolve().name, count)
    else:
        limits = f"Up to {_FILES.most} pictures and {_FILES.megabytes} MB"
        hint = "Now: the example folder" if choices["start"] else limits
        yield "files", _FILES.draw(choices, hint="" if choices["files"] else hint)
        if not (choices["files"] or choices["start"]):
            example = Shortcut("Try the example folder", {"start": True})
            yield (
                "status",
                part("invitation", "Get right answers for a folder without labels", _ABOUT, example, pickers.ADDRESSES),
            )
            return
    upload = None if host.folder else choices.upload("files")
    looking = Looking(pickers.subject(host, choices), *((choices.files("files"), upload.names) if upload else ()))
    known = jobs.result(look, looking)
    looked, progress = known.value, known.value.progress
    status = explained(known.problem or Pending(progress.message, progress.share)) if progress else ""
    if looked.labels is None or not stage(looked):
        yield "status", status
        return
    try:
        descriptions = _descriptions(host, choices, looked.labels)
    except StablettaError as error:
        descriptions, status = {}, status + explained(error)
    asked = Weighed(looking, tuple(descriptions.items()))
    weighed = jobs.result(weigh_passes, asked, stage(looked), looked)
    status += explained(weighed.problem) if weighed.problem else ""
    answers = yield from _draw_desk(host, choices, looked, weighed.value, status)
    if label_views.view_of(choices) == label_views.IMPROVE:
        yield from label_improve.draw(
            choices, jobs, asked, looked.settled or looking.subject, answers, weighed.is_final and not progress
        )
    elif choices["started"].get("stamp"):
        jobs.keep(improve)


def _descriptions(host: Host, choices: Choices, labels: Labels) -> dict[str, str]:
    typed = read_descriptions(choices["descriptions"])
    if len(typed) > _MOST_DESCRIPTIONS:
        raise StablettaError(f"That is {len(typed)} descriptions, and the limit here is {_MOST_DESCRIPTIONS}.")
    descriptions = {**(host.folder.descriptions if host.folder else {}), **typed}
    require_described(labels, descriptions)
    return descriptions


def _draw_desk(host: Host, choices: Choices, looked: Looked, desk: Desk, status: str) -> Generator[Any, None, Answers]:
    """Yield the drawing of all but the last view, and return the answers that it shows."""
    collection, table = looked.collection, host.folder.table if host.folder else None
    kept = keep(choices["shelves"], desk.evidence, table)
    status += part("problem", kept.problem, True) if kept.problem else ""
    merged, answers = desk.answers(
        host.folder.given if host.folder else Given(), {**collection.earlier, **kept.entries}
    )
    entries = {desk.evidence.keys[row]: entry for row, entry in merged.entries.items()}
    collection.drawn = Labelling(answers), entries
    # The headline takes the progress bar's place, so that nothing moves under the pointer when the teacher is done.
    yield "status", status or part("notice", headline(answers), "calm")
    yield "figures", _figures(answers, len(answers.evidence if desk.is_whole else collection.folder), desk.is_whole)
    yield from label_views.draw_navigation(choices, answers)
    state, pages = label_views.contents(choices, desk, answers)
    showing = desk.evidence.rows.get(choices["showing"])
    state["taken"] = choices["showing"] if showing is not None and not answers.is_free[showing] else ""
    yield "desk", json.dumps(state | {"shelf": kept.shelf, "receipts": kept.receipts, "address": collection.address})
    yield "pages", pages
    yield "names-of-classes", json.dumps(label_views.class_list(answers))
    notes = [*looked.notes, *about_shots(answers), *about_the_teacher(answers), *about_new_classes(answers.classes)]
    notes += about_accuracy(answers)
    yield (
        "findings",
        part("findings", [*notes, *merged.notes]) if desk.is_whole and state["view"] != label_views.IMPROVE else "",
    )
    yield "omissions", unreadable_files([f"{file}: {cause}" for file, cause in desk.evidence.unreadable.items()])
    yield "downloads", _downloads(collection, entries, table.name if table else "", desk.is_whole)
    return answers


def _figures(answers: Answers, pictures: int, is_whole: bool) -> str:
    labels, ours, plain = int(answers.is_labelled.sum()), answers.accuracy, answers.plain_accuracy
    accuracies = [ours, plain] if ours and plain and is_whole else []
    return part("labelling_figures", labels, pictures, accuracies)


def _downloads(collection: Collection, entries: Mapping[str, Entry], table: str, is_whole: bool) -> str:
    # Until the model has seen every picture, a file would lack some of them and their labels.
    files = dict(zip(("Answers, Excel", "Answers, CSV"), ANSWER_FILES, strict=True))
    files |= {"My labels": label_table.NAME} if entries else {}
    return part("label_downloads", collection.address, files if is_whole else {}, table)

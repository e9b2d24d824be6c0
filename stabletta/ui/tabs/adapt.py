"""The Adapt tab: TENT learns from a stream while the visitor watches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.adapt.settings import TentSettings
from stabletta.choices import MODES
from stabletta.data.conditions import Condition
from stabletta.errors import StablettaError
from stabletta.markup import part
from stabletta.ui import controls
from stabletta.ui.chart import chart
from stabletta.ui.controls import LONG_WORK, MODEL_WORK, REDRAW
from stabletta.ui.host import Host
from stabletta.ui.memory import release_freed_memory
from stabletta.ui.sidebar import Sidebar
from stabletta.ui.tabs import adapt_drawing as drawing
from stabletta.ui.visit import Course, Visit
from stabletta.ui.work.adapting import BATCH, MOST_UPLOADS, Lesson, reexamine, teach

_STAND_IN = Condition("fog", 5)
_MOST_HISTORY = 200
_WAITING = "waiting"


def build(host: Host, sidebar: Sidebar, tab: gr.Tab) -> None:
    controls.heading(
        "Watch a model adapt, without labels",
        "TENT nudges the normalisation layers to make each batch's predictions more confident. Batch-stats only "
        "renormalises, and often explains most of the gain. Other visitors are not affected.",
    )
    sources = [("Demo, made from the examples", "demo"), ("My images", "uploads")]
    sources += [("The host's labelled folder", "host")] * (host.stream is not None)
    with gr.Row():
        choices = host.model_choices + [(f"Duo: {pair}", pair) for pair in host.pairs]
        subject = gr.Dropdown(
            choices, value=host.lightest, label="Model or duo", filterable=False, min_width=280, elem_id="subject"
        )
        mode = gr.Dropdown(
            list(MODES), value="joint", label="Mode (for a duo)", filterable=False, interactive=False, elem_id="mode"
        )
        source = gr.Dropdown(sources, value="demo", label="Stream", filterable=False, min_width=280, elem_id="stream")
    uploads = gr.File(
        label=f"Up to {MOST_UPLOADS} varied images",
        file_count="multiple",
        height=150,
        visible=False,
        elem_id="stream-files",
    )
    with gr.Row(elem_classes="buttons"):
        start = gr.Button("Start", variant="primary", elem_id="start")
        stop, reset = gr.Button("Stop", elem_id="stop"), gr.Button("Reset")
        compare = gr.Button("Compare modes", interactive=bool(host.pairs))
    status = controls.html(_ready(Visit()), elem_id="adapt-status")
    curves = chart(elem_id="adapt-curves")
    results, photo = controls.html(elem_id="adapt-results"), controls.html(elem_id="adapt-photo")
    with gr.Accordion("Learning settings", open=False), gr.Row():
        batches = controls.slider(1, 30, 10, f"Batches of {BATCH}", elem_id="batches")
        scale = controls.slider(0.1, 50, 1, "Factor on the learning rate", 0.1)
        with gr.Column():
            guard, eta = (
                gr.Checkbox(True, label="Guard against collapse"),
                gr.Checkbox(False, label="Reliable samples only (ETA)"),
            )

    inputs = [sidebar.visit, subject, mode, source, uploads, batches, scale, guard, eta]
    outputs = [status, curves, results, photo]
    following = partial(follow_scene, host), sidebar.visit, [status, photo]
    sidebar.serves(tab)(*following, **MODEL_WORK)
    compare.click(partial(_duo_for, host), subject, subject, **REDRAW)
    subject.change(lambda name: gr.update(interactive=name in host.pairs), subject, mode, **REDRAW)
    source.change(lambda name: gr.update(visible=name == "uploads"), source, uploads, **REDRAW)
    for button, all_modes in ((start, False), (compare, True)):
        ticket = button.click(take_ticket, sidebar.visit, [sidebar.visit, status], **REDRAW)
        run = ticket.then(partial(adapt, host, all_modes), inputs, outputs, **LONG_WORK, trigger_mode="multiple")
        run.then(*following, **MODEL_WORK)  # The photo may have changed during the run.
    stop.click(halt, sidebar.visit, status, **REDRAW)
    reset.click(forget, sidebar.visit, outputs, **REDRAW)


@controls.telling_mistakes
def adapt(
    host: Host,
    all_modes: bool,
    visit: Visit,
    subject: str,
    mode: str,
    source: str,
    uploads: Sequence[str] | None,
    batches: int,
    scale: float,
    guard: bool,
    eta: bool,
) -> Iterator[Any]:
    if visit.running is not _WAITING:
        return
    visit.running = ticket = object()
    subject = _duo_for(host, subject) if all_modes else subject
    settings = TentSettings(mode, rate_scale=scale, guard=guard, eta=eta)
    named = {name: replace(settings, mode=name) for name in MODES} if all_modes else {"tent": settings}
    condition = _STAND_IN if source == "demo" and not visit.condition.severity else visit.condition
    lesson = Lesson(subject, named, source, [Path(path) for path in uploads or ()], condition, visit.photo)
    course = visit.course
    if all_modes or course is None or replace(course.lesson, photo=visit.photo) != lesson:
        course = visit.course = Course(lesson)
    course.lesson = lesson
    first, last, alarms = course.batches, course.batches + batches, list[str]()
    try:
        host.download(subject, lambda *_: None)
        for update in teach(host, lesson, range(first, last), course.state):
            if visit.running is not ticket:
                break
            course.state, course.batches = update.state, course.batches + 1
            course.history = [*course.history[1 - _MOST_HISTORY :], dict(update.readings)]
            alarms += update.alarms
            figures = drawing.curves(course, last), drawing.means(course), drawing.photo(course, update.exam)
            yield drawing.status(course, last, alarms), *figures
    except StablettaError as error:
        yield part("notice", str(error), "problem"), *[gr.skip()] * 3
    finally:
        release_freed_memory()
    # A drawing that was on its way may have covered what Stop or Reset showed.
    if visit.running is None:
        yield forget(visit) if visit.course is None else (_stopped(visit), *[gr.skip()] * 3)
    elif visit.running is ticket:
        visit.running = None


@controls.telling_mistakes
def follow_scene(host: Host, visit: Visit) -> Any:
    """A new photo is put to the model as it has adapted so far."""
    if visit.tab != "adapt" or visit.running is not None:
        return gr.skip()
    if (course := visit.course) is None:
        return _ready(visit), ""
    if course.state is None or course.lesson.photo == visit.photo:
        return gr.skip()
    lesson = course.lesson = replace(course.lesson, photo=visit.photo)
    exam = reexamine(host, lesson, course.state)
    return (gr.skip(), drawing.photo(course, exam)) if visit.course is course and course.lesson is lesson else gr.skip()


def take_ticket(visit: Visit) -> tuple[Visit, str]:
    """Outside the queue, so that Stop also reaches a run that is still waiting its turn."""
    visit.running = _WAITING
    return visit, part("notice", "Preparing the first batch…", "running")


def halt(visit: Visit) -> Any:
    was_running, visit.running = visit.running is not None, None
    return _stopped(visit) if was_running else gr.skip()


def _stopped(visit: Visit) -> str:
    if visit.course is None or not (done := visit.course.batches):
        return _ready(visit, "Stopped before the first batch. ")
    can_go_on = len(visit.course.lesson.settings) == 1
    goes_on = " With the same settings and corruption, Start goes on from here." * can_go_on
    return part("notice", f"Stopped after {done} batch{'es' * (done != 1)}.{goes_on}", "calm")


def forget(visit: Visit) -> tuple[Any, ...]:
    visit.running = visit.course = None
    return _ready(visit, "The model is as it was. "), None, "", ""


def _ready(visit: Visit, news: str = "") -> str:
    stand_in = f"Unless you choose a corruption, the demo stream gets {_STAND_IN.in_words}."
    stream = f"The stream gets {visit.condition.in_words}." if visit.condition.severity else stand_in
    return part("notice", f"{news}Press Start. {stream}", "calm")


def _duo_for(host: Host, subject: str) -> str:
    """Only a duo has modes, so a single model gives way to the lightest pair."""
    return subject if subject in host.pairs else list(host.pairs)[-1]

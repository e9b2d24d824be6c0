"""The Adapt tab: TENT learns from a stream while the visitor watches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import gradio as gr

from stabletta.adapt.settings import TentSettings
from stabletta.choices import MODES
from stabletta.data.conditions import Condition
from stabletta.errors import StablettaError
from stabletta.evaluation.tables import TextTable
from stabletta.figures.adapting import learning_curves
from stabletta.markup import part
from stabletta.ui import controls
from stabletta.ui.answers import Answer
from stabletta.ui.chart import chart
from stabletta.ui.controls import LONG_WORK, REDRAW
from stabletta.ui.host import Host, title
from stabletta.ui.memory import release_freed_memory
from stabletta.ui.sidebar import Sidebar
from stabletta.ui.visit import Course, Visit
from stabletta.ui.work.adapting import BATCH, MOST_UPLOADS, Lesson, Update, teach

_STAND_IN = Condition("fog", 5)
_MOST_HISTORY = 200
_WAITING = "waiting"
_READY = "Press Start. Unless you choose a corruption, the demo stream gets fog at severity 5."
_SOURCES = {
    "demo": "a demo stream of crops from the example photos",
    "uploads": "your images",
    "host": "the host's labelled folder",
}


def build(host: Host, sidebar: Sidebar, tab: gr.Tab) -> None:
    sidebar.serves(tab)
    controls.heading(
        "Watch a model adapt, without labels",
        "TENT nudges the normalisation layers to make each batch's predictions more confident. Batch-stats only "
        "renormalises, and often explains most of the gain. What you adapt stays yours.",
    )
    sources = [("Demo, made from the examples", "demo"), ("My images", "uploads")]
    sources += [("The host's labelled folder", "host")] * (host.stream is not None)
    with gr.Row():
        choices = host.model_choices + [(f"Duo: {pair}", pair) for pair in host.pairs]
        subject = gr.Dropdown(choices, value=host.lightest, label="Model or duo", filterable=False, elem_id="subject")
        mode = gr.Dropdown(
            list(MODES), value="joint", label="Mode (for a duo)", filterable=False, interactive=False, elem_id="mode"
        )
        source = gr.Dropdown(sources, value="demo", label="Stream", filterable=False, elem_id="stream")
    uploads = gr.File(
        label=f"Up to {MOST_UPLOADS} varied images",
        file_count="multiple",
        height=150,
        visible=False,
        elem_id="stream-files",
    )
    with gr.Row(elem_classes="buttons"):
        start, stop, reset = gr.Button("Start", variant="primary"), gr.Button("Stop"), gr.Button("Reset")
        compare = gr.Button("Compare modes", interactive=bool(host.pairs))
    status = controls.html(part("notice", _READY, "calm"), elem_id="adapt-status")
    curves = chart(elem_id="adapt-curves")
    results = controls.html(elem_id="adapt-results")
    with gr.Accordion("Learning settings", open=False), gr.Row():
        batches = controls.slider(1, 30, 10, f"Batches of {BATCH}", elem_id="batches")
        scale = controls.slider(0.1, 50, 1, "Factor on the learning rate", 0.1)
        with gr.Column():
            guard, eta = (
                gr.Checkbox(True, label="Guard against collapse"),
                gr.Checkbox(False, label="Reliable samples only (ETA)"),
            )

    inputs = [sidebar.visit, subject, mode, source, uploads, batches, scale, guard, eta]
    outputs = [status, curves, results]
    subject.change(lambda name: gr.update(interactive=name in host.pairs), subject, mode, **REDRAW)
    source.change(lambda name: gr.update(visible=name == "uploads"), source, uploads, **REDRAW)
    for button, all_modes in ((start, False), (compare, True)):
        ticket = button.click(take_ticket, sidebar.visit, [sidebar.visit, status], **REDRAW)
        ticket.then(partial(adapt, host, all_modes), inputs, outputs, **LONG_WORK, trigger_mode="multiple")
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
    if all_modes and subject not in host.pairs:
        subject = list(host.pairs)[-1]
    settings = TentSettings(mode, rate_scale=scale, guard=guard, eta=eta)
    named = {name: replace(settings, mode=name) for name in MODES} if all_modes else {"tent": settings}
    condition = _STAND_IN if source == "demo" and not visit.condition.severity else visit.condition
    lesson = Lesson(subject, named, source, [Path(path) for path in uploads or ()], condition, visit.photo)
    course = visit.course
    if all_modes or course is None or replace(course.lesson, photo=visit.photo) != lesson:
        course = visit.course = Course(lesson)
    first, alarms = course.batches, list[str]()
    try:
        host.download(subject, lambda *_: None)
        for update in teach(host, lesson, range(first, first + batches), course.state):
            if visit.running is not ticket:
                break
            course.state, course.batches = update.state, course.batches + 1
            course.history = [*course.history[1 - _MOST_HISTORY :], dict(update.readings)]
            alarms += update.alarms
            yield _draw(lesson, course, update, first + batches, alarms)
    except StablettaError as error:
        yield part("notice", str(error), "problem"), gr.skip(), gr.skip()
    finally:
        release_freed_memory()
    # A drawing that was on its way may have covered what Stop or Reset showed.
    if visit.running is None:
        yield forget(visit) if visit.course is None else (_stopped(visit), gr.skip(), gr.skip())
    elif visit.running is ticket:
        visit.running = None


def take_ticket(visit: Visit) -> tuple[Visit, str]:
    """Outside the queue, so that Stop also reaches a run that is still waiting its turn."""
    visit.running = _WAITING
    return visit, part("notice", "Preparing the first batch…", "calm")


def halt(visit: Visit) -> Any:
    was_running, visit.running = visit.running is not None, None
    return _stopped(visit) if was_running else gr.skip()


def _stopped(visit: Visit) -> str:
    if visit.course is None or not (done := visit.course.batches):
        return part("notice", f"Stopped before the first batch. {_READY}", "calm")
    goes_on = " Start goes on from here." * (len(visit.course.lesson.settings) == 1)
    return part("notice", f"Stopped after {done} batch{'es' * (done != 1)}.{goes_on}", "calm")


def forget(visit: Visit) -> tuple[Any, ...]:
    visit.running = visit.course = None
    return part("notice", f"The model is as it was. {_READY}", "calm"), None, ""


def _draw(lesson: Lesson, course: Course, update: Update, last: int, alarms: Sequence[str]) -> tuple[Any, ...]:
    where = f"{_SOURCES[lesson.source]}, {lesson.condition.in_words}"
    progress = (
        f"Done: {last} batch{'es' * (last != 1)}" if course.batches == last else f"Batch {course.batches} of {last}"
    )
    status = part("notice", f"{progress} · {title(lesson.subject)} on PyTorch · {where}.", "calm")
    if alarms:
        status += part(
            "notice", f"The guard stepped in {len(alarms)} time{'s' * (len(alarms) > 1)}. {alarms[-1]}", "alert"
        )
    yardstick = {"demo": "Same answer as on the clean photo", "host": "Accuracy"}.get(lesson.source)
    rows = []
    for name in update.readings:
        readings = [batch[name] for batch in course.history]
        row = [name, f"{fmean(one.entropy for one in readings):.2f}", f"{fmean(one.diversity for one in readings):.0%}"]
        rows.append(row + [f"{fmean(one.accuracy or 0 for one in readings):.0%}"] * bool(yardstick))
    headings = ["Method", "Entropy", "Distinct classes per image"] + ([yardstick] if yardstick else [])
    results = ""
    if update.before is not None:
        adapted = next(iter(lesson.settings))
        columns = [
            Answer.of("Before", "plain", update.before, update.names, "unadapted"),
            Answer.of("After", "tent", update.after, update.names, f"{adapted}, batch {course.batches}"),
        ]
        results = part("heading", f"Your photo, {lesson.condition.in_words}") + part("columns", columns)
    results += part("table", TextTable("Means over the stream", headings, rows))
    series = {
        name: [(batch[name].entropy, batch[name].diversity, batch[name].accuracy) for batch in course.history]
        for name in update.readings
    }
    curves = learning_curves(series, course.batches - len(course.history) + 1, last, yardstick)
    return status, curves.to_json(), results

"""The Adapt tab: a model learns from a stream while the visitor watches."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.core.choices import MODES
from stabletta.core.errors import StablettaError
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.methods.base import Method, ModelMethod
from stabletta.methods.model_stage.adapt import Adapt
from stabletta.methods.model_stage.tent import TentMethod
from stabletta.methods.settings import setting_names, settings_in_effect
from stabletta.methods.table import table
from stabletta.methods.view_stage.plain import Plain
from stabletta.reporting.figures.style import colour_of
from stabletta.ui import pickers
from stabletta.ui.answers import Answer, Ranking
from stabletta.ui.contents import class_problems, contents_of, omissions
from stabletta.ui.host import Host
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing, explained, guarded, left_out
from stabletta.ui.screen.form import Form, html, titled
from stabletta.ui.screen.jobs import Jobs, Known, Pending
from stabletta.ui.screen.started import Started
from stabletta.ui.tabs import adapt_results
from stabletta.ui.work import adapting
from stabletta.ui.work.adapting import Adaptation, Setup
from stabletta.ui.work.archives import Contents
from stabletta.ui.work.scene import Scene
from stabletta.ui.work.streams import BATCH, StreamSource

_FILES = pickers.Picker("files", "Drop a labelled zip or many photos", ("photo", "zip"), 280)
_DEFAULT = Adapt
_STAND_IN = Condition("fog", 5)
_WHY_STAND_IN = " Clean examples leave nothing to adapt to, so the demo has fog unless you choose another corruption."
_SETTINGS = ("mode", "rate_scale", "guard", "eta")
"""The settings that have a control. Each goes to the methods that take it."""
_DEPENDS_ON = ("model", "names", "method", *_SETTINGS, "gate", "files", "stream", "folder", "corruption", "severity")
_STARTS = {"start": "Start", "compare-methods": "Compare methods", "compare-modes": "Compare modes"}
"""The buttons that start a run, or go on with the one that they started."""


def build(form: Form, host: Host) -> None:
    side, main = pickers.columns()
    with side:
        pickers.build_photo(form)
        models = pickers.model_options(host) | {one: one for one in host.pairs}
        pickers.build_settings(form, host, models, host.lightest)
        form.one_of("folder", "Folder of the zip", {}, visible=False)
    with main:
        about = "It learns from a stream of images like the ones to come. Other visitors are not affected."
        html(part("heading", "Watch a model adapt, without labels", about))
        with gr.Row(elem_classes="fields"):
            form.one_of("method", "Method", {name: name for name in _kinds()}, _DEFAULT.name, min_width=140)
            form.one_of("mode", "Mode of the duo", {name: name for name in MODES}, visible=False, min_width=140)
            form.one_of("stream", "Stream", _streams(host), visible=False, min_width=140)
            _FILES.build(form)
        form.region("summary")
        for name, default in (("started", {}), ("run", "start"), ("until", 0)):
            form.stored(name, default)
        with gr.Row(elem_classes="actions"):
            form.button("start", _STARTS["start"], variant="primary")
            form.button("stop", "Stop", interactive=False)
            form.button("reset", "Reset")
            form.button("compare-methods", _STARTS["compare-methods"])
            form.button("compare-modes", _STARTS["compare-modes"], visible=bool(host.pairs))
        for name in ("earlier", "status", "omissions", "answers"):
            form.region(name)
        form.chart("curves")
        form.region("means")
        with gr.Accordion("Learning settings", open=False):
            with gr.Row(elem_classes="sliders"):
                form.slider("batches", f"Batches to run ({BATCH} images each)", 1, 30, 10)
                form.slider("rate_scale", "Factor on the learning rate", 0.1, 50, 1, 0.1)
            with gr.Row():
                form.checkbox("guard", "Guard against collapse", True)
                form.checkbox("eta", "Reliable samples only (ETA)")
                about = "In place of its fitted temperatures. A pair that has none always uses the gate."
                form.checkbox("gate", "Weigh the pair by the gate", info=about, visible=False)


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    started = _follow(choices.next_press(), host, choices, jobs)
    yield from pickers.draw_photo(choices, jobs)
    yield from _draw_settings(host, choices)
    if started.is_outdated:
        yield "earlier", started.way_back("Your last run")
    until = min(choices["until"], adapt_results.MOST_BATCHES) if started.is_current else 0
    # The buttons answer at once, whatever is still missing below.
    yield from _draw_buttons(choices, until > 0)
    condition, after = _condition(choices), None
    try:
        subject, source, contents = pickers.subject(host, choices), *_source(host, choices, jobs)
        if contents.folders:
            condition = source.condition
            yield from pickers.draw_corruption(choices, False)
            # The first folder has one spelling, whether it was chosen or not, so that a run on it stays current.
            choices["folder"] = "" if condition == contents.folders[0] else str(condition)
            folders = titled({str(one): one.in_words for one in contents.folders})
            yield "folder", {"visible": True, "choices": folders, "value": str(condition)}
        others = [one.in_words for one in contents.folders if one != condition]
        yield "omissions", omissions(contents) + left_out("The stream is one folder of the zip. Not used", others)
        problems = class_problems(host, jobs, subject, contents)
        stream = f"{_origin(choices)}, {condition.in_words}"
        if problems or until <= 0:
            choices["until"] = 0 if started.is_current else choices["until"]
            yield from _draw_buttons(choices, False)
            yield (
                "status",
                problems or part("notice", f"Press Start to adapt on {stream}. {_about_comparing(host)}", "calm"),
            )
        else:
            setup = Setup(subject, _methods(host, choices), source, _asks_for_gate(host, choices))
            known = jobs.result(adapting.adapt, setup, until, _photo_if_any(choices))
            is_comparing = choices["run"] != "start"
            title = adapt_results.leader(setup, known.value.updates) if is_comparing else setup.methods[0][0]
            where, button = f"{host.title(subject.name)} on {stream}", _STARTS.get(choices["run"], _STARTS["start"])
            yield from _draw_buttons(choices, not known.is_final and known.problem is None)
            yield from adapt_results.draw(setup, known, until, where, title, button)
            after = partial(_after, jobs, setup, known, title)
    except (Pending, StablettaError) as reason:
        yield "status", explained(reason)
        yield from _draw_buttons(choices, until > 0 and isinstance(reason, Pending))
    yield from guarded("answers", _draw_photo(host, choices, jobs, condition, after))


def _follow(press: str, host: Host, choices: Choices, jobs: Jobs) -> Started:
    """Make the choices that a press stands for, and stop a run whose choices have changed."""
    if press == "compare-modes" and host.pairs:
        if choices["model"] not in host.pairs:
            choices["model"] = list(host.pairs)[-1]
        if "mode" not in setting_names(_kinds()[choices["method"]]):
            choices["method"] = TentMethod.name
    started, latest = _started(host, choices), jobs.latest(adapting.adapt)
    done = latest.amount if latest else 0
    if press in _STARTS:
        if not started.is_current or choices["run"] != press:
            jobs.forget(adapting.adapt)
            choices["run"], choices["until"] = press, choices["batches"]
        elif done >= choices["until"]:
            choices["until"] += choices["batches"]
        jobs.retry(adapting.adapt)
        started.record()
    elif press == "stop" or started.is_outdated:
        choices["until"] = min(choices["until"], done)
    if press == "reset" or choices["until"] <= 0:
        started.clear()
        jobs.forget(adapting.adapt)
    return started


def _started(host: Host, choices: Choices) -> Started:
    upload, names = choices.upload("files"), choices["names"] * host.takes_names(choices["model"])
    stream = (upload.key, choices["folder"]) if upload else _origin(choices)
    inputs = choices["model"], names, _built(host, choices, _kinds()[choices["method"]]), stream
    return Started(choices, "started", (inputs, _condition(choices), _asks_for_gate(host, choices)), _DEPENDS_ON)


def _asks_for_gate(host: Host, choices: Choices) -> bool:
    return choices["gate"] and choices["model"] in host.pairs


def _draw_settings(host: Host, choices: Choices) -> Drawing:
    yield from pickers.draw_settings(host, choices)
    if _is_demo(choices):
        yield from pickers.draw_corruption(choices, instead_of_none=f"The demo's {_STAND_IN.in_words}")
    kind, is_pair = _kinds()[choices["method"]], choices["model"] in host.pairs
    for name in _SETTINGS:
        yield name, {"visible": name in setting_names(kind) and (name != "mode" or is_pair)}
    yield "gate", {"visible": is_pair}
    yield "folder", {"visible": False}
    yield "stream", {"visible": host.stream is not None and not choices["files"]}
    yield "summary", part("note", f"{kind.summary}.{_WHY_STAND_IN * _needs_stand_in(choices)}")
    yield "files", _FILES.draw(choices, hint="" if choices["files"] else f"Until then: {_origin(choices)}")


def _about_comparing(host: Host) -> str:
    modes = (
        " “Compare modes” is the experiment of Dynamic Duos: it takes a pair of models, and lets it learn in six ways."
    )
    return "“Compare methods” runs every method on the same stream." + modes * bool(host.pairs)


def _draw_buttons(choices: Choices, is_running: bool) -> Drawing:
    for name in _STARTS:
        yield name, {"interactive": not (is_running and choices["run"] == name)}
    yield "stop", {"interactive": is_running}


def _kinds() -> dict[str, type[ModelMethod]]:
    """Return the model-stage methods by name, the default one first."""
    return {_DEFAULT.name: _DEFAULT} | {name: kind for name, kind in table().items() if issubclass(kind, ModelMethod)}


def _built(host: Host, choices: Choices, kind: type[ModelMethod], **own: Any) -> ModelMethod:
    # A control that is hidden has no say.
    shown = {*setting_names(kind)} & {*setting_names(_kinds()[choices["method"]])} & {*_SETTINGS}
    return kind(**settings_in_effect(kind(**choices.of(shown) | own), choices["model"] in host.pairs))


def _methods(host: Host, choices: Choices) -> tuple[tuple[str, Method], ...]:
    built, chosen = partial(_built, host, choices), _kinds()[choices["method"]]
    if choices["run"] == "compare-modes" and choices["model"] in host.pairs and "mode" in setting_names(chosen):
        return tuple((mode, built(chosen, mode=mode)) for mode in MODES)
    others = map(built, _kinds().values()) if choices["run"] == "compare-methods" else built(chosen).controls()
    return tuple({method.name: method for method in [built(chosen), *others]}.items())


def _streams(host: Host) -> dict[str, str]:
    return ({"host": "The host's folder"} if host.stream else {}) | {"demo": "Demo"}


def _is_demo(choices: Choices) -> bool:
    return not choices["files"] and choices["stream"] == "demo"


def _origin(choices: Choices) -> str:
    if choices["files"]:
        return "your images"
    return "crops of the examples" if _is_demo(choices) else "the host's labelled folder"


def _needs_stand_in(choices: Choices) -> bool:
    return pickers.condition(choices) == CLEAN and _is_demo(choices)


def _condition(choices: Choices) -> Condition:
    return _STAND_IN if _needs_stand_in(choices) else pickers.condition(choices)


def _source(host: Host, choices: Choices, jobs: Jobs) -> tuple[StreamSource, Contents]:
    files, condition = choices.files("files"), _condition(choices)
    if not files:
        return StreamSource(None if _is_demo(choices) else host.stream, condition=condition), Contents(0)
    if all(path.suffix.lower() != ".zip" for path in files):
        photos = tuple(sorted(files, key=lambda path: path.name))
        contents = contents_of(jobs, photos)
        return StreamSource(None, photos, condition, frozenset(contents.unreadable)), contents
    if len(files) > 1:
        raise StablettaError("Choose one zip, or photos without a zip.")
    contents = contents_of(jobs, files[0])
    if contents.folders:
        condition = next((one for one in contents.folders if str(one) == choices["folder"]), contents.folders[0])
    return StreamSource(files[0], (), condition, frozenset(contents.unreadable)), contents


def _photo_if_any(choices: Choices) -> Path | None:
    try:
        return pickers.photo(choices)
    except (Pending, StablettaError):
        return None


def _draw_photo(
    host: Host, choices: Choices, jobs: Jobs, condition: Condition, after: Callable[[Path], Answer] | None
) -> Drawing:
    scene = Scene(pickers.photo(choices), condition)
    seen, before = jobs.result(adapting.answer_before, adapting.Before(pickers.subject(host, choices), scene)).value
    empty = Answer("After", colour_of(choices["method"]), Ranking(), "once it has adapted")
    answers = [
        Answer("Before", colour_of(Plain.name), before, adapting.UNADAPTED),
        after(scene.photo) if after else empty,
    ]
    yield "answers", part("heading", f"Your photo, {condition.in_words}") + part("columns", answers, seen, before)


def _after(jobs: Jobs, setup: Setup, known: Known[Adaptation], title: str, photo: Path) -> Answer:
    """Return the card of one of a run's methods."""
    run, last = known.value, known.value.updates[-1]
    note = f"{title} after batch {run.amount}" + ", with an alarm" * bool(last.readings[title].alarm)
    card = partial(Answer, "After", adapt_results.colour(title), note=note)
    if last.photo == photo:
        return card(last.answers[title])
    # While the run goes on, its next batch brings the answer.
    if known.is_final or known.problem:
        with suppress(Pending):
            asked = adapting.After(setup, title, run.amount, photo, run.states[title], run.windows.get(title))
            return card(jobs.result(adapting.answer_after, asked).value)
    return card(Ranking(), waiting=adapting.answer_after.doing)

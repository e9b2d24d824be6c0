"""The Adapt tab: a model learns from a stream while the visitor watches."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.core.choices import MODES
from stabletta.core.errors import StablettaError
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.methods.base import Method, ModelMethod
from stabletta.methods.model_stage.adapt import Adapt
from stabletta.methods.settings import setting_names, settings_in_effect
from stabletta.methods.table import table
from stabletta.methods.view_stage.plain import Plain
from stabletta.ui import pickers
from stabletta.ui.answers import Answer, Ranking
from stabletta.ui.host import Host
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices, stamp
from stabletta.ui.screen.drawing import Button, Drawing, explained, guarded
from stabletta.ui.screen.form import Form, html
from stabletta.ui.screen.jobs import Jobs, Pending
from stabletta.ui.tabs import adapt_results
from stabletta.ui.work import adapting, archives
from stabletta.ui.work.adapting import Adaptation, Setup
from stabletta.ui.work.scene import Scene
from stabletta.ui.work.streams import BATCH, StreamSource

_FILES = pickers.Picker("files", "Drop a labelled zip or many photos", f"{pickers.IMAGES},.zip", 280)
_DEFAULT = Adapt
_STAND_IN = Condition("fog", 5)
_WHY_STAND_IN = " Clean examples leave nothing to adapt to, so they get fog until you choose a corruption."
_MOST_BATCHES = 200
_SETTINGS = ("mode", "rate_scale", "guard", "eta")
"""The settings that have a control. Each goes to the methods that take it."""


def build(form: Form, host: Host) -> None:
    side, main = pickers.columns()
    with side:
        pickers.build_photo(form)
        models = pickers.model_options(host) | {one: one for one in host.pairs}
        pickers.build_settings(form, host, models, host.lightest)
    with main:
        about = "It learns from a stream of images like the ones to come. Other visitors are not affected."
        html(part("heading", "Watch a model adapt, without labels", about))
        with gr.Row(elem_classes="fields"):
            form.one_of("method", "Method", {name: name for name in _kinds()}, _DEFAULT.name, min_width=140)
            form.one_of("mode", "Mode of the duo", {name: name for name in MODES}, visible=False, min_width=140)
            if host.stream is not None:
                form.one_of("stream", "Stream", {"host": "The host's folder", "demo": "Demo"}, min_width=140)
            _FILES.build(form)
        form.region("summary")
        for name, default in (("started", ""), ("comparing", ""), ("until", 0)):
            form.stored(name, default)
        for name in ("buttons", "status", "answers"):
            form.region(name)
        form.region("curves", chart=True)
        form.region("means")
        with gr.Accordion("Learning settings", open=False):
            with gr.Row(elem_classes="sliders"):
                form.slider("batches", f"Batches of {BATCH}", 1, 30, 10)
                form.slider("rate_scale", "Factor on the learning rate", 0.1, 50, 1, 0.1)
            with gr.Row():
                form.checkbox("guard", "Guard against collapse", True)
                form.checkbox("eta", "Reliable samples only (ETA)")


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    yield from pickers.draw_photo(choices, jobs)
    yield from pickers.draw_settings(host, choices)
    kind, pair = _kinds()[choices["method"]], choices["model"] in host.pairs
    for name in _SETTINGS:
        yield name, {"visible": name in setting_names(kind) and (name != "mode" or pair)}
    yield "summary", part("note", f"{kind.summary}.{_WHY_STAND_IN if _needs_stand_in(host, choices) else ''}")
    yield "files", _FILES.draw(choices, hint="" if choices["files"] else f"Until then: {_origin(host, choices)}")
    subject, methods = pickers.subject(host, choices), _methods(choices, pair, choices["comparing"])
    is_current = choices["started"] == _stamp(host, choices, choices["comparing"])
    until = min(choices["until"], _MOST_BATCHES) if is_current else 0
    # The buttons answer at once, whatever is still missing below.
    yield "buttons", _buttons(host, choices, 0, until)
    run, setup = Adaptation(), None
    try:
        setup = Setup(subject, methods, _source(host, choices, jobs))
        if until > 0:
            run = jobs.result(adapting.adapt, setup, until, photo=_photo_if_any(choices)).value
        else:
            jobs.forget(adapting.adapt)
        updates = run.updates[:until]
        yield "buttons", _buttons(host, choices, len(updates), until)
        stream = f"{_origin(host, choices)}, {_condition(host, choices).in_words}"
        if updates:
            where = f"{host.title(subject.name)} on {stream}"
            yield from adapt_results.draw(setup, updates, until, where, _omission(setup, jobs))
        else:
            yield "status", _ready(choices, stream) + _omission(setup, jobs)
    except (Pending, StablettaError) as reason:
        yield "status", explained(reason)
        yield "buttons", _buttons(host, choices, 0, until if isinstance(reason, Pending) else 0)
    yield from guarded("answers", _draw_photo(host, choices, jobs, setup, run, until))


def _kinds() -> dict[str, type[ModelMethod]]:
    """Return the model-stage methods by name, the default one first."""
    return {_DEFAULT.name: _DEFAULT} | {name: kind for name, kind in table().items() if issubclass(kind, ModelMethod)}


def _methods(choices: Choices, pair: bool, comparing: str) -> tuple[tuple[str, Method], ...]:
    def built(kind: type[ModelMethod], **own: Any) -> ModelMethod:
        # A control that is hidden has no say.
        shown = {*setting_names(kind)} & {*setting_names(chosen)} & {*_SETTINGS}
        method = kind(**{name: choices[name] for name in shown} | own)
        return kind(**settings_in_effect(method, pair))

    chosen = _kinds()[choices["method"]]
    if comparing == "modes" and _has_modes(chosen, pair):
        return tuple((mode, built(chosen, mode=mode)) for mode in dict.fromkeys([choices["mode"], *MODES]))
    others = map(built, _kinds().values()) if comparing == "methods" else built(chosen).controls()
    return tuple({method.name: method for method in [built(chosen), *others]}.items())


def _has_modes(kind: type[ModelMethod], pair: bool) -> bool:
    return pair and "mode" in setting_names(kind)


def _stamp(host: Host, choices: Choices, comparing: str) -> str:
    methods = _methods(choices, choices["model"] in host.pairs, comparing)
    stream = choices["files"] or _origin(host, choices)
    return stamp(pickers.subject(host, choices), methods, stream, _condition(host, choices))


def _buttons(host: Host, choices: Choices, done: int, until: int) -> str:
    def start(comparing: str) -> dict[str, Any] | None:
        so_far = done if comparing == choices["comparing"] else 0
        if so_far >= _MOST_BATCHES or (done < until and comparing == choices["comparing"]):
            return None
        started = _stamp(host, choices, comparing)
        return {"started": started, "comparing": comparing, "until": so_far + choices["batches"]}

    buttons = {
        "start": Button("Start", start(""), "primary"),
        "stop": Button("Stop", {"until": done} if done < until else None),
        "reset": Button("Reset", {"started": "", "comparing": "", "until": 0}),
        "compare-methods": Button("Compare methods", start("methods")),
    }
    if _has_modes(_kinds()[choices["method"]], choices["model"] in host.pairs):
        buttons["compare-modes"] = Button("Compare modes", start("modes"))
    return part("actions", buttons)


def _is_demo(host: Host, choices: Choices) -> bool:
    return not choices["files"] and (host.stream is None or choices["stream"] == "demo")


def _origin(host: Host, choices: Choices) -> str:
    if choices["files"]:
        return "your images"
    return "crops of the examples" if _is_demo(host, choices) else "the host's labelled folder"


def _needs_stand_in(host: Host, choices: Choices) -> bool:
    return pickers.condition(choices) == CLEAN and _is_demo(host, choices)


def _condition(host: Host, choices: Choices) -> Condition:
    return _STAND_IN if _needs_stand_in(host, choices) else pickers.condition(choices)


def _source(host: Host, choices: Choices, jobs: Jobs) -> StreamSource:
    files, source = _FILES.files(choices), StreamSource(condition=_condition(host, choices))
    if not files:
        return source if _is_demo(host, choices) else replace(source, data=host.stream)
    if all(path.suffix.lower() != ".zip" for path in files):
        return replace(source, photos=tuple(sorted(files, key=lambda path: path.name)))
    if len(files) > 1:
        raise StablettaError("Choose one zip, or photos without a zip.")
    jobs.result(archives.look_inside, files[0])
    return replace(source, data=files[0])


def _omission(setup: Setup, jobs: Jobs) -> str:
    data = setup.source.data
    omission = jobs.result(archives.look_inside, data).value.omission if data and data.is_file() else ""
    return part("notice", omission, "alert") if omission else ""


def _ready(choices: Choices, stream: str) -> str:
    is_outdated = choices["started"] and choices["until"] > 0
    news = "The choices have changed, so the last run no longer applies. " if is_outdated else ""
    return part("notice", f"{news}Press Start to adapt on {stream}.", "alert" if news else "calm")


def _photo_if_any(choices: Choices) -> Path | None:
    try:
        return pickers.photo(choices)
    except (Pending, StablettaError):
        return None


def _draw_photo(host: Host, choices: Choices, jobs: Jobs, setup: Setup | None, run: Adaptation, until: int) -> Drawing:
    scene = Scene(pickers.photo(choices), _condition(host, choices))
    seen, before = jobs.result(adapting.answer_before, adapting.Before(pickers.subject(host, choices), scene)).value
    after, done = Answer("After", choices["method"], Ranking(), "once it has adapted"), min(run.amount, until)
    if setup is not None and done:
        last, title = run.updates[done - 1], setup.methods[0][0]
        alarm = ", with an alarm" if last.readings[title].alarm else ""
        after = replace(after, note=f"{title} after batch {done}{alarm}")
        with suppress(Pending):
            if last.answer is not None and last.photo == scene.photo:
                after = replace(after, ranking=last.answer)
            elif done == until:
                asked, state = adapting.After(setup, done, scene.photo), run.states[0] if run.amount == done else None
                after = replace(after, ranking=jobs.result(adapting.answer_after, asked, state=state).value)
    answers = [Answer("Before", Plain.name, before, adapting.UNADAPTED), after]
    yield "answers", part("heading", f"Your photo, {scene.condition.in_words}") + part("columns", answers, seen, before)

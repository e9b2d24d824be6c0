"""The Evaluate tab: from a labelled zip to a comparison of chosen methods."""

from functools import cache

import gradio as gr

from stabletta.core.errors import StablettaError
from stabletta.core.paths import ASSETS
from stabletta.core.storage import read_json
from stabletta.core.text import counted, listing
from stabletta.evaluation.summary import FORMAT as SUMMARY_FORMAT
from stabletta.imaging.conditions import CLEAN
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.table import table
from stabletta.methods.view_stage.auto import Auto
from stabletta.methods.view_stage.plain import Plain
from stabletta.methods.view_stage.stable import Stable
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.results import audit_bars
from stabletta.reporting.tables import audit_table
from stabletta.ui import pickers
from stabletta.ui.contents import class_problems, contents_of, omissions
from stabletta.ui.host import Host, Subject
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing
from stabletta.ui.screen.form import Form
from stabletta.ui.screen.jobs import Jobs
from stabletta.ui.screen.started import Started, buttons
from stabletta.ui.work import archives, scoring

_ZIP = pickers.Picker("zip", "Drop a zip with one folder for each class", ("zip",))
_SETTINGS = ("methods", "order", "n", "mask")
_ABOUT = (
    "Score chosen methods on your images",
    "Each is scored beside the plain model. The report says which to use, what it gains and what it costs.",
)


def build(form: Form, host: Host) -> None:
    side, main = pickers.columns()
    with side:
        _ZIP.build(form)
        pickers.build_settings(form, host, pickers.model_options(host), host.lightest)
        offered = [name for name, kind in table().items() if "pair" not in kind.needs and kind is not Plain]
        form.some_of("methods", "Methods, beside plain", offered, [Auto.name, Stable.name, Coherent.name])
        form.region("summaries")
        with gr.Accordion("Settings", open=False):
            form.one_of("order", "Order", {name: name for name in ("shuffled", "sorted", "bursts:5")})
            form.slider("n", "Views (N)", 1, 32, 8, info="Mixed with batch-mates.")
            form.checkbox("mask", "Predict only the classes in the zip")
    with main:
        form.stored("started", {})
        form.region("about")
        with gr.Row(elem_classes="actions"):
            form.button("start", "Start", variant="primary")
            form.button("stop", "Stop", interactive=False)
        for name in ("earlier", "status", "omissions", "report"):
            form.region(name)
        form.chart("audit")
        form.region("audit-table")


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    limits = f"Up to {archives.MOST_IMAGES} images and {_ZIP.megabytes} MB"
    yield "zip", _ZIP.draw(choices, hint="" if choices["zip"] else limits)
    yield from pickers.draw_corruption(choices)
    yield "about", part("heading", *_ABOUT)
    yield "summaries", part("meanings", {name: table()[name].summary for name in choices["methods"]})
    upload = choices.upload("zip")
    inputs = upload and upload.key, choices.of(["model", *_SETTINGS]), pickers.condition(choices)
    started = Started(choices, "started", inputs, ["zip", "model", *_SETTINGS, "corruption", "severity"])
    yield from started.follow(jobs, scoring.compare_methods, "Your report", may_start=bool(upload))
    try:
        yield from buttons(can_start=not started.is_current, can_stop=started.is_current)
        yield from _draw_comparison(host, choices, jobs, started)
    except StablettaError:
        yield from buttons(can_start=True, can_stop=False)
        raise


def _draw_comparison(host: Host, choices: Choices, jobs: Jobs, started: Started) -> Drawing:
    files = choices.files("zip")
    if not started.is_current:
        yield from _audit()
    if not files:
        yield "status", part("notice", f"Upload a zip first. {_naming(host, choices)}", "calm")
        return
    contents = contents_of(jobs, files[0])
    yield "omissions", omissions(contents)
    if contents.folders:
        yield from pickers.draw_corruption(choices, False)
    subject = Subject(choices["model"], contents.classes if host.takes_names(choices["model"]) else ())
    problems = class_problems(host, jobs, subject, contents)
    if problems:
        started.clear()
        yield from buttons(can_start=False, can_stop=False)
        yield "status", problems
    elif not started.is_current:
        yield "status", part("notice", f"{_in_words(contents)}. Press Start.", "calm")
    else:
        condition = CLEAN if contents.folders else pickers.condition(choices)
        asked = scoring.Comparison(files[0], subject, condition=condition, **choices.of(_SETTINGS))
        yield "report", part("report", jobs.result(scoring.compare_methods, asked).value)
        yield from buttons(can_start=False, can_stop=False)


def _in_words(contents: archives.Contents) -> str:
    held = f"{counted(contents.usable, 'image')} of {counted(len(contents.classes), 'class', 'es')}"
    folders = listing([folder.in_words for folder in contents.folders])
    return f"{held}, in folders that are each scored: {folders}" if folders else held


def _naming(host: Host, choices: Choices) -> str:
    if host.takes_names(choices["model"]):
        return "Its folders' names, in words, become the model's categories."
    return "Name its folders as the model names its classes, or by their numbers. A labels.csv in it works too."


@cache
def _audit() -> list[tuple[str, str | Chart]]:
    audit = read_json(ASSETS / "audit.json", "the measured audit", SUMMARY_FORMAT)
    finding = "What we measured: StableTTA's gain comes from the order of the images"
    chart = Chart(finding, audit_bars(audit["runs"]), f"On {audit['data']}.")
    return [("audit", chart), ("audit-table", part("table", audit_table(audit["runs"])))]

"""The Evaluate tab: from a labelled zip to a recipe, or to a comparison of chosen methods."""

from functools import cache
from pathlib import Path

import gradio as gr

from stabletta.core.paths import ASSETS
from stabletta.core.storage import read_json
from stabletta.evaluation.summary import FORMAT as SUMMARY_FORMAT
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.table import table
from stabletta.methods.view_stage.auto import Auto
from stabletta.methods.view_stage.plain import Plain
from stabletta.methods.view_stage.stable import Stable
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.results import audit_bars
from stabletta.reporting.tables import audit_table
from stabletta.tuning.findings import Goal
from stabletta.ui import pickers
from stabletta.ui.host import Host, Subject
from stabletta.ui.markup import counted, download, part
from stabletta.ui.refusals import in_app_terms
from stabletta.ui.screen.choices import Choices, stamp
from stabletta.ui.screen.drawing import Button, Drawing, guarded
from stabletta.ui.screen.form import Form
from stabletta.ui.screen.jobs import Jobs
from stabletta.ui.work import archives, recipes, scoring
from stabletta.ui.work.scene import Scene

_ZIP = pickers.Picker("zip", "Drop a zip with one folder for each class", ".zip")
_TASKS = {"tune": "Find a recipe", "compare": "Compare methods"}
_SETTINGS = {
    "tune": ("budget", "max_error", "per_image", "only_labelled"),
    "compare": ("methods", "order", "n", "mask"),
}
_ABOUT = {
    "tune": (
        "Find what makes the model better on your images",
        "From a few hundred labelled images, it picks the best chain of methods, checks the gain on images that had no "
        "part in the choice, and learns when an answer is sure. You get a recipe to download.",
    ),
    "compare": (
        "Score chosen methods on your images",
        "Each is scored beside the plain model. The report says which to use, what it gains and what it costs.",
    ),
}


def build(form: Form, host: Host) -> None:
    side, main = pickers.columns()
    with side:
        form.stored("task")
        form.region("tasks")
        _ZIP.build(form)
        pickers.build_settings(form, host, pickers.model_options(host), host.lightest)
        offered = [name for name, kind in table().items() if "pair" not in kind.needs and kind is not Plain]
        usual = [Auto.name, Stable.name, Coherent.name]
        form.some_of("methods", "Methods, beside plain", offered, usual, visible=False)
        form.region("summaries")
        with gr.Accordion("Settings", open=False):
            form.slider("budget", "Passes for an image", 1, 8, Goal.budget)
            about = "The most that may be wrong."
            form.slider("max_error", "Errors when sure, %", 1, 50, 100 * Goal.max_error, info=about)
            about = "Leaves out methods that need a whole set, so that the recipe can be exported."
            form.checkbox("per_image", "One photo at a time", info=about)
            about = "The model's other classes never occur, so the recipe need not spare them."
            form.checkbox("only_labelled", "Only the zip's classes occur", info=about)
            orders = ("shuffled", "sorted", "bursts:5")
            form.one_of("order", "Order", {name: name for name in orders}, visible=False)
            form.slider("n", "Views (N)", 1, 32, 8, info="Mixed with batch-mates.", visible=False)
            form.checkbox("mask", "Predict only the classes in the zip", visible=False)
    with main:
        for task in _TASKS:
            form.stored(f"started_{task}")
        for name in ("about", "buttons", "status", "recipe"):
            form.region(name)
        with gr.Row(elem_id="trial"):
            pickers.build_photo(form)
            form.region("answer")
        form.region("report")
        form.region("audit", chart=True)
        form.region("audit-table")


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    task = "compare" if choices["task"] == "compare" else "tune"
    is_tuning = task == "tune"
    yield "tasks", part("options", "", [Button(_TASKS[one], {"task": one}, "active" * (one == task)) for one in _TASKS])
    limits = f"Up to {archives.MOST_IMAGES} images and {_ZIP.megabytes} MB"
    yield "zip", _ZIP.draw(choices, hint="" if choices["zip"] else limits)
    yield from pickers.draw_settings(host, choices)
    yield from ((name, {"visible": one == task}) for one, names in _SETTINGS.items() for name in names)
    yield "names", {"visible": False}
    yield "corruption", {"visible": not is_tuning}
    yield "about", part("heading", *_ABOUT[task])
    if is_tuning:
        yield "severity", {"visible": False}
    else:
        yield "summaries", part("meanings", {name: table()[name].summary for name in choices["methods"]})
    settings = [choices[name] for name in _SETTINGS[task]] + [pickers.condition(choices)] * (not is_tuning)
    current = stamp(choices["zip"], choices["model"], settings)
    is_started = choices[f"started_{task}"] == current
    start = Button("Start", {f"started_{task}": current} if choices["zip"] and not is_started else None, "primary")
    stop = Button("Stop", {f"started_{task}": ""})
    yield "buttons", part("actions", {"evaluate": start})
    files = _ZIP.files(choices)
    if not files:
        yield "status", part("notice", f"Upload a zip first. {_naming(host, choices)}", "calm")
        yield from () if is_tuning else _audit()
        return
    archive = files[0]
    contents = jobs.result(archives.look_inside, archive).value
    omission = part("notice", contents.omission, "alert") if contents.omission else ""
    if not is_started:
        held = f"{counted(contents.images, 'image')} of {counted(len(contents.classes), 'class', 'es')}"
        yield "status", part("notice", f"{held}. Press Start.", "calm") + omission
        yield from () if is_tuning else _audit()
        return
    subject = Subject(choices["model"], contents.classes if host.takes_names(choices["model"]) else ())
    yield "buttons", part("actions", {"evaluate": start, "stop-evaluating": stop})
    if is_tuning:
        yield from _draw_recipe(choices, jobs, archive, subject, omission)
    else:
        report = jobs.result(scoring.compare_methods, scoring.Comparison(archive, subject, *settings)).value
        yield from [("status", omission), ("report", part("report", report))]
    yield "buttons", ""


def _draw_recipe(choices: Choices, jobs: Jobs, archive: Path, subject: Subject, omission: str) -> Drawing:
    rules = choices["budget"], choices["max_error"] / 100, choices["per_image"], choices["only_labelled"]
    search = recipes.Search(archive, subject, *rules)
    found = jobs.result(recipes.find_recipe, search).value
    headline, *lines = map(in_app_terms, found.verdict)
    yield "status", part("conclusion", headline, lines) + omission
    use = "stabletta predict PHOTOS --recipe recipe.json"
    link = download("Download the recipe", "recipe.json", found.file)
    yield "recipe", part("recipe", found.recipe.steps, link, use) + part("section", "Try it on a photo", "")
    yield "report", part("section", "The full report", "") + part("report", found.report)
    yield from pickers.draw_photo(choices, jobs)

    def answer() -> Drawing:
        trial = recipes.RecipeTrial(Scene(pickers.photo(choices)), subject, found.recipe)
        seen, *answers = jobs.result(recipes.try_recipe, trial).value
        yield "answer", part("headline", seen, answers)

    yield from guarded("answer", answer())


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

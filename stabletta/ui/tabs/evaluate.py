"""The Evaluate tab: from a labelled zip to a recipe, or to a comparison of chosen methods."""

from functools import cache
from typing import Any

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
from stabletta.tuning.findings import Goal
from stabletta.tuning.tune import TREE_REFUSED
from stabletta.ui import pickers
from stabletta.ui.contents import class_problems, contents_of, omissions
from stabletta.ui.host import Host, Subject
from stabletta.ui.markup import download, part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing, Shortcut, guarded
from stabletta.ui.screen.form import Form
from stabletta.ui.screen.jobs import Jobs
from stabletta.ui.screen.started import Started
from stabletta.ui.work import archives, recipes, scoring
from stabletta.ui.work.computation import Computation
from stabletta.ui.work.scene import Scene

_ZIP = pickers.Picker("zip", "Drop a zip with one folder for each class", ("zip",))
_TASKS = {"tune": "Find a recipe", "compare": "Compare methods"}
_WORK: dict[str, Computation[Any]] = {"tune": recipes.find_recipe, "compare": scoring.compare_methods}
_SETTINGS = {
    "tune": ("budget", "max_error", "per_image", "only_labelled_classes"),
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
            form.checkbox("only_labelled_classes", "Only the zip's classes occur", info=about)
            orders = ("shuffled", "sorted", "bursts:5")
            form.one_of("order", "Order", {name: name for name in orders}, visible=False)
            form.slider("n", "Views (N)", 1, 32, 8, info="Mixed with batch-mates.", visible=False)
            form.checkbox("mask", "Predict only the classes in the zip", visible=False)
    with main:
        for task in _TASKS:
            form.stored(f"started_{task}", {})
        form.region("about")
        with gr.Row(elem_classes="actions"):
            form.button("start", "Start", variant="primary")
            form.button("stop", "Stop", interactive=False)
        for name in ("earlier", "status", "omissions", "recipe"):
            form.region(name)
        with gr.Row(elem_id="trial"):
            pickers.build_photo(form)
            form.region("answer")
        form.region("report")
        form.chart("audit")
        form.region("audit-table")


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    press, task = choices.next_press(), "compare" if choices["task"] == "compare" else "tune"
    yield from _draw_settings(choices, task)
    work = _WORK[task]
    for other in {*_WORK.values()} - {work}:
        jobs.keep(other)
    started = _started(choices, task)
    if press == "start" and choices["zip"]:
        if not started.is_current:
            jobs.forget(work)
        jobs.retry(work)
        started.record()
    elif press == "stop":
        started.clear()
    elif started.is_outdated and jobs.latest(work) is None:
        started.abandon()
    try:
        yield from _draw_buttons(can_start=not started.is_current, can_stop=started.is_current)
        yield from _draw_task(host, choices, jobs, task, started)
    except StablettaError:
        yield from _draw_buttons(can_start=True, can_stop=False)
        raise


def _draw_settings(choices: Choices, task: str) -> Drawing:
    tasks = [Shortcut(title, {"task": one}, "active" * (one == task)) for one, title in _TASKS.items()]
    yield "tasks", part("options", "", tasks)
    limits = f"Up to {archives.MOST_IMAGES} images and {_ZIP.megabytes} MB"
    yield "zip", _ZIP.draw(choices, hint="" if choices["zip"] else limits)
    yield from ((name, {"visible": one == task}) for one, names in _SETTINGS.items() for name in names)
    yield from pickers.draw_corruption(choices, task == "compare")
    yield "about", part("heading", *_ABOUT[task])
    if task == "compare":
        yield "summaries", part("meanings", {name: table()[name].summary for name in choices["methods"]})


def _started(choices: Choices, task: str) -> Started:
    upload, corruption = choices.upload("zip"), ("corruption", "severity") * (task == "compare")
    inputs = upload and upload.key, choices.of(["model", *_SETTINGS[task]]), corruption and pickers.condition(choices)
    return Started(choices, f"started_{task}", inputs, ["zip", "model", *_SETTINGS[task], *corruption])


def _draw_buttons(can_start: bool, can_stop: bool) -> Drawing:
    yield "start", {"interactive": can_start}
    yield "stop", {"interactive": can_stop}


def _draw_task(host: Host, choices: Choices, jobs: Jobs, task: str, started: Started) -> Drawing:
    if started.is_outdated:
        yield "earlier", started.way_back("Your recipe" if task == "tune" else "Your report")
    elif started.is_abandoned:
        yield "earlier", part("notice", "The choices have changed, so the last run was stopped.", "alert")
    files = choices.files("zip")
    if task == "compare" and not started.is_current:
        yield from _audit()
    if not files:
        yield "status", part("notice", f"Upload a zip first. {_naming(host, choices)}", "calm")
        return
    contents = contents_of(jobs, files[0])
    yield "omissions", omissions(contents)
    if contents.folders:
        yield from pickers.draw_corruption(choices, False)
        if task == "tune":
            raise StablettaError(TREE_REFUSED)
    subject = Subject(choices["model"], contents.classes if host.takes_names(choices["model"]) else ())
    problems = class_problems(host, jobs, subject, contents)
    if problems:
        started.clear()
        yield from _draw_buttons(can_start=False, can_stop=False)
        yield "status", problems
    elif not started.is_current:
        yield "status", part("notice", f"{_in_words(contents)}. Press Start.", "calm")
    elif task == "tune":
        goal = Goal(choices["budget"], choices["max_error"] / 100, **choices.of(["per_image", "only_labelled_classes"]))
        found = jobs.result(recipes.find_recipe, recipes.Search(files[0], subject, goal)).value
        yield from _draw_buttons(can_start=False, can_stop=False)
        yield from _draw_recipe(choices, jobs, subject, found)
    else:
        condition = CLEAN if contents.folders else pickers.condition(choices)
        asked = scoring.Comparison(files[0], subject, condition=condition, **choices.of(_SETTINGS[task]))
        yield "report", part("report", jobs.result(scoring.compare_methods, asked).value)
        yield from _draw_buttons(can_start=False, can_stop=False)


def _in_words(contents: archives.Contents) -> str:
    held = f"{counted(contents.usable, 'image')} of {counted(len(contents.classes), 'class', 'es')}"
    folders = listing([folder.in_words for folder in contents.folders])
    return f"{held}, in folders that are each scored: {folders}" if folders else held


def _draw_recipe(choices: Choices, jobs: Jobs, subject: Subject, found: recipes.Found) -> Drawing:
    yield "status", part("conclusion", found.verdict[0], found.verdict[1:])
    link = download("Download the recipe", "recipe.json", found.file)
    yield "recipe", part("recipe", found.recipe.steps, link) + part("section", "Try it on a photo", "")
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

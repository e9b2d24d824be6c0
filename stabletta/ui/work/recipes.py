"""Find a recipe on an uploaded zip, and put a photo to a recipe."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from stabletta.core.paths import cached_in, scratch_cache
from stabletta.core.text import counted
from stabletta.data.conditions import Data
from stabletta.imaging.thumbnails import data_uri
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.pipeline import PLAIN, Pipeline, run_batch
from stabletta.inference.recipe import BESIDE, Recipe
from stabletta.inference.set_stages import finish
from stabletta.inference.store import Store
from stabletta.methods.view_stage.auto import Auto
from stabletta.models.model import Model
from stabletta.reporting.figures.style import colour_of
from stabletta.reporting.tuning_report import render_tuning
from stabletta.reporting.verdict import verdict
from stabletta.tuning.findings import Goal
from stabletta.tuning.search import TRIALS_SHARE, Trials, choose_recipe, run_trials
from stabletta.ui.answers import Answer, Ranking, plain_answer
from stabletta.ui.host import Host, Subject, is_local
from stabletta.ui.wording import in_app_terms
from stabletta.ui.work.computation import LONG, SHORT, Progress, Turn, Updates, computation
from stabletta.ui.work.reporting import with_progress
from stabletta.ui.work.running import model_work, on_device
from stabletta.ui.work.scene import Scene

_SEARCHING = "Searching for a recipe…"


@dataclass(frozen=True)
class Search:
    """What a visitor asks of a search."""

    archive: Path
    subject: Subject
    goal: Goal


@dataclass(frozen=True)
class Found:
    """A search's recipe, with its file, its verdict and its report."""

    recipe: Recipe
    file: bytes
    verdict: list[str]
    report: str


@computation(LONG, _SEARCHING)
def find_recipe(host: Host, search: Search, turn: Turn) -> Updates[Found]:
    """Yield the recipe. Only the trials run passes, so a GPU is given back before the choice among them."""
    for update in _try_chains(host, search, turn):
        if isinstance(update, Progress):
            yield update
        else:
            trials = update
    choose = partial(choose_recipe, host.model(search.subject), trials, search.goal)
    findings = yield from with_progress(_SEARCHING, choose, start=TRIALS_SHARE)
    names = zip(findings.recipe.members, host.member_names(search.subject.name), strict=False)
    members = tuple(replace(one, name=BESIDE * is_local(host.place(name)) + name) for one, name in names)
    recipe = replace(findings.recipe, members=members, loaded=None)
    file = turn.folder / "recipe.json"
    recipe.save(file)
    report = render_tuning(replace(findings, recipe=recipe), in_app_terms)
    yield Found(recipe, file.read_bytes(), list(map(in_app_terms, verdict(findings))), report)


@on_device(LONG, _SEARCHING)
def _try_chains(model: Model, search: Search, turn: Turn) -> Updates[Trials]:
    def run(advance: Advance) -> Trials:
        # The model's own engine is the host's to keep, but nothing that comes of a visitor's pictures is.
        model.lead.engine()
        with cached_in(turn.folder, "store", "compiled"):
            driver = Driver(model.device, Store(), workers=0)
            return run_trials(model, Data(search.archive).dataset(), search.goal, driver, advance)

    yield (yield from with_progress(_SEARCHING, run, turn))


@dataclass(frozen=True)
class RecipeTrial:
    """A photo to put to a recipe."""

    scene: Scene
    subject: Subject
    recipe: Recipe
    is_the_hosts: bool = False
    """Whether the engine that is compiled for the recipe may be kept."""


@model_work(SHORT, "Classifying…")
def try_recipe(model: Model, trial: RecipeTrial, _: Turn) -> Updates[tuple[str, Answer, Answer]]:
    """Yield what the model sees, as a data URI, the recipe's answer and the plain one."""
    model.lead.engine()
    with nullcontext() if trial.is_the_hosts else scratch_cache("compiled"):
        recipe, plain = Pipeline(model, trial.recipe.chain), Pipeline(model, PLAIN)
        batch = trial.scene.batch(recipe.framings)
        own, alone = run_batch([recipe, plain], batch)
    (final,), names = finish(recipe.chain, [own.outputs]), model.labels.names
    cost, sure = counted(round(own.cost.passes), "pass", "es"), bool(final.extras.get("sure", False))
    answer = Answer("Recipe", colour_of(Auto.name), Ranking.of(final.logits[0], names), cost, sure=sure)
    yield data_uri(batch.crops[plain.framings[0]][0]), answer, plain_answer(alone.outputs.logits[0], names)

"""Find a recipe on an uploaded zip, and put a photo to a recipe."""

import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from stabletta.core.paths import scratch_cache
from stabletta.evaluation.evaluate import Progress
from stabletta.imaging.thumbnails import data_uri
from stabletta.inference.pipeline import PLAIN, Pipeline, run_batch
from stabletta.inference.recipe import BESIDE, Recipe
from stabletta.inference.set_stages import finish
from stabletta.methods.view_stage.auto import Auto
from stabletta.reporting.tuning_report import render_tuning
from stabletta.reporting.verdict import verdict
from stabletta.tuning.findings import Findings, Goal
from stabletta.tuning.tune import investigate
from stabletta.ui.answers import Answer, Ranking, plain_answer
from stabletta.ui.host import Host, Subject, is_local
from stabletta.ui.markup import counted
from stabletta.ui.work.running import Updates, model_work, with_progress
from stabletta.ui.work.scene import Scene


@dataclass(frozen=True)
class Search:
    """What a visitor asks of a search."""

    archive: Path
    subject: Subject
    budget: int
    max_error: float
    per_image: bool
    only_labelled_classes: bool


@dataclass(frozen=True)
class Found:
    """A search's recipe, with its file, its verdict and its report."""

    recipe: Recipe
    file: bytes
    verdict: list[str]
    report: str


@model_work(120, "Searching for a recipe…")
def find_recipe(host: Host, search: Search) -> Updates[Found]:
    model = host.model(search.subject)

    def tune(progress: Progress) -> Findings:
        # The model's own engine is the host's to keep, but nothing that comes of a visitor's pictures is.
        model.lead.engine()
        goal = Goal(
            search.budget,
            search.max_error,
            only_labelled_classes=search.only_labelled_classes,
            per_image=search.per_image,
        )
        with scratch_cache("store", "compiled"):
            return investigate(search.archive, model, goal, workers=0, progress=progress)

    findings = yield from with_progress("Searching for a recipe…", tune)
    names = zip(findings.recipe.members, host.member_names(search.subject.name), strict=False)
    members = tuple(replace(one, name=BESIDE * is_local(host.place(name)) + name) for one, name in names)
    recipe = replace(findings.recipe, members=members, loaded=None)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recipe.json")
        recipe.save(path)
        file = path.read_bytes()
    yield Found(recipe, file, verdict(findings), render_tuning(replace(findings, recipe=recipe)))


@dataclass(frozen=True)
class RecipeTrial:
    """A photo to put to a recipe."""

    scene: Scene
    subject: Subject
    recipe: Recipe


@model_work(20, "Classifying…")
def try_recipe(host: Host, trial: RecipeTrial) -> Updates[tuple[str, Answer, Answer]]:
    """Yield what the model sees, as a data URI, the recipe's answer and the plain one."""
    model = host.model(trial.subject)
    model.lead.engine()
    with nullcontext() if trial.recipe == host.recipe else scratch_cache("compiled"):
        recipe, plain = Pipeline(model, trial.recipe.chain), Pipeline(model, PLAIN)
        batch = trial.scene.batch(recipe.framings)
        own, alone = run_batch([recipe, plain], batch)
    (final,), names = finish(recipe.chain, [own.outputs]), model.labels.names
    cost, sure = counted(round(own.cost.passes), "pass", "es"), bool(final.extras.get("sure", False))
    answer = Answer("Recipe", Auto.name, Ranking.of(final.logits[0], names), cost, sure=sure)
    yield data_uri(batch.crops[plain.framings[0]][0]), answer, plain_answer(alone.outputs.logits[0], names)

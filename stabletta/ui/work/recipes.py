"""Find a recipe on an uploaded zip, and put a photo to a recipe."""

import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stabletta.core.paths import scratch_cache
from stabletta.evaluation.evaluate import Progress
from stabletta.imaging.thumbnails import data_uri
from stabletta.inference.pipeline import PLAIN, Pipeline, finish, run_batch
from stabletta.inference.recipe import BESIDE, Recipe
from stabletta.methods.view_stage.auto import Auto
from stabletta.tuning.tune import Tuning, run_tuning
from stabletta.ui.answers import Answer, Ranking, plain_answer
from stabletta.ui.host import Host, Subject, is_local
from stabletta.ui.markup import counted
from stabletta.ui.work.running import Updates, model_work, with_progress
from stabletta.ui.work.scene import Scene


@dataclass(frozen=True)
class Search:
    archive: Path
    subject: Subject
    budget: int
    max_error: float
    per_image: bool
    only_labelled_classes: bool


@dataclass(frozen=True)
class Found:
    recipe: Recipe
    file: bytes
    verdict: list[str]
    report: str


@model_work(120, "Searching for a recipe…")
def find_recipe(host: Host, search: Search) -> Updates[Found]:
    model = host.model(search.subject)

    def tune(progress: Progress) -> Tuning:
        # The model's own engine is the host's to keep, but nothing that comes of a visitor's pictures is.
        model.lead.engine()
        with scratch_cache():
            how: dict[str, Any] = {"max_error": search.max_error, "per_image": search.per_image, "workers": 0}
            how["only_labelled_classes"] = search.only_labelled_classes
            return run_tuning(search.archive, model, search.budget, progress=progress, **how)

    tuning = yield from with_progress("Searching for a recipe…", tune)
    names = zip(tuning.recipe.members, host.member_names(search.subject.name), strict=False)
    members = tuple(replace(one, name=BESIDE * is_local(host.place(name)) + name) for one, name in names)
    recipe = replace(tuning.recipe, members=members, loaded=None)
    with tempfile.TemporaryDirectory() as folder:
        recipe.save(path := Path(folder, "recipe.json"))
        file = path.read_bytes()
    yield Found(recipe, file, tuning.verdict, Tuning(replace(tuning.findings, recipe=recipe)).report())


@dataclass(frozen=True)
class Trial:
    scene: Scene
    subject: Subject
    recipe: Recipe


@model_work(20, "Classifying…")
def try_recipe(host: Host, trial: Trial) -> Updates[tuple[str, Answer, Answer]]:
    """What the model sees, as a data URI, the recipe's answer and the plain one."""
    model = host.model(trial.subject)
    model.lead.engine()
    with nullcontext() if trial.recipe == host.recipe else scratch_cache():
        recipe, plain = Pipeline(model, trial.recipe.chain), Pipeline(model, PLAIN)
        own, alone = run_batch([recipe, plain], batch := trial.scene.batch(recipe.framings))
    (final,), names = finish(recipe.chain, [own.outputs]), model.labels.names
    cost, sure = counted(round(own.cost.passes), "pass", "es"), bool(final.extras.get("sure", False))
    answer = Answer("Recipe", Auto.name, Ranking.of(final.logits[0], names), cost, sure=sure)
    yield data_uri(batch.crops[plain.framings[0]][0]), answer, plain_answer(alone.outputs.logits[0], names)

"""Find a recipe on an uploaded zip, and put a photo to a recipe."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from stabletta.api.tuning import run_tuning
from stabletta.imaging.thumbnails import data_uri
from stabletta.inference.loop import PLAIN, Pipeline, finish, run_batch
from stabletta.inference.recipe import Recipe
from stabletta.methods.view_stage.auto import Auto
from stabletta.ui.answers import Answer, Ranking, plain_answer
from stabletta.ui.host import Host, Subject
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


@dataclass(frozen=True)
class Found:
    recipe: Recipe
    file: bytes
    verdict: list[str]
    report: str


@model_work(120, "Searching for a recipe…")
def find_recipe(host: Host, search: Search) -> Updates[Found]:
    tuning = yield from with_progress(
        "Searching for a recipe…",
        run_tuning,
        search.archive,
        host.model(search.subject),
        search.budget,
        max_error=search.max_error,
        per_image=search.per_image,
        workers=0,
    )
    with tempfile.TemporaryDirectory() as folder:
        tuning.recipe.save(path := Path(folder, "recipe.json"))
        yield Found(replace(tuning.recipe, loaded=None), path.read_bytes(), tuning.verdict, tuning.report())


@dataclass(frozen=True)
class Trial:
    scene: Scene
    subject: Subject
    recipe: Recipe


@model_work(20, "Classifying…")
def try_recipe(host: Host, trial: Trial) -> Updates[tuple[str, Answer, Answer]]:
    """What the model sees, as a data URI, the recipe's answer and the plain one."""
    model = host.model(trial.subject)
    recipe, plain = Pipeline(model, trial.recipe.chain), Pipeline(model, PLAIN)
    own, alone = run_batch([recipe, plain], batch := trial.scene.batch(recipe.framings))
    (final,), names = finish(recipe.chain, [own.outputs]), model.labels.names
    cost, sure = counted(round(own.cost.passes), "pass", "es"), bool(final.extras.get("sure", False))
    answer = Answer("Recipe", Auto.name, Ranking.of(final.logits[0], names), cost, sure=sure)
    yield data_uri(batch.crops[plain.framings[0]][0]), answer, plain_answer(alone.outputs.logits[0], names)

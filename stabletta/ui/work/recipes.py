"""Put a photo to the host's recipe."""

from dataclasses import dataclass

from stabletta.core.text import counted
from stabletta.inference.pipeline import Pipeline, run_batch
from stabletta.inference.recipe import Recipe
from stabletta.inference.set_stages import finish
from stabletta.methods.view_stage.auto import Auto
from stabletta.models.model import Model
from stabletta.reporting.figures.style import colour_of
from stabletta.ui.answers import Answer, Ranking
from stabletta.ui.host import Subject
from stabletta.ui.work.computation import SHORT, Turn, Updates
from stabletta.ui.work.running import model_work
from stabletta.ui.work.scene import Scene


@dataclass(frozen=True)
class RecipeTrial:
    """A photo to put to a recipe."""

    scene: Scene
    subject: Subject
    recipe: Recipe


@model_work(SHORT, "Classifying…")
def try_recipe(model: Model, trial: RecipeTrial, _: Turn) -> Updates[Answer]:
    """Yield the recipe's answer."""
    recipe = Pipeline(model, trial.recipe.chain)
    (own,) = run_batch([recipe], trial.scene.batch(recipe.framings))
    (final,), names = finish(recipe.chain, [own.outputs]), model.labels.names
    cost, sure = counted(round(own.cost.passes), "pass", "es"), bool(final.extras.get("sure", False))
    yield Answer("Recipe", colour_of(Auto.name), Ranking.of(final.logits[0], names), cost, sure=sure)

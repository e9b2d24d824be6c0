"""`tune`: find what makes this model better on this data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from stabletta.core.choices import DEFAULT_MODEL
from stabletta.core.errors import Message, StablettaError
from stabletta.core.paths import PathLike
from stabletta.data.conditions import Data
from stabletta.evaluation.evaluate import Progress
from stabletta.inference.driver import Driver
from stabletta.inference.recipe import Recipe
from stabletta.inference.store import Store
from stabletta.models.duo import Duo, load_model
from stabletta.models.model import ModelSource
from stabletta.tuning.findings import Findings, Goal
from stabletta.tuning.search import choose_recipe, run_trials

TREE_REFUSED = Message(
    "A recipe is tuned on one set of images, not an ImageNet-C tree.",
    "corruption tree",
    " Copy one severity's folder out of it.",
)


def tune(
    data: PathLike,
    model: ModelSource = DEFAULT_MODEL,
    budget: int = Goal.budget,
    *,
    max_error: float = Goal.max_error,
    max_class_loss: float = Goal.max_class_loss,
    only_labelled_classes: bool = False,
    per_image: bool = False,
    labels: PathLike | None = None,
    small: str | None = None,
    temperatures: str | tuple[float, float] | None = None,
    limit: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    loading: Mapping[str, Any] | None = None,
    progress: Progress = lambda share, earlier: None,
) -> Recipe:
    """Search for the chain that does best on labelled images, as `stabletta tune` does.

    The passes are kept in the store, so another search on the same pictures repeats none of them.

    Args:
        data: Class folders, a folder with a label table, a zip, or tar or parquet shards.
        model: A name or a file for `load`, a module, or a loaded model.
        budget: The most forward passes that the recipe may spend on an image.
        max_error: The largest share of sure answers that may be wrong.
        max_class_loss: The most recall that any class may lose against the plain model. 1 allows any loss.
        only_labelled_classes: Say that classes without labels never occur, so the recipe need not spare them.
        per_image: Leave out the stages that need a whole set, so that the recipe can be exported.
        labels: A table of files and their labels, if the data does not hold them.
        small: The small model of a duo. `model` is then the large one.
        temperatures: A duo's temperature file, or its two temperatures.
        limit: The most images to use. By default it is 2,000, or five for each class if that is more.
        seed: Fixes the sample and its folds.
        workers: How many processes decode images.
        loading: Arguments of `load`, for a model that is not loaded yet.
        progress: Is called with each share of the work that is done, and whether it was done before.

    Returns:
        The recipe. Its `measured` has the gain over the plain model, with its interval. If nothing is convincingly
        better, it is the plain model with calibrated confidence.

    Raises:
        StablettaError: There are fewer than 20 different labelled images, or a label is none of the model's classes.

    Example:
        >>> recipe = stabletta.tune("labelled", model, budget=2, per_image=True)
        >>> recipe.measured["top1"] >= recipe.measured["plain_top1"]
        True
        >>> stabletta.predict("photo.jpg", recipe=recipe).method
        'recipe'
    """
    goal = Goal(budget, max_error, max_class_loss, only_labelled_classes, per_image, limit, seed)
    return investigate(data, model, goal, labels, small, temperatures, loading, workers, progress).recipe


def investigate(
    data: PathLike,
    model: ModelSource,
    goal: Goal,
    labels: PathLike | None = None,
    small: str | None = None,
    temperatures: str | tuple[float, float] | None = None,
    loading: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress = lambda share, earlier: None,
) -> Findings:
    """Do what `tune` does, and return the evidence too."""
    images = Data(Path(data), None if labels is None else Path(labels))
    if images.is_tree:
        raise StablettaError(TREE_REFUSED)
    if isinstance(model, str | os.PathLike | nn.Module):
        name = model if isinstance(model, nn.Module) else os.fspath(model)
        model = load_model(name, small, temperatures, **{"default_labels": images.class_names(), **(loading or {})})
    elif small is not None:
        raise StablettaError("To pair a loaded model, pass the result of load_duo in place of `small`.")
    if isinstance(model, Duo):
        # A recipe holds two numbers, not JointTempNet.
        model = model.with_fixed_temperatures()

    def advance(share: float) -> None:
        progress(share, False)

    trials = run_trials(model, images.dataset(), goal, Driver(model.device, Store(), workers), advance)
    return choose_recipe(model, trials, goal, advance)

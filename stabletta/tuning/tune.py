"""`tune`: find what makes this model better on this data."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from stabletta.core.choices import DEFAULT_MODEL, SIGLIP
from stabletta.core.errors import StablettaError
from stabletta.core.paths import PathLike
from stabletta.data.conditions import Data
from stabletta.evaluation.evaluate import Progress
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.preprocessing.settling import settle
from stabletta.inference.recipe import Recipe
from stabletta.inference.store import Store
from stabletta.labelling.given import Given
from stabletta.labelling.label import known_labels
from stabletta.labelling.label_table import read_entries, table_for
from stabletta.labelling.teacher import AUTO, teacher_names
from stabletta.models.duo import Duo, load_model
from stabletta.models.model import Model, ModelSource
from stabletta.tuning.checking import check_recipe
from stabletta.tuning.earlier import Earlier
from stabletta.tuning.findings import Findings
from stabletta.tuning.gathering import Material, gather, open_material
from stabletta.tuning.goal import Goal
from stabletta.tuning.sample import part_of
from stabletta.tuning.search import choose_recipe
from stabletta.tuning.training.pupil import teach
from stabletta.tuning.trials import run_trials

Phase = Callable[[str], AbstractContextManager[Advance]]
"""Is given the title of each phase of the work, and returns what hears of that phase's progress."""

# Each phase's share of the whole, for a caller with one progress bar.
PHASES = {"Looking at the pictures": 0.2, "Trying methods": 0.2, "Training": 0.55, "Choosing": 0.05}
_LOOKING, _TRYING, _TRAINING, _CHOOSING = PHASES
# Of the time limit: what is set aside for the work after training, and what training gets however long the rest took.
_AFTER_TRAINING, _LEAST_FOR_TRAINING = 0.1, 0.4


def tune(
    data: PathLike,
    model: ModelSource | None = None,
    budget: int = Goal.budget,
    *,
    max_error: float = Goal.max_error,
    max_class_loss: float | None = Goal.max_class_loss,
    only_labelled_classes: bool = False,
    per_image: bool = False,
    minutes: float = Goal.minutes,
    labels: PathLike | None = None,
    labelled_only: bool = False,
    teacher: PathLike | None = SIGLIP,
    features: PathLike | None = AUTO,
    descriptions: Mapping[str, str] | None = None,
    recipe: Recipe | PathLike | None = None,
    small: str | None = None,
    temperatures: str | tuple[float, float] | None = None,
    limit: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    loading: Mapping[str, Any] | None = None,
    progress: Progress = lambda share, earlier: None,
) -> Recipe:
    """Make a model better on pictures with labels for all, some or none of them, as `stabletta tune` does.

    The passes and the training are kept in the store, so another search on the same pictures repeats neither.

    Args:
        data: A folder of pictures, class folders, a zip, or tar or parquet shards.
        model: A name or a file for `load`, a module, or a loaded model. By default it is the recipe's, or ResNet-50.
        budget: The most forward passes that the recipe may spend on an image.
        max_error: The largest share of sure answers that may be wrong.
        max_class_loss: The most recall that any class may lose against the plain model. By default it is 0.05 if
            every picture has a label, and otherwise 1, which allows any loss.
        only_labelled_classes: Say that classes without labels never occur, so the recipe need not spare them.
        per_image: Leave out the stages that need a whole set, so that the recipe can be exported.
        minutes: Training ends in time for the whole search to take about so long. With 0, no layer is trained.
        labels: A table of files and their labels, if the data does not hold them. It may name new classes.
        labelled_only: Leave out the pictures without a label, and take the others as a fair sample.
        teacher: An image-text model that answers for the pictures without a label, or None.
        features: A vision model that tells the teacher what looks alike, or None. `auto` is DINOv2 beside a teacher.
        descriptions: Words for the teacher, by class, where a name is a code or misleads.
        recipe: An earlier recipe to go on from, or its file.
        small: The small model of a duo. `model` is then the large one.
        temperatures: A duo's temperature file, or its two temperatures.
        limit: The most images to use. By default it is 2,000, or five for each class if that is more.
        seed: Fixes the sample and its folds.
        workers: How many processes decode images.
        loading: Arguments of `load`, for a model that is not loaded yet.
        progress: Is called with each share of the work that is done, and whether it was done before.

    Returns:
        The recipe. Its `measured` has the gain over the plain model, with its interval, if a random sample
        has labels. If nothing is convincingly better, it is the plain model.

    Raises:
        StablettaError: There are fewer than 20 different pictures, or neither labels nor a teacher.

    Example:
        >>> recipe = stabletta.tune("labelled", model, budget=2, per_image=True)
        >>> recipe.measured["top1"] >= recipe.measured["plain_top1"]
        True
        >>> stabletta.predict("photo.jpg", recipe=recipe).method
        'recipe'
    """
    goal = Goal(budget, max_error, max_class_loss, only_labelled_classes, per_image, limit, seed, minutes)
    table, names = None if labels is None else Path(labels), teacher_names(teacher, features)
    material, told = Material(Path(data), table, *names, descriptions, labelled_only), 0.0

    def advance(share: float) -> None:
        nonlocal told
        told += share
        progress(share, False)

    def phase(title: str) -> AbstractContextManager[Advance]:
        return nullcontext(part_of(advance, PHASES[title]))

    findings = investigate(material, model, goal, recipe, small, temperatures, loading, workers, phase)
    progress(max(0, 1 - told), True)  # The phases that were not needed.
    return findings.recipe


def investigate(
    material: Material,
    model: ModelSource | None,
    goal: Goal,
    recipe: Recipe | PathLike | None = None,
    small: str | None = None,
    temperatures: str | tuple[float, float] | None = None,
    loading: Mapping[str, Any] | None = None,
    workers: int | None = None,
    phase: Phase = lambda title: nullcontext(lambda share: None),
) -> Findings:
    """Do what `tune` does, and return the evidence too."""
    began, data, earlier = time.monotonic(), open_material(material), None
    if recipe is None:
        loaded = _loaded(DEFAULT_MODEL if model is None else model, small, temperatures, loading or {}, data)
    else:
        recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
        loaded = recipe.model(model, small, **(loading or {}))
        earlier = Earlier.of(recipe, loaded)
    saved = read_entries(table_for(material.path))
    settled = settle(loaded, partial(known_labels, data.everything, Given(), saved))
    loaded = settled.told()
    with phase(_LOOKING) as advance:
        # Beside the teacher stands the best that the user has so far.
        lessons = gather(
            material, data, earlier.stage.applied(loaded.lead) if earlier else loaded, goal, loading, workers, advance
        )
    if lessons.new_classes:
        if loaded.is_pair:
            lessons.pictures.targets(loaded.labels)  # A duo cannot grow, and this names the classes that it lacks.
        loaded = loaded.lead.grown(lessons.new_classes)
    driver, pupil = Driver(loaded.device, Store(), workers), None
    with phase(_TRYING) as advance:
        trials = run_trials(loaded, lessons, goal, earlier, driver, advance)
    if trials.obstacle is None:
        allowed = 60 * goal.minutes
        seconds = max((1 - _AFTER_TRAINING) * allowed - (time.monotonic() - began), _LEAST_FOR_TRAINING * allowed)
        with phase(_TRAINING) as advance:
            pupil = teach(loaded.lead, trials, driver, seconds, advance)
    with phase(_CHOOSING) as advance:
        findings = choose_recipe(loaded, trials, pupil, part_of(advance, 0.7))
        findings = check_recipe(loaded, trials, findings, driver, part_of(advance, 0.3))
    return findings.after(settled)


def _loaded(
    model: ModelSource,
    small: str | None,
    temperatures: str | tuple[float, float] | None,
    loading: Mapping[str, Any],
    data: Data,
) -> Model:
    if isinstance(model, str | os.PathLike | nn.Module):
        name = model if isinstance(model, nn.Module) else os.fspath(model)
        model = load_model(name, small, temperatures, **{"default_labels": data.everything.class_names, **loading})
    elif small is not None:
        raise StablettaError("To pair a loaded model, pass the result of load_duo in place of `small`.")
    # A recipe holds two numbers, not JointTempNet.
    return model.with_fixed_temperatures() if isinstance(model, Duo) else model

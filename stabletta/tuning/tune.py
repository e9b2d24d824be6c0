"""`tune`: find what makes this model better on this data, for Python, the command line and the app."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from stabletta.core.choices import DEFAULT_MODEL, MAX_VIEWS
from stabletta.core.errors import StablettaError, require_range
from stabletta.data.conditions import Data
from stabletta.evaluation.evaluate import Progress
from stabletta.inference.recipe import Recipe
from stabletta.models.duo import load_duo, load_model
from stabletta.models.model import Model
from stabletta.reporting.verdict import verdict
from stabletta.tuning.findings import Findings, Goal
from stabletta.tuning.folds import FEWEST_IMAGES
from stabletta.tuning.search import MOST_IMAGES, search

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Tuning:
    findings: Findings

    @property
    def recipe(self) -> Recipe:
        return self.findings.recipe

    @property
    def verdict(self) -> list[str]:
        return verdict(self.findings)

    def report(self) -> str:
        """A self-contained HTML page."""
        from stabletta.reporting.tuning_report import render_tuning

        return render_tuning(self.findings)

    def forget_passes(self) -> None:
        """Delete the saved passes. Until then, the same search runs none of them again."""
        shutil.rmtree(self.findings.saved_passes, ignore_errors=True)


def tune(
    data: PathLike, model: PathLike | nn.Module | Model = DEFAULT_MODEL, budget: int = Goal.budget, **options: Any
) -> Recipe:
    """Search chains on labelled images, as `stabletta tune` does, within `budget` forward passes an image.

    `options` are `max_error`, `max_class_loss`, `only_labelled_classes`, `per_image`, `labels`, `small`,
    `temperatures`, `limit`, `seed`, `workers`, and `loading`, which holds arguments of `load`. The recipe's `measured`
    has the gain and its interval.
    """
    tuning = run_tuning(data, model, budget, **options)
    tuning.forget_passes()
    return tuning.recipe


def run_tuning(
    data: PathLike,
    model: PathLike | nn.Module | Model = DEFAULT_MODEL,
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
) -> Tuning:
    require_range("The budget", budget, 1, MAX_VIEWS)
    require_range("The largest error", max_error, 0, 1, whole=False)
    require_range("The largest loss of a class", max_class_loss, 0, 1, whole=False)
    if limit is not None:
        require_range("The limit", limit, FEWEST_IMAGES, MOST_IMAGES)
    require_range("The seed", seed, 0, 2**63)
    if (images := Data(Path(data), None if labels is None else Path(labels))).is_tree:
        raise StablettaError(
            "tune takes one set of images, not an ImageNet-C tree. Copy one severity's folder out of it."
        )
    if isinstance(model, str | os.PathLike | nn.Module):
        name = model if isinstance(model, nn.Module) else os.fspath(model)
        model = load_model(name, small, temperatures, **{"default_labels": images.class_names(), **(loading or {})})
    elif small is not None:
        raise StablettaError("To pair a loaded model, pass the result of load_duo in place of `small`.")
    if pair := model.details.get("temperatures"):
        # A recipe holds two numbers, not JointTempNet.
        model = load_duo(model.lead, model.members[1], (pair["large"], pair["small"]))
    rules = float(max_error), float(max_class_loss), only_labelled_classes, per_image
    goal = Goal(int(budget), *rules, limit and int(limit), int(seed))
    return Tuning(search(model, images.dataset(), goal, workers, lambda share: progress(share, False)))

"""Time `predict`, from files to answers, against the same number of bare passes on its engine."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from stabletta.core.devices import synchronize
from stabletta.imaging.framing import Batch
from stabletta.imaging.images import load_image
from stabletta.inference.predictor import predict
from stabletta.inference.recipe import Recipe
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.methods.learned.familiar import Familiar
from stabletta.methods.learned.refit import Refit
from stabletta.methods.view_stage.auto import Auto
from stabletta.methods.view_stage.four_views import FourViews
from stabletta.methods.view_stage.stable import Stable
from stabletta.models.classifier import Classifier

# In a round. Few, so that a shared machine's speed has little time to drift between the two turns.
_PASSES = 64


def overheads(
    model: Classifier, files: Sequence[Path], n: int, rounds: int, advance: Callable[[float], None]
) -> Iterator[dict[str, Any]]:
    """Yield a row for each job. It takes turns with the bare passes, and each round gives one ratio."""
    pixels = Batch.cut(map(load_image, files[:16]), [model.framing]).pixels(model.framing, model.device)
    jobs: dict[str, dict[str, Any]] = {Stable.name: {"method": Stable.name, "n": n}, Auto.name: {"method": Auto.name}}
    if "features" in model.abilities:
        jobs["recipe"] = {"recipe": _typical_recipe(model, pixels)}
    for name, how in jobs.items():
        each = round(predict(files[0], model, **how).passes)
        photos = [files[at % len(files)] for at in range(max(1, _PASSES // each))]
        ready = pixels[torch.arange(len(photos) * each) % len(pixels)].contiguous()
        ours, bare = [], []
        for _ in range(rounds):
            ours.append(_seconds(model, predict, photos, model, **how))
            bare.append(_seconds(model, model.engine(), ready))
            advance(1 / rounds / len(jobs))
        ratios = [one / other for one, other in zip(ours, bare, strict=True)]
        row = {"job": name, "path": model.engine().name, "passes": each, "over_bare": statistics.median(ratios)}
        yield row | {"range": [min(ratios), max(ratios)], "photos_per_second": len(photos) / statistics.median(ours)}


def _seconds(model: Classifier, job: Callable[..., Any], *arguments: Any, **named: Any) -> float:
    started = time.perf_counter()
    job(*arguments, **named)
    synchronize(model.device)
    return time.perf_counter() - started


def _typical_recipe(model: Classifier, pixels: torch.Tensor) -> Recipe:
    """Return the stages that `tune` mostly chooses. What they have learned makes no difference to their speed."""
    outputs = model.outputs(pixels.repeat(6, 1, 1, 1)[:16]).map(torch.Tensor.cpu)
    refit = Refit().fitted(outputs, torch.arange(len(outputs)) % 2)
    stages = [FourViews(portable=True), *filter(None, [refit]), Calibrated(1.0, 0.5), Familiar.like(outputs.features)]
    return Recipe.of(Chain(tuple(stages)), model, {})

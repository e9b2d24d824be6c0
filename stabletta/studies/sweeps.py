"""The poster's two sweeps, both from stored outputs: every pair of models, and JointTempNet's training set."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.tuning.temperatures.fitting import duo_figures, fit_parts, member_figures
from stabletta.tuning.temperatures.split import PhotoOutputs
from stabletta.tuning.temperatures.training import train_network


@dataclass(frozen=True)
class SweptModel:
    """A model's clean outputs, kept after the model itself is gone."""

    name: str
    gflops: float
    photos: PhotoOutputs


def rank_pairs(candidates: Sequence[SweptModel], seed: int) -> list[dict[str, Any]]:
    """Rank every pair by top-1 on the held-out photos. The member with more GFLOPs is the large one."""
    rows = []
    for large, small in itertools.combinations(sorted(candidates, key=lambda one: -one.gflops), 2):
        one, other = large.photos.parts[CLEAN], small.photos.parts[CLEAN]
        photos = replace(large.photos, parts={CLEAN: replace(one, arrays=[*one.arrays, *other.arrays])})
        fit, part = fit_parts([photos.part(CLEAN, "fit", seed)]), photos.part(CLEAN, "report", seed)
        alone = [member_figures(part, model)["top1"] for model in (0, 1)]
        duo = duo_figures(part, fit)
        row = {"large": large.name, "small": small.name, "large_top1": alone[0], "small_top1": alone[1], **duo}
        row |= {"gain": round(duo["top1"] - max(alone), 4), "added_cost": small.gflops / (large.gflops or 1)}
        row["engines"] = [large.photos.engine, small.photos.engine]
        rows.append(row | {"large_temperature": fit.large, "small_temperature": fit.small, "images": len(part.rows)})
    return sorted(rows, key=lambda row: (-row["top1"], row["nll"]))


def sweep_composition(
    photos: PhotoOutputs,
    held_out: Sequence[Condition],
    test: Sequence[Condition],
    sizes: Sequence[int],
    seed: int,
    hidden: int,
) -> Iterator[dict[str, Any]]:
    """Train on clean images (size -1), then also the held-out corruptions (0), then `size` of each test corruption."""
    report = [photos.part(condition, "report", seed) for condition in test]
    for size in sizes:
        whole = [CLEAN, *held_out] if size >= 0 else [CLEAN]
        sides = {}
        for side, most in (("train", round(0.8 * size)), ("stop", round(0.2 * size))):
            sides[side] = [photos.part(condition, side, seed) for condition in whole]
            sides[side] += [photos.part(condition, side, seed, most) for condition in test if most > 0]
        fixed = fit_parts(sides["train"] + sides["stop"])
        network = train_network(sides["train"], sides["stop"], fixed, hidden, seed)
        used = sum(len(parts[-1].rows) for parts in sides.values() if len(parts) > len(whole))
        for name, fit in (("fixed", fixed), ("network", network)):
            figures = [duo_figures(part, fit) for part in report]
            means = {metric: fmean(entry[metric] for entry in figures) for metric in figures[0]}
            yield {"size": size, "used": used, "seed": seed, "fit": name, "engine": photos.engine, **means}

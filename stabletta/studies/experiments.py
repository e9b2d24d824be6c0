"""The audit and the papers' tables: which runs each needs."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stabletta.core import choices
from stabletta.core.paths import ASSETS
from stabletta.evaluation.plan import Run, grid
from stabletta.methods.table import table

ABLATION_MODELS = tuple(
    f"torchvision/{name}"
    for name in (
        "alexnet.IMAGENET1K_V1",
        "resnet50.IMAGENET1K_V2",
        "vit_b_16.IMAGENET1K_V1",
        "mnasnet0_5.IMAGENET1K_V1",
        "mobilenet_v3_small.IMAGENET1K_V1",
        "shufflenet_v2_x0_5.IMAGENET1K_V1",
    )
)
_NS = [4, 8, 16, 32]
_ALL_CLASSES = 1000


@dataclass(frozen=True)
class Experiment:
    """The runs behind one of the paper's tables."""

    runs: Sequence[Run]
    models: Sequence[str] = ABLATION_MODELS
    seeds: Sequence[int] = (0,)


def audit_runs(n: int, k: int, orders: Sequence[str]) -> dict[str, list[Run]]:
    # StableTTA meets only its batch-mates, so here coherent does too.
    settings: dict[str, Any] = {"partner": "batch", "vote": ["nss", "logit"], "n": n, "k": k, "span": "batch"}
    shared = grid(["stable", "batch-mean", "coherent"], **settings)
    reference = grid(["stable"], n=n, k=k)[1:]
    return {order: shared[:3] + reference * (order == orders[0]) + shared[3:] for order in orders}


def imagenet_c() -> dict[str, Any]:
    """Return the arguments of `evaluate` for the table that papers on test-time adaptation print."""
    methods = [name for name, kind in table().items() if kind.stage == "model" and "pair" not in kind.needs]
    return {"methods": methods, "corruption": "test", "severity": 5, "batch_size": 64, "as_stored": True}


def published_table1() -> dict[str, dict[str, str]]:
    with (ASSETS / "stabletta-table1.csv").open(newline="") as file:
        return {row["model"]: row for row in csv.DictReader(file)}


def experiment(name: str) -> Experiment:
    def stable(**settings: Any) -> list[Run]:
        return grid(["stable"], **{"partner": "batch", **settings})

    votes = list(choices.VOTES)
    if name == "table1":
        return Experiment(stable(), list(published_table1()))
    if name == "table2":
        return Experiment(stable() + grid(["tta"], views="ten-crop", vote="soft")[1:])
    if name == "table3":
        return Experiment(grid(["tta"], views=list(choices.STANDARD_POLICIES), vote=votes) + stable(vote=votes)[1:])
    if name == "table4":
        return Experiment(grid(["tta"], views="mixup+cutmix", n=_NS) + stable(n=_NS)[1:])
    if name == "table5":
        return Experiment(stable(n=_NS, k=[1, 2, 5, 10, 20, _ALL_CLASSES]))
    if name == "table6":
        return Experiment(stable(), seeds=range(5))
    weights = [(0.0, 1.0), (0.5, 1.0), (0.7, 1.0), (0.5, 0.5)]
    return Experiment(stable(partner=list(choices.PARTNERS), weights=weights, vote=["logit", "nss"], k=[1, 10]))

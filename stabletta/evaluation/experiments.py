"""The audit and the papers' tables: which runs each needs, and how its table is laid out."""

import csv
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from stabletta import choices
from stabletta.evaluation.plan import Run, grid
from stabletta.evaluation.tables import Entry, TextTable, by_stream, change, engines_line, percent, run_label
from stabletta.paths import ASSETS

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
_NS = (4, 8, 16, 32)
_ALL_CLASSES = 1000


@dataclass(frozen=True)
class Experiment:
    runs: Sequence[Run]
    table: Callable[[Sequence[Entry]], tuple[list[str], list[list[str]]]]
    models: Sequence[str] = ABLATION_MODELS
    seeds: Sequence[int] = (0,)

    def tables(self, summary: Entry) -> list[TextTable]:
        tables = []
        for order in dict.fromkeys(run["order"] for run in summary["runs"]):
            runs = [run for run in summary["runs"] if run["order"] == order]
            title = f"Top-1 on {runs[0]['images']:,} images · order {order} · batches of {runs[0]['batch_size']}"
            title += f" · {engines_line(runs)}"
            headings, rows = self.table(runs)
            tables.append(TextTable(title, headings, rows, 1 + (headings[1] in ("Policy", "Views", "Method"))))
        return tables


def audit_runs(n: int, k: int, orders: Sequence[str]) -> dict[str, list[Run]]:
    shared = grid(["stable", "batch-mean", "coherent"], ns=[n], ks=[k], partners=["batch"], votes=["nss", "logit"])
    reference = grid(["stable"], ns=[n], ks=[k])[1:]
    return {order: shared[:3] + reference * (order == orders[0]) + shared[3:] for order in orders}


def published_table1() -> dict[str, dict[str, str]]:
    with (ASSETS / "stabletta-table1.csv").open(newline="") as file:
        return {row["model"]: row for row in csv.DictReader(file)}


def experiment(name: str) -> Experiment:
    def stable(**settings: Any) -> list[Run]:
        return grid(["stable"], **{"partners": ["batch"], **settings})

    if name == "table1":
        return Experiment(stable(), _beside_the_paper, list(published_table1()))
    if name == "table2":
        return Experiment(stable() + grid(["tta"], views=["ten-crop"], votes=["soft"])[1:], _by_method)
    if name == "table3":
        runs = grid(["tta"], views=choices.STANDARD_POLICIES, votes=choices.VOTES) + stable(votes=choices.VOTES)[1:]
        return Experiment(runs, _pivot("Policy", lambda run: run["views"], lambda run: run["vote"]))
    if name == "table4":
        runs = grid(["tta"], views=["mixup+cutmix"], ns=_NS) + stable(ns=_NS)[1:]
        return Experiment(runs, _pivot("Method", lambda run: run_label(run, ["n"]), lambda run: f"N={run['n']}"))
    if name == "table5":
        runs = stable(ns=_NS, ks=(1, 2, 5, 10, 20, _ALL_CLASSES))
        return Experiment(runs, _pivot("Views", lambda run: f"N={run['n']}", lambda run: f"K={run['k']}"))
    if name == "table6":
        return Experiment(stable(), _over_seeds, seeds=range(5))
    weights = [(0.0, 1.0), (0.5, 1.0), (0.7, 1.0), (0.5, 0.5)]
    runs = stable(partners=choices.PARTNERS, weights=weights, votes=["logit", "nss"], ks=[1, 10])
    return Experiment(
        runs,
        _pivot(
            "Views",
            lambda run: run_label(run, ["n", "k", "vote"]),
            lambda run: f"NSS, K={run['k']}" if "k" in run else "Logit",
        ),
    )


def _pivot(
    heading: str, down: Callable[[Entry], str], across: Callable[[Entry], str]
) -> Callable[[Sequence[Entry]], tuple[list[str], list[list[str]]]]:
    def table(runs: Sequence[Entry]) -> tuple[list[str], list[list[str]]]:
        cells: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for plain, *others in by_stream(runs):
            for run in others:
                cells[run["model"], down(run)] |= {"Plain": percent(plain["top1"]), across(run): percent(run["top1"])}
        columns = list(dict.fromkeys(column for row in cells.values() for column in row))
        return ["Model", heading, *columns], [
            [*key, *(row.get(at, "") for at in columns)] for key, row in cells.items()
        ]

    return table


def _by_method(runs: Sequence[Entry]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [run["model"], run_label(run), f"{run['passes']:g}", percent(run["top1"]), change(run["vs_plain"])]
        for run in runs
    ]
    return ["Model", "Method", "Passes", "Top-1", "vs plain [95%]"], rows


def _beside_the_paper(runs: Sequence[Entry]) -> tuple[list[str], list[list[str]]]:
    published, rows = published_table1(), []
    for plain, stable in by_stream(runs):
        paper: Mapping[str, str] = published.get(plain["model"], defaultdict(str))
        ours = [percent(plain["top1"]), percent(stable["top1"]), percent(stable["top5"])]
        theirs = [paper["plain_top1"], paper["stable_top1"], paper["stable_top5"]]
        rows.append([plain["model"], *(cell for pair in zip(ours, theirs, strict=True) for cell in pair)])
    return ["Model", "Plain", "Paper", "StableTTA", "Paper", "StableTTA top-5", "Paper"], rows


def _over_seeds(runs: Sequence[Entry]) -> tuple[list[str], list[list[str]]]:
    rows = []
    for model in dict.fromkeys(run["model"] for run in runs):
        plain, *others = (run["top1"] for run in runs if run["model"] == model and (run["vs_plain"] or not run["seed"]))
        rows.append([model, *map(percent, [plain, *others]), f"{percent(fmean(others))} ± {100 * stdev(others):.2f}"])
    return ["Model", "Plain", *(f"Seed {seed}" for seed in range(len(rows[0]) - 3)), "Mean ± SD"], rows

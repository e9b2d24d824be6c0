"""What a reader must be told beside the figures: means over corruptions, and warnings."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from stabletta.corruptions.catalogue import SEVERITIES, TEST, mean_corruption_error
from stabletta.evaluation.tables import Entry, run_label

_METRICS = ("top1", "top5", "nll", "ece", "brier", "aurc")


def corruption_means(runs: Sequence[Entry]) -> list[dict[str, Any]]:
    """For each method and severity, the mean over the test corruptions that ran; with all severities, also mCE."""
    grouped: dict[tuple[Any, ...], list[Entry]] = defaultdict(list)
    for run in runs:
        if run["corruption"] in TEST:
            grouped[run["model"], run_label(run), run["order"], run["seed"]].append(run)
    means = []
    for (model, label, order, seed), group in grouped.items():
        common = {"model": model, "method": group[0]["method"], "label": label, "order": order, "seed": seed}
        errors = {(run["corruption"], run["severity"]): 1 - run["top1"] for run in group}
        names = list(dict.fromkeys(name for name, _ in errors))
        for severity in SEVERITIES:
            if len(chosen := [run for run in group if run["severity"] == severity]) > 1:
                means.append(common | {"severity": severity, "corruptions": len(chosen)} | _mean(chosen))
        if len(errors) == len(names) * len(SEVERITIES):
            mce = mean_corruption_error({name: [errors[name, at] for at in SEVERITIES] for name in names})
            means.append(common | {"severity": "all", "corruptions": len(names), "mce": mce} | _mean(group))
    return means


def warnings_about(runs: Sequence[Entry], classes: int, layout: str) -> list[str]:
    """For the runs of one stream."""
    plain, found = runs[0], []
    if not plain["severity"] and plain["top1"] <= 1 / classes + 0.05:
        found.append(
            f"{plain['model']} is right on only {plain['top1']:.1%} of clean images, which is near chance. "
            f"The label mapping is probably wrong: the labels were read from {layout}."
        )
    leaky = [run for run in runs if run["leakage"] and run["leakage"]["above_chance"]]
    if leaky:
        worst = max((run["leakage"] for run in leaky), key=lambda leak: leak["same_label"])
        found.append(
            f"Label leakage in order {plain['order']}: {worst['same_label']:.0%} of the batch-mates that an image met "
            f"had its own label, against {worst['chance']:.1%} by chance. A gain here will not carry over to single "
            "photos or shuffled data."
        )
    if any(run["method"] in ("batch-stats", "tent") for run in leaky):
        found.append(
            f"In order {plain['order']}, batches hold few classes. That breaks BatchNorm statistics and can collapse "
            "TENT onto one class."
        )
    return found


def _mean(runs: Sequence[Entry]) -> dict[str, float]:
    return {metric: fmean(run[metric] for run in runs) for metric in _METRICS}

"""What a reader must be told beside the figures: means over corruptions and over seeds, and warnings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, get_args

from stabletta.evaluation.entries import run_label, variant_of
from stabletta.evaluation.summary import Metric, RunEntry
from stabletta.imaging.corruptions.catalogue import SEVERITIES, TEST, mean_corruption_error

_METRICS: tuple[Metric, ...] = get_args(Metric)
_IDENTITY = ("subject", "model", "method", "order", "batch_size", "reset")


def corruption_means(runs: Sequence[RunEntry]) -> list[dict[str, Any]]:
    """Return each method's mean over the test corruptions at each severity and, if all five ran, its mCE."""
    grouped: dict[tuple[Any, ...], list[RunEntry]] = defaultdict(list)
    for run in runs:
        if run["corruption"] in TEST:
            grouped[*variant_of(run), run["seed"]].append(run)
    means = []
    for group in grouped.values():
        common = _identity(group[0]) | {"seed": group[0]["seed"]}
        errors = {(run["corruption"], run["severity"]): 1 - run["top1"] for run in group}
        names = list(dict.fromkeys(name for name, _ in errors))
        for severity in SEVERITIES:
            chosen = [run for run in group if run["severity"] == severity]
            if len(chosen) > 1:
                means.append(common | {"severity": severity, "corruptions": len(chosen)} | _mean(chosen))
        if len(errors) == len(names) * len(SEVERITIES):
            mce = mean_corruption_error({name: [errors[name, at] for at in SEVERITIES] for name in names})
            means.append(common | {"severity": "all", "corruptions": len(names), "mce": mce} | _mean(group))
    return means


def seed_means(runs: Sequence[RunEntry], means: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return each figure's mean and sample standard deviation over the seeds, for `runs` and for their `means`."""
    named = [{**run, **_identity(run)} for run in runs] + [{**mean, "corruption": "mean"} for mean in means]
    grouped: dict[tuple[Any, ...], list[Mapping[str, Any]]] = defaultdict(list)
    for entry in named:
        grouped[tuple(entry[key] for key in (*_IDENTITY, "label", "corruption", "severity"))].append(entry)
    found = []
    for group in (group for group in grouped.values() if len(group) > 1):
        kept = (*_IDENTITY, "label", "corruption", "severity", "corruptions")
        entry = {key: group[0][key] for key in kept if key in group[0]} | {"seeds": [one["seed"] for one in group]}
        for metric in (metric for metric in (*_METRICS, "mce") if metric in group[0]):
            values = [one[metric] for one in group]
            entry |= {metric: fmean(values), f"{metric}_sd": stdev(values)}
        found.append(entry)
    return found


def warnings_about(runs: Sequence[RunEntry], classes: int, layout: str) -> list[str]:
    """Return what a reader must know about the runs of one stream."""
    plain, found = runs[0], []
    if not plain["severity"] and plain["top1"] <= 1 / classes + 0.05:
        found.append(
            f"{plain['model']} is right on only {plain['top1']:.1%} of clean images, which is near chance. "
            f"The label mapping or the preprocessing is probably wrong: the labels were read from {layout}."
        )
    leaky = [(run, run["leakage"]) for run in runs if run["leakage"] and run["leakage"]["above_chance"]]
    if leaky:
        worst = max((leak for _, leak in leaky), key=lambda leak: leak["same_label"])
        found.append(
            f"Label leakage in order {plain['order']}: {worst['same_label']:.0%} of the batch-mates that an image met "
            f"had its own label, against {worst['chance']:.1%} by chance. A gain here will not carry over to single "
            "photos or shuffled data."
        )
    if any(run["adapts"] for run, _ in leaky):
        found.append(
            f"In order {plain['order']}, batches hold few classes. That breaks BatchNorm statistics and can collapse "
            "TENT onto one class."
        )
    return found


def _identity(run: RunEntry) -> dict[str, Any]:
    return {key: run.get(key) for key in _IDENTITY} | {"label": run_label(run)}


def _mean(runs: Sequence[RunEntry]) -> dict[str, float]:
    return {metric: fmean(run[metric] for run in runs) for metric in _METRICS}

"""Which method to use, for each model, order and batch size: judged over all conditions and seeds together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from stabletta.evaluation.changes import Changes
from stabletta.evaluation.entries import condition_label, parts_of, protocol_of, run_label, variant_of
from stabletta.evaluation.summary import ConclusionEntry, Recommended, RunEntry
from stabletta.evaluation.winner import Contender, sign, standings


class Conclusions:
    """Gathers the runs, and adds up the changes of those that differ only in their condition and seed."""

    def __init__(self) -> None:
        self._runs: dict[Any, dict[Any, list[RunEntry]]] = defaultdict(lambda: defaultdict(list))
        self._changes: dict[Any, Changes] = {}

    def add(self, run: RunEntry, changes: Changes) -> None:
        """Take in a run. Each stream's plain run must come first."""
        variant = variant_of(run)
        self._runs[protocol_of(run)][variant].append(run)
        self._changes[variant] = self._changes[variant] + changes if variant in self._changes else changes

    def entries(self) -> list[ConclusionEntry]:
        return [
            _conclude({contender(runs, self._changes[variant]): runs for variant, runs in variants.items()})
            for variants in self._runs.values()
        ]


def contender(runs: Sequence[RunEntry], changes: Changes) -> Contender:
    """Return the runs of one method as a contender, given what they changed together."""
    versus = runs[0]["vs_plain"]
    in_batches = versus is not None and versus["resampled"] == "batches"
    return Contender(run_label(runs[0]), changes, in_batches, fmean(run["passes"] for run in runs))


def _conclude(runs: Mapping[Contender, Sequence[RunEntry]]) -> ConclusionEntry:
    plain, *others = runs
    first, found = runs[plain][0], standings(others)

    def described(one: Contender | None) -> Recommended | None:
        if one is None:
            return None
        return {
            "method": runs[one][0]["method"],
            "label": one.name,
            "top1": fmean(run["top1"] for run in runs[one]),
            "difference": one.changes.difference,
            "interval": one.changes.interval(one.in_batches),
            "interval_among_tried": one.changes.interval(one.in_batches, len(others)),
            "passes": one.passes,
            "time": fmean(run["seconds"] for run in runs[one]) / fmean(run["seconds"] for run in runs[plain]),
            "needs_order": any(run["leakage"] and run["leakage"]["above_chance"] for run in runs[one]),
            "loses_on": _losses(runs[one]),
        }

    cheaper = [one for one in found.better if one in found.level and one.passes < found.better[0].passes]
    return {
        "model": first["model"],
        "order": first["order"],
        "batch_size": first["batch_size"],
        "masked": first["masked"],
        "conditions": list(dict.fromkeys(map(condition_label, runs[plain]))),
        "seeds": len({run["seed"] for run in runs[plain]}),
        "photos": int((plain.changes.by_photo[:, 1] > 0).sum()),
        "plain_top1": fmean(run["top1"] for run in runs[plain]),
        "tried": len(others),
        "convincing": bool(found.better),
        "best": described(found.best),
        "cheaper": described(min(cheaper, key=lambda one: one.passes, default=None)),
        "worse": [one.name for one in reversed(found.worse)],
    }


def _losses(runs: Sequence[RunEntry]) -> list[str]:
    """Name the conditions in which the interval lies under plain, for any seed."""
    parts = (part for run in runs for part in parts_of(run))
    lost = (part for part in parts if part["vs_plain"] and sign(part["vs_plain"]["interval"]) < 0)
    return list(dict.fromkeys(condition_label(part).removesuffix(" (generated)") for part in lost))

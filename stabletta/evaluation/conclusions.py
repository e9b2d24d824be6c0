"""Which method to use, for each model, order and batch size: judged over all conditions and seeds together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from stabletta.evaluation.changes import Changes
from stabletta.evaluation.entries import Entry, condition_label, parts_of, protocol_of, run_label, variant_of


@dataclass
class _Candidate:
    changes: Changes
    runs: list[Entry] = field(default_factory=list)

    @property
    def in_batches(self) -> bool:
        return bool(self.runs[0]["vs_plain"]["resampled"] == "batches")

    def mean(self, key: str) -> float:
        return fmean(run[key] for run in self.runs)

    def sign(self, tried: int) -> int:
        """1 if it is convincingly better than plain, -1 if convincingly worse."""
        return _sign(self.changes.interval(self.in_batches, tried))


class Conclusions:
    def __init__(self) -> None:
        self._found: dict[Any, dict[Any, _Candidate]] = defaultdict(dict)

    def add(self, run: Entry, changes: Changes) -> None:
        """Each stream's plain run comes first."""
        candidates, key = self._found[protocol_of(run)], variant_of(run)
        earlier = candidates.get(key)
        candidates[key] = (
            _Candidate(earlier.changes + changes, [*earlier.runs, run]) if earlier else _Candidate(changes, [run])
        )

    def entries(self) -> list[dict[str, Any]]:
        return [_conclude(*candidates.values()) for candidates in self._found.values()]


def _conclude(plain: _Candidate, *others: _Candidate) -> dict[str, Any]:
    first, tried = plain.runs[0], len(others)
    ranked = sorted(others, key=lambda one: (-one.changes.difference, one.mean("passes")))
    better = [one for one in ranked if one.sign(tried) > 0]
    best = next(iter(better or ranked), None)

    def described(one: _Candidate) -> dict[str, Any]:
        return {
            "method": one.runs[0]["method"],
            "label": run_label(one.runs[0]),
            "top1": one.mean("top1"),
            "difference": one.changes.difference,
            "interval": one.changes.interval(one.in_batches),
            "interval_among_tried": one.changes.interval(one.in_batches, tried),
            "passes": one.mean("passes"),
            "time": one.mean("seconds") / plain.mean("seconds"),
            "needs_order": any(run["leakage"] and run["leakage"]["above_chance"] for run in one.runs),
            "loses_on": _losses(one.runs),
        }

    def is_as_good(one: _Candidate) -> bool:
        return _sign(better[0].changes.against(one.changes).interval(better[0].in_batches or one.in_batches)) <= 0

    cheaper = [one for one in better[1:] if one.mean("passes") < better[0].mean("passes") and is_as_good(one)]
    return {key: first[key] for key in ("model", "order", "batch_size", "masked")} | {
        "conditions": list(dict.fromkeys(map(condition_label, plain.runs))),
        "seeds": len({run["seed"] for run in plain.runs}),
        "photos": int((plain.changes.by_photo[:, 1] > 0).sum()),
        "plain_top1": plain.mean("top1"),
        "tried": tried,
        "convincing": bool(better),
        "best": best and described(best),
        "cheaper": described(min(cheaper, key=lambda one: one.mean("passes"))) if cheaper else None,
        "worse": [run_label(one.runs[0]) for one in reversed(ranked) if one.sign(tried) < 0],
    }


def _losses(runs: Sequence[Entry]) -> list[str]:
    """The conditions in which the interval lies under plain, for any seed."""
    lost = (part for run in runs for part in parts_of(run) if _sign(part["vs_plain"]["interval"]) < 0)
    return list(dict.fromkeys(condition_label(part).removesuffix(" (generated)") for part in lost))


def _sign(interval: Sequence[float] | None) -> int:
    return 0 if interval is None else (interval[0] > 0) - (interval[1] < 0)

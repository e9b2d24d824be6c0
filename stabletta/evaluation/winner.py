"""The one rule that says who wins, for the reports, the app and `tune`.

A method wins if its interval against the plain model lies above zero, after allowing for the number of methods that
were tried. Of several such, the most accurate wins, and then the cheapest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from stabletta.evaluation.changes import Changes


@dataclass(frozen=True, eq=False)
class Contender:
    """A method, with what it changed against the plain model."""

    name: str
    changes: Changes
    in_batches: bool
    """Whether the answers of a batch may be alike, so that the interval must allow for it."""
    passes: float = 1


@dataclass(frozen=True)
class Standings:
    """How some contenders did. Each list has the most accurate first."""

    best: Contender | None
    """The winner or, if there is none, the most accurate."""
    better: list[Contender]
    """Those that convincingly beat the plain model."""
    worse: list[Contender]
    level: list[Contender]
    """The others that are not convincingly behind the best."""


def standings(contenders: Sequence[Contender]) -> Standings:
    """Rank methods that were all tried on the same images."""
    ranked = sorted(contenders, key=lambda one: (-one.changes.difference, one.passes))
    signs = {one: sign(one.changes.interval(one.in_batches, len(ranked))) for one in ranked}
    better, worse = ([one for one in ranked if signs[one] == wanted] for wanted in (1, -1))
    best = next(iter(better or ranked), None)
    level = [one for one in ranked if best and one is not best and not _is_behind(one, best)]
    return Standings(best, better, worse, level)


def sign(interval: Sequence[float] | None) -> int:
    """Return 1 if an interval lies above zero, -1 if it lies under it, and otherwise 0."""
    return 0 if interval is None else (interval[0] > 0) - (interval[1] < 0)


def _is_behind(one: Contender, best: Contender) -> bool:
    return sign(best.changes.against(one.changes).interval(best.in_batches or one.in_batches)) > 0

"""Score the search's held-out answers against the plain ones."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from stabletta.evaluation.metrics import compare
from stabletta.evaluation.winner import sign
from stabletta.tuning.folds import Split
from stabletta.tuning.sample import ChainOutputs

UNMEASURED: dict[str, Any] = {"held_out": 0, "convincing": False, "sure_share": 0.0} | dict.fromkeys(
    ("plain_top1", "top1", "gain", "interval", "bare_top1", "threshold", "sure_error")
)
"""A recipe's figures where no random sample has labels."""


def judge(answers: np.ndarray, plain: np.ndarray, targets: np.ndarray, split: Split) -> dict[str, Any]:
    """Return a recipe's figures. It is convincing if it wins, and tells the classes apart better than chance.

    The held-out answers are those of one procedure, however many chains it chose from, so no allowance is made for
    their number. Without the second test, labels that hold no signal would teach it to answer their commonest class.
    """
    scored = ~split.in_trial
    targets, weights = targets[scored], split.weights[scored]
    is_right, was_right = answers[scored] == targets, plain[scored] == targets
    change = compare(is_right, was_right, split.groups[scored])
    gain, interval = round(change["difference"], 4), [round(end, 4) for end in change["interval"] or (-1.0, 1.0)]
    beats_guessing = _beats_chance(answers[scored], targets, weights)
    return {
        "held_out": len(targets),
        "plain_top1": round(float(was_right.mean()), 4),
        "top1": round(float(is_right.mean()), 4),
        "plain_balanced": _balanced_accuracy(was_right, targets),
        "balanced": _balanced_accuracy(is_right, targets),
        "gain": gain,
        "interval": interval,
        "search_gain": gain,
        "search_interval": interval,
        "beats_guessing": beats_guessing,
        "plain_beats_guessing": _beats_chance(plain[scored], targets, weights),
        "convincing": beats_guessing and sign(interval) > 0,
    }


def widened(measured: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Widen a convincing interval to cover that of the recipe's `own` answers.

    The folds score the choosing, and their choices and leads differ from the recipe's. Its own answers are flattered by
    having been chosen, so they never move the estimate.
    """
    if not measured["convincing"]:
        return measured
    interval = [min(measured["interval"][0], own["interval"][0]), max(measured["interval"][1], own["interval"][1])]
    return measured | {"interval": interval, "search_interval": interval, "convincing": sign(interval) > 0}


def against_plain(
    found: dict[str, Any],
    answers: np.ndarray,
    plain: np.ndarray,
    earlier: ChainOutputs | None,
    targets: np.ndarray,
    split: Split,
) -> dict[str, Any]:
    """Return what was `found`, unless a search went on from an `earlier` network. It is then set against both."""
    if earlier is None:
        return found
    progress = judge(answers, earlier.answers, targets, split)
    since = {"earlier_top1": progress["plain_top1"], "earlier_interval": progress["interval"]}
    return judge(answers, plain, targets, split) | since


def advantage(answers: np.ndarray, others: np.ndarray, targets: np.ndarray, split: Split) -> tuple[float, float]:
    """Return how much more often the answers are right than the others, and the standard error of that.

    Copies count as one picture, since one large group could otherwise decide a small sample alone.
    """
    change, weights = (answers == targets).astype(float) - (others == targets), split.weights * ~split.in_trial
    mean = np.average(change, weights=weights)
    return float(mean), float((np.average((change - mean) ** 2, weights=weights) / weights.sum()) ** 0.5)


def _balanced_accuracy(is_right: np.ndarray, targets: np.ndarray) -> float:
    return round(float(np.mean([is_right[targets == target].mean() for target in np.unique(targets)])), 4)


def _beats_chance(answers: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> bool:
    """Test whether the classes' recalls add up to more than they would if the answers were blind to the picture.

    The labels of a single class cannot show that, and need not.
    """
    present, classes = np.unique(targets, return_inverse=True)
    right, counts = np.bincount(classes, weights * (answers == targets)), np.bincount(classes, weights)
    blind = (np.bincount(classes, weights * np.isin(answers, present)) / counts).mean()
    # Half an image more of each outcome, so that a recall of 0 or 1 from a few images does not look certain.
    tempered = (right + 0.5) / (counts + 1)
    error = np.sqrt((tempered * (1 - tempered) / counts).sum())
    return len(counts) == 1 or bool((right / counts).sum() - ndtri(0.975) * error > blind)

"""From held-out answers to a temperature, a threshold for `sure`, and a test for unfamiliar pictures."""

import math
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv
from scipy.stats import binom
from torch.nn import functional

from stabletta.data.dataset import Indices
from stabletta.evaluation.metrics import Scores, score
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.methods.learned.familiar import Familiar
from stabletta.models.outputs import Outputs
from stabletta.tuning.folds import FOLDS, Split

_TEMPERATURES = (0.05, 100.0)
# The shares of sure answers that the search starts from, and its step.
_STARTS, _STEP = (0.25, 0.5, 0.75), 0.025
_ERROR_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
# The chance that the promise fails, shared among the starts.
_RISK = 0.1
# The largest share of one class that may be wrong and sure, unless more error is allowed of all.
_MOST_OF_A_CLASS = 0.15
# The share of familiar pictures that is taken for unfamiliar.
_MISJUDGED = 0.02


def calibrate(
    held_out: Outputs, plain_logits: torch.Tensor, targets: torch.Tensor, groups: Indices, max_error: float
) -> tuple[Calibrated, dict[str, Any], dict[str, Any]]:
    """Return the recipe's calibration, its figures, and the reliability bins before and after.

    An answer may be sure only where the outputs' extra `sure` allows it, if they have one.
    """
    temperature, _ = fit_temperature(held_out.logits, targets)
    plain, own = (Scores.of(score(logits, targets)) for logits in (plain_logits, held_out.logits / temperature))
    confidence = own.confidence * held_out.extras.get("sure", torch.tensor(True)).numpy()
    rows = np.unique(groups, return_index=True)[1]

    def sure_at(error: float) -> tuple[float | None, np.ndarray]:
        threshold = sure_threshold(confidence[rows], own.correct[rows], targets.numpy()[rows], error)
        return threshold, confidence >= (2 if threshold is None else threshold)

    threshold, sure = sure_at(max_error)
    figures: dict[str, Any] = {"plain_ece": round(plain.metrics()["ece"], 4), "ece": round(own.metrics()["ece"], 4)}
    figures |= {"max_error": max_error, "threshold": threshold, "sure_share": round(float(sure.mean()), 4)}
    figures["sure_error"] = round(float((~own.correct[sure]).mean()), 4) if sure.any() else None
    figures["sure_by_error"] = [
        {
            "max_error": error,
            "share": round(float(sure_at(error)[1].mean()), 4),
            "seen": round(_share_within(confidence, own.correct, error), 4),
        }
        for error in sorted({*_ERROR_RATES, max_error})
    ]
    return Calibrated(temperature, threshold), figures, {"plain": plain.reliability(), "recipe": own.reliability()}


def fewest_to_promise(max_error: float, risk: float = _RISK) -> float:
    """Return how many sure answers it takes to promise this error, even if none of them is wrong."""
    return math.ceil(math.log(risk) / math.log1p(-min(max_error, 1 - risk))) if max_error else math.inf


def _share_within(confidence: np.ndarray, correct: np.ndarray, error: float) -> float:
    """Return the largest share of the most confident answers that had no more error here. It promises nothing."""
    order = np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence)]
    counts = np.arange(1, len(order) + 1)
    return float(counts[np.cumsum(~correct[order]) <= error * counts].max(initial=0) / len(confidence))


def fit_temperature(logits: torch.Tensor, targets: torch.Tensor) -> tuple[float, float]:
    """Return the temperature with the lowest NLL, and that NLL.

    As in Platt scaling, one imagined mistake keeps a sample without any from making every answer certain.
    """
    runner_up = logits.scatter(1, targets[:, None], -math.inf).argmax(1)

    def nll(log_temperature: float) -> float:
        scaled = logits / math.exp(log_temperature)
        right, wrong = (float(functional.cross_entropy(scaled, one)) for one in (targets, runner_up))
        return right + (wrong - right) / (len(targets) + 2)

    best = minimize_scalar(nll, bounds=np.log(_TEMPERATURES), method="bounded", options={"xatol": 2e-3})
    return round(math.exp(best.x), 3), float(best.fun)


def sure_threshold(confidence: np.ndarray, correct: np.ndarray, targets: np.ndarray, max_error: float) -> float | None:
    """Return the lowest threshold that keeps both promises about sure answers, or None if none does.

    The Clopper-Pearson bound on their error is at most `max_error`. From each start the threshold is lowered until the
    bound first fails, and such a fixed sequence needs no correction for its length. A rare class could still hold all
    of those errors, so no class may have more than a few of its images wrong and sure. An image that may never be sure
    has a confidence of 0.
    """
    eligible, allowed = np.sort(confidence[confidence > 0]), _allowed_errors(np.bincount(targets), max_error)
    # A start with too few answers could never hold, so one start takes the place of all such, as early as it can.
    usual = [round(share * len(eligible)) for share in _STARTS]
    starts = [count for count in usual if count >= fewest_to_promise(max_error, _RISK / len(usual))]
    if len(starts) < len(usual):
        starts.append(int(min(fewest_to_promise(max_error, _RISK / (len(starts) + 1)), len(eligible))))

    def threshold(count: int) -> float:
        # Rounded down, so that an engine's rounding does not move the image that sets it.
        return math.floor(eligible[-count] * 1e4) / 1e4

    def holds(least: float) -> bool:
        right, wrong = (outcome & (confidence >= least) for outcome in (correct, ~correct))
        if not right.any() or (np.bincount(targets, wrong) > allowed).any():
            return False
        return bool(betaincinv(wrong.sum() + 1, right.sum(), 1 - _RISK / len(starts)) <= max_error)

    step = math.ceil(_STEP * len(eligible))
    sequences = (map(threshold, [*range(start, len(eligible), step), len(eligible)]) for start in starts if start)
    return min((least for sequence in sequences for least in takewhile(holds, sequence)), default=None)


def _allowed_errors(counts: np.ndarray, max_error: float) -> np.ndarray:
    """Return how many of each class's images may be wrong and sure, for classes with so many images."""
    most = min(1.0, max(_MOST_OF_A_CLASS, max_error))
    # So few errors would be unlikely if the class's rate were `most`. A small class can show nothing, and may have one.
    return np.maximum(binom.ppf(_RISK, counts, most) - 1, 1)


def fit_familiar(
    features: torch.Tensor, split: Split, unseen: np.ndarray | None = None
) -> tuple[Familiar, torch.Tensor]:
    """Return the stage, and which of these images it would call familiar had it not seen them.

    If the features come from a network that was trained on some of them, the `unseen` ones set the bar.
    """
    familiarity = torch.empty(len(features))
    for held in (torch.from_numpy(split.folds == fold) for fold in range(FOLDS)):
        familiarity[held] = Familiar.like(features[~held]).familiarity(features[held])
    least = math.floor(float(familiarity[... if unseen is None else unseen].quantile(_MISJUDGED)) * 1e4) / 1e4
    return Familiar.like(features, least), familiarity >= least

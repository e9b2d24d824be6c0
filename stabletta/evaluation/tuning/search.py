"""The whole search, from labelled images to a recipe and the evidence for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from stabletta.core import seeds
from stabletta.data.dataset import Dataset
from stabletta.data.loader import Request
from stabletta.evaluation.gallery import THUMBNAIL, Case
from stabletta.evaluation.metrics import Scores, compare, score
from stabletta.evaluation.tuning.confidence import fit_familiar, fit_temperature, sure_threshold
from stabletta.evaluation.tuning.folds import Split, near_duplicates
from stabletta.evaluation.tuning.sample import Advance, Sample
from stabletta.evaluation.tuning.selection import Candidate, Selection
from stabletta.evaluation.tuning.trial import Dropped, Trial
from stabletta.inference.recipe import Recipe
from stabletta.methods.base import Method
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.models.model import Model

_CASES = 8


@dataclass(frozen=True)
class Goal:
    budget: int = 4
    max_error: float = 0.05
    per_image: bool = False
    limit: int = 2000
    seed: int = 0


@dataclass(frozen=True)
class Tried:
    label: str
    last: Method
    passes: float
    top1: float
    """Of stages that never saw the image's label. The best of many is flattered by luck."""
    chosen: bool


@dataclass(frozen=True)
class ClassChange:
    name: str
    images: int
    plain: int
    recipe: int
    """Right answers."""


@dataclass(frozen=True)
class Findings:
    recipe: Recipe
    tried: Sequence[Tried]
    dropped: Sequence[Dropped]
    skipped: Mapping[str, str]
    classes: Sequence[ClassChange]
    fixed: Sequence[Case]
    broken: Sequence[Case]
    reliability: Mapping[str, Sequence[Mapping[str, float]]]
    """Of `plain` and of the `recipe`."""


def search(model: Model, dataset: Dataset, goal: Goal, workers: int | None, advance: Advance) -> Findings:
    def part(size: float) -> Advance:
        return lambda share: advance(size * share)

    dataset.targets(model.labels)
    chosen = np.sort(seeds.generator("sample", goal.seed).permutation(len(dataset))[: goal.limit])
    sample = Sample(model, dataset, chosen, workers, part(0.08))
    bursts = dataset.groups and [dataset.groups[index] for index in sample.indices]
    groups = near_duplicates(sample.thumbnails, sample.plain.outputs.features, bursts)
    split = Split.of(groups, sample.targets.numpy(), goal.seed)
    trial = Trial(sample, np.flatnonzero(split.in_trial), goal.budget)
    views = trial.views(part(0.45))
    adapted = trial.adaptation(views, part(0.32))
    selection = Selection(sample.targets, split, goal.budget, goal.per_image)
    selection.add([sample.plain, *views, *adapted], [sample.plain, *views[:1], *adapted[-1:]], part(0.15))

    scored, answers = ~split.in_trial, selection.held_out_answers()
    measured = _judge(
        answers[scored], selection.candidates[0].answers[scored], sample.targets.numpy()[scored], groups[scored]
    )
    winner = selection.best() if measured["convincing"] else selection.candidates[0]
    if winner is selection.candidates[0]:
        answers = winner.answers
        measured |= {"convincing": False, "top1": measured["plain_top1"], "gain": 0.0, "interval": [0.0, 0.0]}
    stages, figures, reliability = _calibrate(winner, selection.held_out_logits(winner), sample, split, goal.max_error)
    measured |= figures | {"images": len(sample), "different_images": len(split.representatives), "of": len(dataset)}
    measured |= {"classes": len(sample.targets.unique()), "passes": round(winner.source.passes, 2), "seed": goal.seed}
    recipe = Recipe.of(Chain((*selection.learned(winner).methods, *stages)), model, measured)
    tried = [_tried(candidate, sample.targets.numpy(), candidate is winner) for candidate in selection.candidates]
    changes = _Changes(sample, answers, scored)
    findings = Findings(recipe, tried, trial.dropped, trial.skipped, changes.classes(), *changes.cases(), reliability)
    sample.forget()
    return findings


def _judge(answers: np.ndarray, plain: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """A choice is convincing if it beats plain, and also beats guessing, which labels without signal would teach."""
    against_plain, against_guess = (
        compare(answers == targets, baseline == targets, groups) for baseline in (plain, np.bincount(targets).argmax())
    )
    intervals = [one["interval"] or [-1.0, 1.0] for one in (against_plain, against_guess)]
    gain, interval = round(against_plain["difference"], 4), [round(end, 4) for end in intervals[0]]
    return {
        "held_out": len(targets),
        "plain_top1": round(float((plain == targets).mean()), 4),
        "top1": round(float((answers == targets).mean()), 4),
        "gain": gain,
        "interval": interval,
        "search_gain": gain,
        "search_interval": interval,
        "beats_guessing": bool(intervals[1][0] > 0),
        "convincing": bool(min(low for low, _ in intervals) > 0),
    }


def _calibrate(
    winner: Candidate, logits: torch.Tensor, sample: Sample, split: Split, max_error: float
) -> tuple[list[Method], dict[str, Any], dict[str, Any]]:
    """The recipe's last stages, their figures, and the reliability bins before and after."""
    temperature, _ = fit_temperature(logits, sample.targets)
    plain, own = (Scores.of(score(one, sample.targets)) for one in (sample.plain.outputs.logits, logits / temperature))
    threshold = sure_threshold(own.confidence[split.representatives], own.correct[split.representatives], max_error)
    stages: list[Method] = [Calibrated(temperature, threshold)]
    sure = own.confidence >= (2 if threshold is None else threshold)
    if (features := winner.source.outputs.features).shape[1]:
        familiar, is_familiar = fit_familiar(features, split)
        stages, sure = [*stages, familiar], sure & is_familiar.numpy()
    figures: dict[str, Any] = {"plain_ece": round(plain.metrics()["ece"], 4), "ece": round(own.metrics()["ece"], 4)}
    figures |= {"max_error": max_error, "threshold": threshold, "sure_share": round(float(sure.mean()), 4)}
    figures["sure_error"] = round(float((~own.correct[sure]).mean()), 4) if sure.any() else None
    return stages, figures, {"plain": plain.reliability(), "recipe": own.reliability()}


def chain_label(chain: Chain) -> str:
    """Each method with the settings that were searched. A learned stage goes by the method that it came from."""
    labels = []
    for method in chain.methods:
        details = [text for key, text in method.details(1).items() if key not in ("portable", "origin", "values")]
        labels.append(method.settings.get("origin", method.name) + f" ({', '.join(details)})" * bool(details))
    return " + ".join(labels)


def _tried(candidate: Candidate, targets: np.ndarray, chosen: bool) -> Tried:
    top1 = float((candidate.answers == targets).mean())
    return Tried(chain_label(candidate.chain), candidate.chain.methods[-1], candidate.source.passes, top1, chosen)


class _Changes:
    """What the choice did to the images that scored it."""

    def __init__(self, sample: Sample, answers: np.ndarray, scored: np.ndarray) -> None:
        self._sample, self._answers, self._scored = sample, answers, scored
        self._targets, self._plain = sample.targets.numpy(), sample.plain.outputs.logits.argmax(1).numpy()

    def classes(self) -> list[ClassChange]:
        changes = []
        for target in np.unique(self._targets[self._scored]).tolist():
            rows = self._scored & (self._targets == target)
            right = (int((answers[rows] == target).sum()) for answers in (self._plain, self._answers))
            changes.append(ClassChange(self._sample.model.labels[target], int(rows.sum()), *right))
        return sorted(changes, key=lambda change: change.plain - change.recipe)

    def cases(self) -> tuple[list[Case], list[Case]]:
        before, after = (answers == self._targets for answers in (self._plain, self._answers))
        fixed, broken = (np.flatnonzero(self._scored & rows)[:_CASES] for rows in (after & ~before, before & ~after))
        return list(filter(None, map(self._case, fixed))), list(filter(None, map(self._case, broken)))

    def _case(self, row: int) -> Case | None:
        sample = self._sample
        names = (sample.model.labels[classes[row]] for classes in (self._targets, self._plain, self._answers))
        return Case.of(sample.loader([THUMBNAIL]), Request([int(sample.indices[row])]), names)

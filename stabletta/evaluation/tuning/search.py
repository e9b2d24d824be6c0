"""The whole search, from labelled images to a recipe and the evidence for it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stabletta.data.dataset import Dataset
from stabletta.data.loader import Request
from stabletta.evaluation.gallery import THUMBNAIL, Case
from stabletta.evaluation.metrics import Scores, score
from stabletta.evaluation.tuning.confidence import fit_familiar, fit_temperature, sure_threshold
from stabletta.evaluation.tuning.copies import near_duplicates
from stabletta.evaluation.tuning.folds import Split
from stabletta.evaluation.tuning.judging import judge, widened
from stabletta.evaluation.tuning.protection import Protection
from stabletta.evaluation.tuning.sample import Advance, Sample, choose_images
from stabletta.evaluation.tuning.selection import Restrained, Selection
from stabletta.evaluation.tuning.trial import Dropped, Trial
from stabletta.inference.recipe import Recipe
from stabletta.methods.base import Method
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs

_CASES = 8
# Without a limit, a sample has this many images, or more if that leaves the classes too few each.
USUAL_LIMIT, USUAL_PER_CLASS, MOST_IMAGES = 2000, 5, 20_000


@dataclass(frozen=True)
class Goal:
    budget: int = 4
    max_error: float = 0.05
    max_class_loss: float = 0.05
    only_labelled_classes: bool = False
    per_image: bool = False
    limit: int | None = None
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

    @property
    def loss(self) -> float:
        return (self.plain - self.recipe) / self.images


@dataclass(frozen=True)
class LabelFacts:
    """What the verdict says of the labels themselves."""

    pictures: Sequence[int]
    """For each of the model's classes, how many different pictures show it."""
    images: Sequence[int]
    """The same, with copies counted."""
    disputed: Sequence[str]
    """For each picture that has copies under several labels, one file of each."""
    classes_in_all: int
    """In all of the data, whatever the limit."""


@dataclass(frozen=True)
class Findings:
    recipe: Recipe
    goal: Goal
    labels: LabelFacts
    untaught: Sequence[str]
    """The stages that had too few images a class to learn from."""
    gains_without: Mapping[str, float]
    """What the search gains if one protection is dropped: that of `unlabelled` classes, or that against a `loss`."""
    spared: Sequence[str]
    """The classes that would lose too much without the second, the worst hit first."""
    saved_passes: Path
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

    every_target = dataset.targets(model.labels)
    present = len(np.unique(every_target))
    limit = goal.limit or min(max(USUAL_LIMIT, USUAL_PER_CLASS * present), MOST_IMAGES)
    sample = Sample(model, dataset, choose_images(every_target, limit, goal.seed), workers, part(0.08))
    targets, plain = sample.targets.numpy(), sample.plain.outputs.logits.argmax(1).numpy()
    bursts = dataset.groups and [dataset.groups[index] for index in sample.indices]
    groups = near_duplicates(sample.thumbnails, sample.sketches, sample.plain.outputs.features, bursts)
    split = Split.of(groups, targets, goal.seed)
    advance(0.04)
    trial = Trial(sample, np.flatnonzero(split.in_trial), goal.budget)
    views = trial.views(part(0.43))
    adapted = trial.adaptation(views, part(0.3))

    pictures = split.pictures(targets, len(model.labels))
    protect = partial(Protection.of, targets, plain, split, len(model.labels))
    protection = protect(goal.max_class_loss, goal.only_labelled_classes)
    selection = Selection(protection, goal.budget, goal.per_image)
    selection.add([sample.plain, *views, *adapted], [sample.plain, *views[:1], *adapted[-1:]], part(0.15))

    answers, choices = selection.held_out_answers(), selection.restrained()
    best = selection.best(choices)
    measured = widened(judge(answers, plain, targets, split), judge(best.answers, plain, targets, split))
    winner = best if measured["convincing"] else choices[0]
    if winner is choices[0]:
        answers = plain
        measured |= {"convincing": False, "top1": measured["plain_top1"], "balanced": measured["plain_balanced"]}
        measured |= {"gain": 0.0, "interval": [0.0, 0.0]}
    stages, figures, reliability = _calibrate(selection.held_out_outputs(winner), sample, split, goal.max_error)
    measured |= figures | {"images": len(sample), "different_images": len(split.representatives), "of": len(dataset)}
    measured |= {"classes": int((pictures > 0).sum()), "passes": round(winner.passes, 2), "seed": goal.seed}

    def gain_of(others: np.ndarray) -> float:
        found = judge(others, plain, targets, split)
        return found["gain"] if found["convincing"] else 0.0

    closed = selection.held_out_answers(protect(goal.max_class_loss, True))
    ruthless = selection.held_out_answers(protect(1, goal.only_labelled_classes))
    losers = sorted(_Changes(sample, ruthless, ~split.in_trial).classes(), key=lambda one: -one.loss)
    changes = _Changes(sample, answers, ~split.in_trial)
    fixed, broken = changes.cases()
    images = np.bincount(targets, minlength=len(pictures))
    return Findings(
        Recipe.of(Chain((*selection.learned(winner).methods, *stages)), model, measured),
        goal,
        LabelFacts(pictures.tolist(), images.tolist(), _disputed(sample), present),
        list(selection.too_few),
        {"unlabelled": gain_of(closed), "loss": gain_of(ruthless)},
        [one.name for one in losers if one.loss > goal.max_class_loss],
        sample.folder,
        [_tried(one, targets, one is winner) for one in choices],
        trial.dropped,
        trial.skipped,
        changes.classes(),
        fixed,
        broken,
        reliability,
    )


def _disputed(sample: Sample) -> list[str]:
    """Name the pictures that are in the sample twice or more, pixel for pixel, under different labels."""
    files: dict[int, dict[int, str]] = defaultdict(dict)
    for identity, target, index in zip(sample.identities, sample.targets.tolist(), sample.indices, strict=True):
        files[identity].setdefault(target, sample.dataset.names[index])
    return [" = ".join(names.values()) for names in files.values() if len(names) > 1]


def _calibrate(
    held_out: Outputs, sample: Sample, split: Split, max_error: float
) -> tuple[list[Method], dict[str, Any], dict[str, Any]]:
    """Return the recipe's last stages, their figures, and the reliability bins before and after."""
    temperature, _ = fit_temperature(held_out.logits, sample.targets)
    plain, own = (
        Scores.of(score(logits, sample.targets))
        for logits in (sample.plain.outputs.logits, held_out.logits / temperature)
    )
    may_be_sure, familiar = held_out.extras["sure"], []
    if held_out.features.shape[1]:
        stage, is_familiar = fit_familiar(held_out.features, split)
        may_be_sure, familiar = may_be_sure & is_familiar, [stage]
    confidence, rows = own.confidence * may_be_sure.numpy(), split.representatives
    threshold = sure_threshold(confidence[rows], own.correct[rows], sample.targets.numpy()[rows], max_error)
    sure = confidence >= (2 if threshold is None else threshold)
    figures: dict[str, Any] = {"plain_ece": round(plain.metrics()["ece"], 4), "ece": round(own.metrics()["ece"], 4)}
    figures |= {"max_error": max_error, "threshold": threshold, "sure_share": round(float(sure.mean()), 4)}
    figures["sure_error"] = round(float((~own.correct[sure]).mean()), 4) if sure.any() else None
    reliability = {"plain": plain.reliability(), "recipe": own.reliability()}
    return [Calibrated(temperature, threshold), *familiar], figures, reliability


def chain_label(chain: Chain) -> str:
    """Each method with the settings that were searched. A learned stage goes by the method that it came from."""
    labels = []
    for method in chain.methods:
        details = [text for key, text in method.details(1).items() if key not in ("portable", "origin", "values")]
        labels.append(method.settings.get("origin", method.name) + f" ({', '.join(details)})" * bool(details))
    return " + ".join(labels)


def _tried(one: Restrained, targets: np.ndarray, chosen: bool) -> Tried:
    chain = one.candidate.chain
    return Tried(chain_label(chain), chain.methods[-1], one.passes, float((one.answers == targets).mean()), chosen)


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

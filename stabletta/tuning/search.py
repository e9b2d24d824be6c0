"""The whole search, from labelled images to a recipe and the evidence for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from stabletta.data.dataset import Dataset
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.recipe import Recipe
from stabletta.methods.chain import Chain
from stabletta.models.model import Model
from stabletta.tuning.confidence import calibrate
from stabletta.tuning.copies import near_duplicates
from stabletta.tuning.findings import (
    MOST_IMAGES,
    Findings,
    Goal,
    LabelFacts,
    Outcomes,
    Tried,
    chain_label,
    disputed_pictures,
)
from stabletta.tuning.folds import Split
from stabletta.tuning.judging import judge, widened
from stabletta.tuning.protection import Protection
from stabletta.tuning.sample import ChainOutputs, Sample, choose_images
from stabletta.tuning.selection import Restrained, Selection
from stabletta.tuning.trial import Dropped, Trial

# Without a limit, a sample has this many images, or more if that leaves the classes too few each.
USUAL_LIMIT, USUAL_PER_CLASS = 2000, 5
_SAMPLING, _SPLITTING, _VIEWING, _ADAPTING = 0.08, 0.04, 0.43, 0.3
TRIALS_SHARE = _SAMPLING + _SPLITTING + _VIEWING + _ADAPTING
"""The share of a search's progress that `run_trials` reports."""


@dataclass(frozen=True)
class Trials:
    """All that a search needs of the model's passes. It holds no model, and nothing on a GPU."""

    sample: Sample
    split: Split
    classes_in_all: int
    views: Sequence[ChainOutputs]
    adapted: Sequence[ChainOutputs]
    dropped: Sequence[Dropped]
    skipped: Mapping[str, str]


def run_trials(model: Model, dataset: Dataset, goal: Goal, driver: Driver, advance: Advance) -> Trials:
    """Try chains on a sample of the dataset. This part of a search has all of its passes."""
    every_target = dataset.targets(model.labels)
    present = len(np.unique(every_target))
    limit = goal.limit or min(max(USUAL_LIMIT, USUAL_PER_CLASS * present), MOST_IMAGES)
    sample = Sample(model, dataset, choose_images(every_target, limit, goal.seed), driver, _part(advance, _SAMPLING))
    bursts = dataset.groups and [dataset.groups[index] for index in sample.indices]
    groups = near_duplicates(sample.thumbnails, sample.sketches, sample.plain.outputs.features, bursts)
    split = Split.of(groups, sample.targets.numpy(), goal.seed)
    advance(_SPLITTING)
    trial = Trial(model, driver, sample, np.flatnonzero(split.in_trial), goal.budget)
    views = trial.views(_part(advance, _VIEWING))
    adapted = trial.adaptation(views, _part(advance, _ADAPTING))
    return Trials(sample, split, present, views, adapted, trial.dropped, trial.skipped)


def choose_recipe(model: Model, trials: Trials, goal: Goal, advance: Advance) -> Findings:
    """Return the best chain as a recipe, with the evidence for it. This is the rest of a search, and runs no pass."""
    sample, split, views, adapted = trials.sample, trials.split, trials.views, trials.adapted
    targets, plain = sample.targets.numpy(), sample.plain.outputs.logits.argmax(1).numpy()
    pictures = split.pictures(targets, len(model.labels))
    protect = partial(Protection.of, targets, plain, split, len(model.labels))
    protection = protect(goal.max_class_loss, goal.only_labelled_classes)
    selection = Selection(protection, goal.budget, goal.per_image)
    bases = [sample.plain, *views[:1], *adapted[-1:]]
    selection.add([sample.plain, *views, *adapted], bases, _part(advance, 1 - TRIALS_SHARE))

    answers, choices = selection.held_out_answers(), selection.restrained()
    best = selection.best(choices)
    measured = widened(judge(answers, plain, targets, split), judge(best.answers, plain, targets, split))
    winner = best if measured["convincing"] else choices[0]
    if winner is choices[0]:
        answers = plain
        measured |= {"convincing": False, "top1": measured["plain_top1"], "balanced": measured["plain_balanced"]}
        measured |= {"gain": 0.0, "interval": [0.0, 0.0]}
    held_out = selection.held_out_outputs(winner)
    stages, figures, reliability = calibrate(
        held_out, sample.plain.outputs.logits, sample.targets, split, goal.max_error
    )
    measured |= figures | {"images": len(sample), "different_images": len(split.representatives)}
    measured["of"] = len(sample.dataset)
    measured |= {"classes": int((pictures > 0).sum()), "passes": round(winner.passes, 2), "seed": goal.seed}

    def gain_of(others: np.ndarray) -> float:
        found = judge(others, plain, targets, split)
        return found["gain"] if found["convincing"] else 0.0

    closed = selection.held_out_answers(protect(goal.max_class_loss, True))
    ruthless = selection.held_out_answers(protect(1, goal.only_labelled_classes))
    losers = sorted(Outcomes(sample, ruthless, ~split.in_trial).classes(), key=lambda one: -one.loss)
    changes = Outcomes(sample, answers, ~split.in_trial)
    fixed, broken = changes.cases()
    images = np.bincount(targets, minlength=len(pictures))
    return Findings(
        Recipe.of(Chain((*selection.learned(winner).methods, *stages)), model, measured),
        goal,
        labels=LabelFacts(pictures.tolist(), images.tolist(), disputed_pictures(sample), trials.classes_in_all),
        unreadable=sample.unreadable,
        untaught=list(selection.too_few),
        gains_without={"unlabelled": gain_of(closed), "loss": gain_of(ruthless)},
        spared=[one.name for one in losers if one.loss > goal.max_class_loss],
        tried=[_tried(one, targets, one is winner) for one in choices],
        dropped=trials.dropped,
        skipped=trials.skipped,
        classes=changes.classes(),
        fixed=fixed,
        broken=broken,
        reliability=reliability,
    )


def _part(advance: Advance, size: float) -> Advance:
    return lambda share: advance(size * share)


def _tried(one: Restrained, targets: np.ndarray, chosen: bool) -> Tried:
    chain = one.candidate.chain
    return Tried(chain_label(chain), chain.methods[-1], one.passes, float((one.answers == targets).mean()), chosen)

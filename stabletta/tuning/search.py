"""The choice among all that was tried, as a recipe with the evidence for it. It runs no pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from stabletta.core.errors import Message
from stabletta.inference.driver import Advance
from stabletta.inference.recipe import Recipe
from stabletta.methods.base import Method
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.models.model import Model
from stabletta.tuning.confidence import calibrate, fit_familiar, fit_temperature
from stabletta.tuning.earlier import earlier_among
from stabletta.tuning.findings import Findings, LabelFacts, Outcomes, Tried, chain_label, disputed_pictures
from stabletta.tuning.folds import Split
from stabletta.tuning.judging import UNMEASURED, advantage, against_plain, judge, widened
from stabletta.tuning.selection import Restrained, Selection
from stabletta.tuning.training.pupil import Pupil
from stabletta.tuning.trials import Trials


@dataclass(frozen=True)
class _Choice:
    winner: Restrained
    answers: np.ndarray
    """Each image's answer from a choice that it had no part in."""
    split: Split
    """It says which of those answers score."""
    found: dict[str, Any]
    """What `judge` makes of the search, against the answers that stand."""
    pupil: Pupil | None = None
    """The trained network, if it has won."""


def choose_recipe(model: Model, trials: Trials, pupil: Pupil | None, advance: Advance) -> Findings:
    """Return the best chain as a recipe. If the lessons have checks, `check_recipe` must follow."""
    sample, goal, lessons = trials.sample, trials.goal, trials.lessons
    # A recipe from a teacher is for pictures that come one at a time, and its checks are no set like the folder.
    selection = Selection(trials.protection(), goal.budget, goal.per_image or not lessons.is_complete)
    selection.add([*trials.unchanged, *trials.winners], advance)
    choices = selection.restrained()
    searched = _searched(selection, choices, trials)
    rival = _trained(selection, trials, pupil) if pupil else None
    choice = rival if rival and _prefers(rival, searched, trials) else searched
    chain, figures, reliability = _finished(selection, trials, choice)
    folds, bare_score = _bare(selection, trials, choice, pupil)
    figures |= bare_score

    targets, scored = sample.targets.numpy(), ~choice.split.in_trial
    earlier = earlier_among(trials.unchanged)
    figures = (
        against_plain(choice.found, choice.answers, sample.plain.answers, earlier, targets, choice.split) | figures
    )
    pictures = trials.split.pictures(targets, len(model.labels))
    measured = figures if lessons.is_complete else UNMEASURED | {"max_error": goal.max_error, "agreement": figures}
    measured |= {"images": trials.images, "different_images": len(trials.split.representatives)}
    measured |= {"of": len(sample.dataset), "labels": int(lessons.is_labelled.sum())}
    measured |= {"classes": int((pictures > 0).sum()), "passes": round(choice.winner.passes, 2), "seed": goal.seed}

    def gain_of(others: np.ndarray) -> float:
        found = judge(others, sample.plain.answers, targets, trials.split)
        return found["gain"] if found["convincing"] else 0.0

    closed = selection.held_out_answers(trials.protection(only_labelled=True))
    ruthless = selection.held_out_answers(trials.protection(max_loss=1))
    losers = sorted(Outcomes(sample, ruthless, ~trials.split.in_trial).classes(), key=lambda one: -one.loss)
    changes = Outcomes(sample, choice.answers, scored)
    fixed, broken = changes.cases() if lessons.is_complete else ([], [])
    images, classes_in_all = np.bincount(targets, minlength=len(pictures)), len(sample.dataset.class_names)
    tried = [_tried(one, targets, np.ones_like(scored), one.candidate is choice.winner.candidate) for one in choices]
    tried += [_tried(rival.winner, targets, ~rival.split.in_trial, choice is rival)] if rival else []
    return Findings(
        Recipe.of(chain, model, measured, folds),
        replace(goal, max_class_loss=trials.max_class_loss),
        lessons,
        has_learned=bool(choice.found["gain"]),
        training=list(_about_training(trials, pupil, rival, searched, choice)),
        labels=LabelFacts(pictures.tolist(), images.tolist(), disputed_pictures(sample), classes_in_all),
        unreadable=sample.unreadable,
        untaught=list(selection.too_few),
        gains_without={"unlabelled": gain_of(closed), "loss": gain_of(ruthless)},
        spared=[one.name for one in losers if one.loss > trials.max_class_loss],
        tried=tried,
        dropped=trials.dropped,
        skipped=trials.skipped,
        classes=changes.classes(),
        fixed=fixed,
        broken=broken,
        reliability=reliability,
    )


def _searched(selection: Selection, choices: Sequence[Restrained], trials: Trials) -> _Choice:
    """Return the best chain of the folds or, unless it is convincing, the one whose answers stand."""
    targets, standing, split = trials.sample.targets.numpy(), trials.unchanged[0].answers, trials.split
    answers, best = selection.held_out_answers(), selection.best(choices)
    found = widened(judge(answers, standing, targets, split), judge(best.answers, standing, targets, split))
    # A new class may be too rare to move the whole convincingly, but it is what the user has asked for.
    is_kept = found["convincing"] or (bool(trials.lessons.new_classes) and found["gain"] > 0)
    if is_kept and best is not choices[0]:
        return _Choice(best, answers, split, found)
    found |= {"convincing": False, "top1": found["plain_top1"], "balanced": found["plain_balanced"]}
    return _Choice(choices[0], standing, split, found | {"gain": 0.0, "interval": [0.0, 0.0]})


def _trained(selection: Selection, trials: Trials, pupil: Pupil) -> _Choice | None:
    """Return the trained network in its best form within the budget, scored on the pictures that it never saw."""
    targets, unseen = trials.sample.targets, pupil.is_unseen
    forms = [selection.outsider(source, unseen) for source in pupil.sources]
    forms = [one for one in forms if one.passes <= trials.goal.budget]
    if not forms:
        return None
    best = min(forms, key=lambda one: fit_temperature(one.candidate.source.outputs.logits[unseen], targets[unseen])[1])
    split = trials.split.scoring(unseen)
    return _Choice(
        best, best.answers, split, judge(best.answers, trials.unchanged[0].answers, targets.numpy(), split), pupil
    )


def _prefers(trained: _Choice, searched: _Choice, trials: Trials) -> bool:
    """With labels, the network must be clearly better, since fewer of them are left to say when it is sure.

    With a teacher's answers it need only not be clearly worse: it usually wins on new pictures, and exports whole.
    """
    gain, error = advantage(trained.answers, searched.answers, trials.sample.targets.numpy(), trained.split)
    if trials.lessons.is_complete:
        return trained.found["convincing"] and gain > error
    return trained.found["gain"] > 0 and (trained.found["convincing"] or searched.found["gain"] > 0) and gain >= -error


def _finished(selection: Selection, trials: Trials, choice: _Choice) -> tuple[Chain, dict[str, Any], dict[str, Any]]:
    """Return the chain with its last stages, their figures, and the reliability bins."""
    sample, pupil, winner = trials.sample, choice.pupil, choice.winner
    rows = pupil.is_unseen if pupil else np.ones(len(sample), bool)
    held_out, familiar = selection.held_out_outputs(winner), list[Method]()
    if held_out.features.shape[1]:
        stage, is_familiar = fit_familiar(held_out.features, trials.split, rows)
        held_out, familiar = held_out.with_extras(sure=held_out.extras["sure"] & is_familiar), [stage]
    kept, groups = torch.from_numpy(rows), trials.split.groups[rows]
    calibrated, figures, reliability = calibrate(
        held_out[kept], sample.plain.outputs.logits[kept], sample.targets[kept], groups, trials.goal.max_error
    )
    if not trials.lessons.is_complete:
        calibrated = _unpromised(calibrated.temperature, trials, choice)
    learned = selection.learned(winner).methods
    return Chain((*((pupil.final, *learned[1:]) if pupil else learned), calibrated, *familiar)), figures, reliability


def _bare(selection: Selection, trials: Trials, choice: _Choice, pupil: Pupil | None) -> tuple[Chain, dict[str, Any]]:
    """Return the stages of the bare network, and its score.

    A trained network that has lost to the recipe may still be the best that one pass of the model can do.
    """
    targets, stages = trials.sample.targets, tuple[Method, ...]()
    if choice.pupil:
        logits, split = choice.pupil.sources[0].outputs.logits, choice.split
    else:
        linear, split = selection.bare(choice.winner), choice.split
        if pupil and choice.found["gain"] and _leads(pupil, linear, trials):
            logits, split = pupil.sources[0].outputs.logits, trials.split.scoring(pupil.is_unseen)
            stages = (pupil.final,)
        else:
            logits, stages = selection.held_out_outputs(linear).logits, tuple(selection.learned(linear).set_stages)
    logits, targets = logits[~split.in_trial], targets[~split.in_trial]
    score = {"bare_top1": round(float((logits.argmax(1) == targets).float().mean()), 4), "bare_images": len(targets)}
    return Chain((*stages, _unpromised(fit_temperature(logits, targets)[0], trials, choice))), score


def _leads(pupil: Pupil, other: Restrained, trials: Trials) -> bool:
    unseen = trials.split.scoring(pupil.is_unseen)
    return advantage(pupil.sources[0].answers, other.answers, trials.sample.targets.numpy(), unseen)[0] > 0


def _unpromised(temperature: float, trials: Trials, choice: _Choice) -> Calibrated:
    """Mark nothing sure. A teacher's answers that are only the model's own cannot calibrate it either."""
    return Calibrated(temperature if trials.lessons.is_complete or choice.found["gain"] else 1)


def _about_training(
    trials: Trials, pupil: Pupil | None, rival: _Choice | None, searched: _Choice, choice: _Choice
) -> Iterator[str]:
    if pupil is None:
        yield from filter(None, [trials.obstacle])
        return
    trained = f"The upper layers were trained for {pupil.epochs:.0f} epochs"
    if rival is None:
        finding = f"{trained}, but protecting each class from that network would take a second pass."
        yield Message(finding, "needs passes", " Give --budget 2.")
    elif choice is rival:
        yield f"{trained}."
    else:
        gain = advantage(rival.answers, searched.answers, trials.sample.targets.numpy(), rival.split)[0]
        count = f"{pupil.is_unseen.sum():,} pictures that it never saw"
        yield f"{trained}, but that network is left out: on {count}, it was {100 * gain:+.1f} points from the recipe."
    if pupil.was_hurried:
        yield Message("The time limit cut the training short.", "needs time", " More --minutes may gain a little more.")


def _tried(one: Restrained, targets: np.ndarray, rows: np.ndarray, chosen: bool) -> Tried:
    chain, top1 = one.candidate.chain, float((one.answers == targets)[rows].mean())
    return Tried(chain_label(chain), chain.methods[-1 if rows.all() else 0], one.passes, top1, chosen)

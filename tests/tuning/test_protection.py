"""No class pays for the others' gain. Recipes are tuned on made-up outputs, and scored on many fresh ones."""

import numpy as np
import pytest
import torch

from stabletta.inference.pipeline import PLAIN
from stabletta.inference.set_stages import corrected_by
from stabletta.models.outputs import Outputs
from stabletta.tuning.confidence import calibrate, fit_familiar
from stabletta.tuning.folds import Split
from stabletta.tuning.judging import judge
from stabletta.tuning.protection import Protection
from stabletta.tuning.sample import ChainOutputs
from stabletta.tuning.selection import Selection


def drawn(counts, seed, signal, own_signal):
    """Classes 2i and 2i + 1 are look-alikes. The model's own logits and its features hold separate evidence."""
    random, targets = (
        torch.Generator().manual_seed(seed),
        torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)),
    )
    centres = signal * (torch.eye(24)[targets] + torch.eye(24)[12 + targets // 2])
    features = 1 + centres + torch.randn(len(targets), 24, generator=random)
    logits = own_signal * torch.eye(len(counts))[targets] + torch.randn(len(targets), len(counts), generator=random)
    return Outputs(2 * logits, features, {"plain_answer": logits.argmax(1)}), targets


def tuned_and_scored(counts, seed, signal, own_signal, max_loss=0.05, only_labelled=False):
    """Return each class's change in recall and its share of wrong and sure answers, on fresh images."""
    outputs, targets = drawn(counts, seed, signal, own_signal)
    split, source = Split.of(np.arange(len(targets)), targets.numpy(), 0), ChainOutputs(PLAIN, outputs, 1)
    plain = outputs.logits.argmax(1).numpy()
    selection = Selection(Protection.of(targets.numpy(), plain, split, len(counts), max_loss, only_labelled), 4, True)
    selection.add([source], lambda _: None)
    best = selection.best(selection.restrained())
    held_out = selection.held_out_outputs(best)
    familiar, is_familiar = fit_familiar(held_out.features, split)
    held_out = held_out.with_extras(sure=held_out.extras["sure"] & is_familiar)
    last = calibrate(held_out, outputs.logits, targets, split.groups, 0.05)[0], familiar
    fresh, truth = drawn([2000] * len(counts), 100 + seed, signal, own_signal)
    for stage in (*selection.learned(best).set_stages, *last):
        fresh = corrected_by(stage, fresh)
    right, was_right = fresh.logits.argmax(1) == truth, fresh.extras["plain_answer"] == truth
    change, wrong_and_sure = right.float() - was_right.float(), (~right & fresh.extras["sure"]).float()
    return change.view(len(counts), -1).mean(1), wrong_and_sure.view(len(counts), -1).mean(1)


@pytest.mark.parametrize("seed", range(3))
def test_classes_without_labels_keep_their_answers_unless_they_are_said_not_to_occur(seed):
    counts = [60, 0, 60, 60, 60, 0, 0, 0]
    labelled = torch.tensor(counts) > 0
    change, wrong_and_sure = tuned_and_scored(counts, seed, 3.5, 1.8)
    assert change[labelled].mean() > 0.1
    assert change[~labelled].mean() > -0.1 and wrong_and_sure[~labelled].mean() < 0.15
    freed, wrong_and_sure = tuned_and_scored(counts, seed, 3.5, 1.8, only_labelled=True)
    assert freed[labelled].mean() > change[labelled].mean() + 0.05
    assert freed[~labelled].mean() < -0.3 and wrong_and_sure[~labelled].mean() > 0.15


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_keeps_its_recall_and_is_seldom_wrong_and_sure(seed):
    change, wrong_and_sure = tuned_and_scored([950, 50], seed, 1, 1.9)
    assert change[1] > -0.05 and wrong_and_sure[1] < 0.15
    change, wrong_and_sure = tuned_and_scored([950, 50], seed, 1, 1.9, max_loss=1)
    assert change[1] < -0.15 and change[0] > 0.04 and wrong_and_sure[1] < 0.15


def test_answering_the_commonest_class_is_no_convincing_gain():
    targets = np.repeat([0, 1], [380, 20])
    split, plain = Split.of(np.arange(400), targets, 0), np.arange(400) % 2
    guessed = judge(np.zeros(400, int), plain, targets, split)
    assert guessed["gain"] > 0.4 and guessed["balanced"] == 0.5 and not guessed["convincing"]
    # It is right less often than the guess, but it does tell the classes apart.
    assert judge(np.where(np.arange(400) % 5, targets, 1 - targets), plain, targets, split)["convincing"]

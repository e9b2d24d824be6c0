"""The accuracy and its interval, against simulated folders whose truth is known."""

import pytest
import torch
from scipy.stats import binomtest

from stabletta.data.dataset import NO_LABEL
from stabletta.labelling.classes import UNTOLD
from stabletta.labelling.estimate import accuracy, checks_to_halve, random_sample
from tests.labelling.made_up import labelled, made_up


def simulated(pictures, wrong, hard, checks, seed):
    """The first `wrong` guesses are wrong. `hard` labels were chosen, most of them on those."""
    guesses, targets = (torch.arange(pictures) < wrong).long(), torch.full([pictures], NO_LABEL)
    start = max(0, wrong - 2 * hard // 3)
    targets[start : start + hard] = 0
    order = torch.randperm(pictures, generator=torch.Generator().manual_seed(seed))
    targets[order[targets[order] == NO_LABEL][:checks]] = 0
    return guesses, targets, random_sample(order, targets)


@pytest.mark.parametrize(
    ("pictures", "wrong", "hard", "checks"),
    [(1000, 300, 0, 30), (1000, 30, 0, 100), (1000, 80, 100, 50), (1000, 0, 30, 20), (120, 40, 30, 60)],
)
def test_the_interval_holds_the_truth_however_the_other_labels_were_chosen(pictures, wrong, hard, checks):
    held, errors = torch.zeros(2), []
    for seed in range(150):
        guesses, targets, sample = simulated(pictures, wrong, hard, checks, seed)
        truths = 1 - int(guesses[targets == NO_LABEL].sum()) / pictures, 1 - wrong / pictures
        found = [accuracy(guesses, targets, sample, takes_labels) for takes_labels in (True, False)]
        held += torch.tensor([one.low <= truth <= one.high for one, truth in zip(found, truths, strict=True)])
        errors.append(found[1].estimate - truths[1])
        assert all(one.low <= one.estimate <= one.high for one in found)
    assert held.min() / 150 >= 0.93 and abs(sum(errors) / 150) < 0.04


def test_in_a_huge_folder_it_is_clopper_and_pearsons_and_four_times_the_checks_halve_it():
    guesses, targets, sample = simulated(100_000, 20_000, 0, 100, 0)
    found, exact = accuracy(guesses, targets, sample, False), binomtest(int((guesses[sample] == 0).sum()), 100)
    assert (found.low, found.high) == pytest.approx(tuple(exact.proportion_ci(0.97)), abs=1e-3)
    more = accuracy(*simulated(100_000, 20_000, 0, 100 + checks_to_halve(100, 100_000), 0), False)
    assert (more.high - more.low) / (found.high - found.low) == pytest.approx(0.5, abs=0.07)


def test_only_an_unbroken_start_of_the_order_counts():
    targets = torch.tensor([0, UNTOLD, 1, NO_LABEL, 0])
    assert random_sample(torch.arange(5), targets).tolist() == [0, 2]


def test_chosen_labels_give_no_accuracy_and_checks_do():
    truth = torch.arange(400) % 8
    evidence = made_up(truth)
    rows = labelled(evidence, truth, []).to_learn(100)
    chosen = labelled(evidence, truth, rows)
    assert chosen.accuracy is None and chosen.plain_accuracy is None
    assert labelled(evidence, truth, rows + chosen.to_check(20)).accuracy.images >= 20
    whole = labelled(evidence, truth, range(400)).plain_accuracy
    assert whole.low == whole.high == pytest.approx(float((evidence.plain_answers == truth).float().mean()))

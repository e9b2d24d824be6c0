import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torchmetrics.functional import classification as oracle

from stabletta.evaluation import leakage
from stabletta.evaluation.metrics import Scores, compare, score
from stabletta.methods.chain import Chain


@given(st.integers(0, 999), st.integers(2, 200), st.integers(6, 30))
def test_metrics_equal_their_oracles(seed, count, classes):
    random = torch.Generator().manual_seed(seed)
    targets = torch.randint(classes, (count,), generator=random)
    truth = torch.eye(classes)[targets]
    logits = 2 * torch.randn(count, classes, generator=random) + 3 * truth
    probabilities = logits.softmax(-1)
    wrong = (logits.argmax(-1) != targets)[probabilities.amax(-1).argsort(descending=True)].float()
    expected = {
        "top1": oracle.multiclass_accuracy(logits, targets, classes, "micro"),
        "top5": oracle.multiclass_accuracy(logits, targets, classes, "micro", top_k=5),
        "nll": torch.nn.functional.cross_entropy(logits, targets),
        "ece": oracle.multiclass_calibration_error(probabilities, targets, classes, n_bins=15),
        "brier": (probabilities - truth).square().sum(-1).mean(),
        "aurc": np.mean([wrong[:covered].mean() for covered in range(1, count + 1)]),
    }
    expected = {name: float(value) for name, value in expected.items()}
    assert Scores.of(score(logits, targets)).metrics() == pytest.approx(expected, abs=1e-5)


def test_ties_earn_nothing_and_order_plays_no_part():
    for targets in (torch.arange(10), torch.arange(10).flip(0)):
        metrics = Scores.of(score(torch.zeros(10, 10), targets)).metrics()
        assert [metrics[name] for name in ("top1", "top5", "ece", "aurc")] == pytest.approx(
            [0.1, 0.5, 0, 0.9], abs=1e-6
        )


def test_on_many_batches_the_interval_is_near_scipys_bootstrap():
    random = np.random.default_rng(0)
    baseline = random.random(800) < 0.7
    correct = np.where(np.repeat(random.random(50) < 0.3, 16), True, baseline) & (random.random(800) < 0.98)
    change, widths = correct.astype(int) - baseline, []
    for batches, units in ((None, change), (np.arange(800) // 16, change.reshape(50, 16).mean(1))):
        ours = compare(correct, baseline, batches)
        theirs = stats.bootstrap([units], np.mean, method="percentile", rng=0).confidence_interval
        assert ours["interval"] == pytest.approx(list(theirs), abs=0.1 * np.ptp(theirs))
        assert (ours["fixed"], ours["broken"]) == ((correct & ~baseline).sum(), (baseline & ~correct).sum())
        widths.append(np.ptp(ours["interval"]))
    assert widths[1] > 1.3 * widths[0]


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (Chain.parse("stable"), {}),
        (Chain.parse("stable(n=5, partner=neighbour)"), {"same": 10, "met": 20}),
        (Chain.parse("batch-mean"), {"same": 6, "met": 12}),
    ],
)
def test_meetings_are_counted(method, expected):
    assert leakage.meetings(method, [1, 2, 3, 4], np.array([7, 7, 7, 2])) == expected

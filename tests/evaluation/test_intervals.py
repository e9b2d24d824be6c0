"""Intervals cover the truth, and the conclusion does not crown luck."""

import numpy as np
import pytest
from scipy import stats

from stabletta.evaluation.changes import Changes
from stabletta.evaluation.conclusions import Conclusions
from stabletta.evaluation.metrics import compare
from stabletta.reporting.conclusions import conclusion_tables, conclusions


def compared(change, batches=None, photos=None):
    return compare(change > 0, change < 0, batches, photos)


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def test_two_batches_that_cancel_out_are_not_certain():
    change = np.array([1] * 3 + [-1] * 3 + [0] * 10 + [1] * 4 + [-1] * 4 + [0] * 8)
    found = compared(change, np.arange(32) // 16)
    assert (found["fixed"], found["broken"]) == (7, 7)
    # Bonett and Price's, by hand: 1.96 × sqrt(16 / 34 / 34).
    assert found["interval"] == pytest.approx([-0.2306, 0.2306], abs=1e-4)
    assert compared(change, np.zeros(32, int))["interval"] is None


def test_batches_that_differ_get_students_interval():
    change = np.concatenate([np.arange(40) < fixed for fixed in (2, 20, 9, 30, 5)]).astype(int)
    expected = stats.ttest_1samp(change.reshape(5, 40).mean(1), 0).confidence_interval()
    assert compared(change, np.arange(200) // 40)["interval"] == pytest.approx(list(expected))


@pytest.mark.parametrize("spread", [0, 0.2])
@pytest.mark.parametrize(("count", "size"), [(2, 16), (3, 64), (5, 16), (10, 4), (60, 16)])
def test_coverage_on_few_batches(count, size, spread):
    """Each batch has its own chance of a fix, which is 25% on average. 10% of images break."""
    random, batches, covered = np.random.default_rng(0), np.arange(count * size) // size, []
    for _ in range(1000):
        draws, chance = random.random(len(batches)), 0.25 + random.uniform(-spread, spread, count)
        covered.append(covers(compared((draws < chance[batches]) * 1 - (draws > 0.9), batches)["interval"], 0.15))
    # The simulation's own standard error is 0.007.
    assert np.mean(covered) >= 0.94 and (count < 60 or np.mean(covered) < 0.975)


@pytest.mark.parametrize(
    ("images", "fixed", "broken"), [(10, 0.2, 0.05), (50, 0.02, 0), (72, 0.05, 0.05), (500, 0.1, 0.03)]
)
def test_coverage_on_few_changes(images, fixed, broken):
    draws = np.random.default_rng(0).random((1000, images))
    found = [compared((row < fixed) * 1 - (row > 1 - broken))["interval"] for row in draws]
    assert np.mean([covers(interval, fixed - broken) for interval in found]) >= 0.94


def test_a_photo_seen_five_times_is_no_more_evidence():
    change = np.random.default_rng(0).integers(-1, 2, 60)
    again = compared(np.tile(change, 5), photos=np.tile(np.arange(60), 5))
    assert again["interval"] == pytest.approx(compared(change)["interval"])


def conclude(changes, passes=None, models=("m",)):
    found, common = Conclusions(), {"order": "shuffled", "batch_size": 16, "seed": 0, "details": {}, "masked": None}
    common |= {"corruption": "clean", "severity": 0, "leakage": None}
    units = np.arange(len(next(iter(changes.values()))))
    for model in models:
        for name, change in {"plain": units * 0, **changes}.items():
            cost = (passes or {}).get(name, 1)
            run = {"subject": model, "model": model, "method": name, "passes": cost, "seconds": cost}
            run |= {"top1": 0.5 + change.mean(), "vs_plain": compared(change) if name != "plain" else None}
            found.add(common | run, Changes.of(change, units, units // 16))
    return found.entries()


def changes_of(fixed, broken, start=0):
    return np.roll([1] * fixed + [-1] * broken + [0] * (400 - fixed - broken), start)


def test_the_luckiest_of_twenty_useless_methods_is_rarely_crowned():
    random = np.random.default_rng(0)
    draws = ({f"m{at}": random.choice([-1, 0, 1], 300, p=[0.1, 0.8, 0.1]) for at in range(20)} for _ in range(100))
    found = [conclude(changes)[0] for changes in draws]
    lucky = [entry for entry in found if entry["best"]["interval"][0] > 0 and not entry["convincing"]]
    assert sum(entry["convincing"] for entry in found) <= 5 and len(lucky) > 20
    text = str(conclusions(lucky[:1])[0])
    assert text.startswith("Keep plain") and "best of the 20 tried" in text and "could be luck" in text


def test_a_real_gain_is_named_with_its_interval_its_cost_and_its_rivals():
    changes = {
        "dear": changes_of(62, 10),
        "cheap": changes_of(60, 10),
        "weak": changes_of(15, 0),
        "bad": changes_of(5, 60),
    }
    text = str(conclusions(conclude(changes, {"dear": 32, "cheap": 2}))[0])
    low, high = (f"{100 * end:+.1f}" for end in compared(changes["dear"])["interval"])
    assert text.startswith("Use dear.") and f"+13.0 points (95% interval {low} to {high})" in text
    assert "32 passes per image and 32.0 times" in text and "chosen from 4 tried" in text
    assert "behind it: “cheap”, +12.5" in text and "worse than plain: “bad”" in text and "weak" not in text


def test_many_settings_get_a_tally_and_a_table():
    entries = conclude({"good": changes_of(60, 10)}, models="abcde")
    assert [one.headline[:35] for one in conclusions(entries)] == ["good is the method to use in 5 of t"]
    assert [row[1] for row in conclusion_tables(entries)[0].rows] == ["good"] * 5

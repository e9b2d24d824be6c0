import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stabletta import StablettaError
from stabletta.data.order import arrange, require_order, sample

TARGETS = np.repeat(np.arange(100), 10)
ORDERS = st.sampled_from(["shuffled", "sorted", "bursts:1", "bursts:3", "groups", "dirichlet:0.1"])


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), ORDERS, st.integers(1, 50), st.integers(0, 9))
def test_no_image_is_dropped_or_doubled(labels, order, limit, seed):
    targets, groups = np.array(labels), [str(index // 3) for index in range(len(labels))]
    chosen = sample(targets, limit, [order], seed, groups)
    assert 0 < len(set(chosen)) == len(chosen) <= limit
    assert len(chosen) == min(limit, len(labels)) or (order == "sorted" and limit < len(labels))
    assert sorted(arrange(chosen, targets, order, seed, groups)) == sorted(chosen)


def test_orders_decide_who_is_next_to_whom():
    def ordered(order, seed=0):
        return TARGETS[arrange(np.arange(1000), TARGETS, order, seed)]

    assert np.array_equal(ordered("sorted"), TARGETS)
    assert (np.diff(ordered("shuffled")) == 0).mean() < 0.03
    assert np.array_equal(ordered("shuffled"), ordered("shuffled"))
    assert not np.array_equal(ordered("shuffled"), ordered("shuffled", 1))
    assert np.ptp(ordered("bursts:5").reshape(-1, 5), axis=1).max() == 0
    assert (np.diff(ordered("bursts:5")[::5]) == 0).mean() < 0.05


def test_known_bursts_stay_whole_and_in_order():
    groups = [str(index % 7) for index in range(30)]
    order = arrange(np.arange(30), np.zeros(30, np.int64), "groups", 0, groups)
    bursts = [list(burst) for _, burst in itertools.groupby(order, groups.__getitem__)]
    assert sorted(bursts) == [list(range(start, 30, 7)) for start in range(7)]


def test_a_limit_is_a_seeded_sample_or_whole_classes():
    chosen = sample(TARGETS, 105, ["shuffled"], 0)
    assert len(set(TARGETS[chosen])) > 55 and set(chosen) != set(sample(TARGETS, 105, ["shuffled"], 1))
    classes, counts = np.unique(TARGETS[sample(TARGETS, 105, ["shuffled", "sorted"], 0)], return_counts=True)
    assert counts.tolist() == [10] * 10 and classes.max() > 10


@pytest.mark.parametrize(
    "order", ["random", "bursts", "bursts:0", "bursts:x", "dirichlet", "dirichlet:-1", "dirichlet:nan"]
)
def test_unknown_orders_are_refused(order):
    with pytest.raises(StablettaError, match="Unknown order"):
        require_order(order)


def test_dirichlet_takes_the_sample_of_a_shuffled_run_and_needs_a_positive_concentration():
    assert np.array_equal(sample(TARGETS, 105, ["dirichlet:0.01"], 0), sample(TARGETS, 105, ["shuffled"], 0))
    with pytest.raises(StablettaError, match="concentration"):
        require_order("dirichlet:0")

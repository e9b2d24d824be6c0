import pytest

from stabletta.core.errors import StablettaError
from stabletta.imaging.corruptions.catalogue import ALEXNET_ERROR, HELD_OUT, NAMES, TEST, expand, mean_corruption_error
from stabletta.imaging.corruptions.pipeline import CORRUPTIONS


def test_the_groups_split_the_implemented_corruptions():
    assert (len(TEST), len(HELD_OUT)) == (15, 4)
    assert TEST + HELD_OUT == NAMES and set(NAMES) == set(CORRUPTIONS)


def test_expand_keeps_order_and_drops_repeats():
    assert expand(["clean", "spatter", "held-out", "clean"]) == (
        "clean",
        "spatter",
        "speckle_noise",
        "gaussian_blur",
        "saturate",
    )
    assert expand(iter(["test", "all"])) == NAMES


def test_expand_suggests_the_nearest_name():
    with pytest.raises(StablettaError, match="Did you mean 'frost'"):
        expand(["frosty"])


def test_alexnet_scores_one():
    assert mean_corruption_error({name: [ALEXNET_ERROR[name]] * 5 for name in TEST}) == pytest.approx(1)


def test_mce_is_a_mean_of_ratios():
    errors = {"fog": [0.1, 0.2, 0.3, 0.4, 1.0], "brightness": [0.5] * 5}
    assert mean_corruption_error(errors) == pytest.approx((0.4 / 0.819324 + 0.5 / 0.564592) / 2)

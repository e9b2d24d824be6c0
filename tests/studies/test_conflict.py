import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

from stabletta.studies.conflict import closed_form, simulated


@given(gap=st.floats(0.001, 0.5), deviation=st.floats(0.1, 0.5), n=st.integers(1, 128))
def test_the_closed_form_is_the_papers_formula(gap, deviation, n):
    a = gap / (deviation * math.sqrt(2))
    p = norm.cdf(a)
    q = math.sqrt(p * (1 - p))
    u, v, r = -a * math.sqrt(n), (0.5 - p) * math.sqrt(n) / q, norm.pdf(a) / q
    expected = norm.cdf(u) + norm.cdf(v) - 2 * multivariate_normal([0, 0], [[1, r], [r, 1]]).cdf([u, v])
    assert closed_form(gap, deviation, n) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("n", [63, 128])
@pytest.mark.parametrize("gap", [0, 0.02, 0.1, 1])
def test_the_simulation_approaches_it(gap, n):
    deviations = [0.05, 0.25, 0.5]
    expected = [closed_form(gap, deviation, n) for deviation in deviations]
    assert simulated(gap, deviations, n) == pytest.approx(expected, abs=0.015)


def test_one_expert_cannot_conflict_with_itself():
    assert simulated(0.1, [0.3], 1) == [0]

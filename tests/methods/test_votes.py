from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from stabletta import StablettaError, vote
from stabletta.core.choices import VOTES
from stabletta.methods.votes import is_settled, running_vote


@st.composite
def view_logits(draw):
    shape = draw(st.integers(1, 9)), draw(st.integers(2, 12))
    return 4 * torch.randn(shape, generator=torch.Generator().manual_seed(draw(st.integers(0, 999))))


@given(view_logits())
def test_soft_and_logit_votes_are_means(logits):
    assert_close(vote(logits, "soft").exp(), logits.softmax(-1).mean(0))
    assert_close(vote(logits, "logit"), logits.mean(0).log_softmax(-1))
    assert_close(vote(logits, "nss", logits.shape[1]), vote(logits, "logit"))


@given(view_logits(), st.integers(1, 14))
def test_nss_equals_a_plain_loop(logits, k):
    rows = [[value if value in sorted(row)[-k:] else min(row) for value in row] for row in logits.tolist()]
    assert_close(vote(logits, "nss", k), torch.tensor(rows).mean(0).log_softmax(-1))


@given(view_logits())
def test_the_hard_vote_ranks_by_count_then_by_mean_probability(logits):
    winners, soft = logits.argmax(-1).tolist(), logits.double().softmax(-1).mean(0).tolist()
    expected = sorted(range(logits.shape[1]), key=lambda index: (winners.count(index), soft[index]))
    assert vote(logits.double(), "hard").argsort().tolist() == expected


@given(view_logits(), st.sampled_from(VOTES))
def test_a_vote_is_a_distribution_whatever_the_order_or_offset_of_views(logits, rule):
    result = vote(logits, rule, 3)
    assert result.isfinite().all() and float(result.exp().sum()) == pytest.approx(1, abs=1e-5)
    assert_close(vote(logits.flip(0) + torch.arange(len(logits))[:, None], rule, 3), result, atol=1e-4, rtol=0)
    assert_close(running_vote(logits, rule, 3)[0], vote(logits[:1], rule, 3))
    assert_close(vote(torch.stack([-logits, logits], 1), rule, 3)[1], result)


@given(view_logits(), st.sampled_from(VOTES), st.integers(1, 4))
def test_with_ties_no_class_gains_by_its_place(logits, rule, k):
    tied = (logits.double() / 4).round()
    assert_close(vote(tied.flip(-1), rule, k).flip(-1), vote(tied, rule, k))
    assert_close(running_vote(tied, rule, k)[-1], vote(tied, rule, k))


@given(view_logits())
def test_tied_classes_share_a_views_hard_vote(logits):
    rows = (logits / 4).round().tolist()
    counts = [sum(Fraction(row[at] == max(row), row.count(max(row))) for row in rows) for at in range(len(rows[0]))]
    result = vote(torch.tensor(rows).double(), "hard")
    assert counts[int(result.argmax())] == max(counts) and float(result.exp().sum()) == pytest.approx(1)


def test_a_class_that_nobody_prefers_is_not_elected():
    experts = torch.tensor([[5.0, 5, 0], [5, 5, 0], [0, 5, 0]])
    assert {int(vote(experts, rule, 1).argmax()) for rule in VOTES} == {1}


def test_the_votes_can_disagree():
    logits = torch.tensor([[0.1, 0.0], [0.1, 0.0], [0.0, 9.0]])
    assert [int(vote(logits, rule).argmax()) for rule in ("hard", "soft", "logit")] == [0, 1, 1]


def test_only_a_clear_lead_is_settled():
    clear = torch.tensor([[5.0, 0], [5.1, 0], [4.9, 0], [5.0, 0]])
    close = torch.tensor([[1.0, 0], [0, 1.0], [1.2, 0], [0, 1.0]])
    assert is_settled(torch.stack([clear, close], 1), "logit", 2, 32).tolist() == [True, False]


@pytest.mark.parametrize(("rule", "k", "cause"), [("sof", 1, "Did you mean 'soft'"), ("nss", 0, "K must be")])
def test_bad_settings_are_named(rule, k, cause):
    with pytest.raises(StablettaError, match=cause):
        vote(torch.zeros(2, 3), rule, k)

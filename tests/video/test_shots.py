import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from stabletta.video.shots import Seen, pool_shots


def showing(shares, frames, classes=1000):
    """Logits of frames that give these shares to some classes, and spread the rest evenly."""
    row = np.full(classes, (1 - sum(shares.values())) / (classes - len(shares)))
    row[list(shares)] = list(shares.values())
    return np.log(row, dtype=np.float32)[None].repeat(frames, 0)


def pooled(logits, shots=None, rate=4, lookahead=128, fixed=False):
    shots = [0] * len(logits) if shots is None else shots
    frames = [Seen(row, shot, at / rate, fixed) for at, (row, shot) in enumerate(zip(logits, shots, strict=True))]
    return np.concatenate(list(pool_shots(frames, lookahead)))


def noise(frames, seed=0, classes=20):
    return np.random.default_rng(seed).normal(0, 2, (frames, classes)).astype(np.float32)


@pytest.mark.parametrize("rate", [2, 4, 24, 60])
def test_a_wrong_answer_that_lasts_is_overruled_at_any_frame_rate(rate):
    right, wrong = showing({1: 0.6, 2: 0.1}, 2 * rate), showing({2: 0.7, 1: 0.05}, rate)
    assert (pooled(np.concatenate([right, wrong]), rate=rate).argmax(1) == 1).all()


@pytest.mark.parametrize(("classes", "share"), [(2, 0.95), (7, 0.9), (1000, 0.8), (21_000, 0.8)])
def test_a_visit_of_a_second_changes_the_answer_without_a_cut(classes, share):
    empty, visitor = showing({0: share}, 20, classes), showing({1: share}, 4, classes)
    logits = np.concatenate([empty, visitor, empty])
    assert pooled(logits).argmax(1).tolist() == logits.argmax(1).tolist()
    assert (pooled(logits, lookahead=0).argmax(1)[20:24] == 1).any()


def test_an_unsure_visitor_counts_only_before_a_fixed_camera():
    scene, visitor = showing({0: 0.4}, 12), showing({1: 0.5}, 12)
    logits = np.concatenate([scene, visitor, scene])
    assert pooled(logits, fixed=True).argmax(1).tolist() == logits.argmax(1).tolist()
    assert (pooled(logits).argmax(1) == 0).all()


def test_nothing_crosses_a_cut():
    logits, shots = noise(30), [0] * 12 + [1] * 18
    apart = [pooled(part) for part in (logits[:12], logits[12:])]
    np.testing.assert_allclose(pooled(logits, shots), np.concatenate(apart), atol=1e-5)


@given(seed=st.integers(0, 99), copies=st.integers(1, 400))
def test_copies_of_a_frame_keep_its_probabilities(seed, copies):
    logits = noise(1, seed).repeat(copies, 0)
    np.testing.assert_allclose(np.exp(pooled(logits, rate=24)), softmax(logits, 1), atol=1e-3)


def test_more_frames_of_the_same_footage_add_no_confidence():
    logits = showing({1: 0.4, 2: 0.2}, 12, 20) + noise(12) / 4
    np.testing.assert_allclose(pooled(logits.repeat(6, 0), rate=24)[::6], pooled(logits), atol=1e-3)


def test_agreement_counts_for_more_with_more_views_but_changes_no_answer():
    logits = showing({1: 0.4, 2: 0.2}, 12, 20) + noise(12) / 2
    one, three, many = (
        np.concatenate(list(pool_shots(Seen(row, 0, at / 4, passes=passes) for at, row in enumerate(logits))))
        for passes in (1, 3, 32)
    )
    assert (one.argmax(1) == 1).all() and (three.argmax(1) == 1).all() and three[:, 1].mean() > one[:, 1].mean()
    np.testing.assert_array_equal(three, many)


def test_a_cut_after_every_frame_is_smoothed_as_photos():
    subjects = np.arange(10).repeat(8)
    logits = 1.5 * noise(80) + 7 * np.eye(20, dtype=np.float32)[subjects]
    assert (pooled(logits, range(80)).argmax(1) == subjects).mean() > (logits.argmax(1) == subjects).mean() + 0.15


@given(frames=st.integers(1, 150), lookahead=st.integers(0, 40), length=st.integers(1, 60))
def test_every_frame_gets_probabilities(frames, lookahead, length):
    result = pooled(20 * noise(frames), np.arange(frames) // length, lookahead=lookahead)
    assert np.isfinite(result).all()
    np.testing.assert_allclose(np.exp(result).sum(1), np.ones(frames), atol=1e-4)


def test_a_window_gives_what_the_whole_clip_does_and_causal_answers_ignore_the_future():
    logits, shots = noise(600), np.arange(600) // 15
    np.testing.assert_allclose(pooled(logits, shots, lookahead=15), pooled(logits, shots, lookahead=600), atol=1e-5)
    np.testing.assert_array_equal(pooled(logits[:40], lookahead=0)[:25], pooled(logits[:25], lookahead=0))


def test_an_endless_shot_takes_constant_memory():
    def peak(count):
        tracemalloc.start()
        frames = (Seen(noise(1, at, 500)[0], 0, at / 4) for at in range(count))
        assert sum(map(len, pool_shots(frames))) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(4000) < 1.1 * peak(400)


@pytest.mark.parametrize(("stillness", "kept"), [(12, True), (2, False)])
def test_an_empty_scene_does_not_absorb_an_unsure_visitor_but_a_pause_splits_nothing(stillness, kept):
    empty, visitor = showing({0: 0.2, 1: 0.05}, 12), showing({1: 0.15, 0: 0.05}, 6)
    still = [12 - stillness <= at < 12 or 19 <= at < 19 + stillness for at in range(30)]
    frames = [Seen(row, 0, at / 4, True, still[at]) for at, row in enumerate(np.concatenate([empty, visitor, empty]))]
    assert np.concatenate(list(pool_shots(frames))).argmax(1).tolist() == [0] * 12 + [int(kept)] * 6 + [0] * 12

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stabletta import CoherentStream, StablettaError, coherent
from stabletta.video import markov
from stabletta.video.markov import smooth

CLASSES = 50


def noisy_logits(subjects, seed=0, classes=CLASSES):
    """Independent frames, of which plain gets about three in four right."""
    noise = np.random.default_rng(seed).normal(size=(len(subjects), classes))
    return 3 * (torch.from_numpy(noise).float() + 3 * torch.eye(classes)[subjects])


def bursts(length, count, seed=0, classes=CLASSES):
    return torch.from_numpy(np.random.default_rng(seed).integers(classes, size=count)).repeat_interleave(length)


def accuracy(logits, subjects):
    return float((logits.argmax(-1) == subjects).float().mean())


def test_smoothing_equals_a_sum_over_every_path():
    logits = torch.tensor([[2.0, 0, -1], [-1, 1.5, 0], [1, -2, 1.2], [0, 3, 2.5]])
    shares, stay, odd = logits.softmax(-1).double().numpy(), 0.8, 0.02
    expected = np.zeros_like(shares)
    for subjects, shown in itertools.product(itertools.product(range(3), repeat=4), repeat=2):
        weight = np.prod([stay * (a == b) + (1 - stay) / 3 for a, b in itertools.pairwise(subjects)])
        weight *= np.prod([(1 - odd) * (a == b) + odd / 3 for a, b in zip(subjects, shown, strict=True)])
        expected[range(4), shown] += weight * shares[range(4), shown].prod()
    expected /= expected.sum(1, keepdims=True)
    np.testing.assert_allclose(np.exp(smooth(logits.numpy(), stay)), expected, atol=1e-5)


@pytest.mark.parametrize(("lookahead", "gain"), [(None, 0.15), (4, 0.15), (0, 0.1)])
def test_bursts_gain(lookahead, gain):
    subjects = bursts(8, 60)
    logits = noisy_logits(subjects)
    assert accuracy(coherent(logits, lookahead=lookahead), subjects) > accuracy(logits, subjects) + gain


@given(seed=st.integers(0, 1000), present=st.sampled_from([2, 5, 50]))
def test_unrelated_neighbours_do_no_harm(seed, present):
    subjects = bursts(1, 400, seed, present)
    logits = noisy_logits(subjects, seed)
    assert accuracy(coherent(logits), subjects) >= accuracy(logits, subjects) - 0.003


def test_one_subject_throughout_opens_the_gate():
    subjects = torch.full((60,), 7)
    assert accuracy(coherent(noisy_logits(subjects)), subjects) > 0.95


def test_copies_of_a_frame_add_no_confidence():
    frame = torch.zeros(1, CLASSES)
    frame[0, :2] = torch.tensor([5.0, 4.5])
    smoothed = coherent(frame.repeat(200, 1)).exp()
    torch.testing.assert_close(smoothed[:, 0], frame.softmax(-1)[:, 0].expand(200), atol=0.02, rtol=0)


@pytest.mark.parametrize("lookahead", [None, 0])
def test_a_still_shot_among_lively_ones_keeps_its_own_answer(lookahead):
    lively, still = noisy_logits(bursts(20, 6, classes=40)), 9 * torch.eye(CLASSES)[[45] * 30]
    answers = coherent(torch.cat([lively[:50], still, lively[50:]]), lookahead=lookahead).argmax(-1)
    assert (answers[52:78] == 45).all()


def test_known_groups_need_not_be_adjacent():
    subjects = bursts(6, 30)
    logits, groups = noisy_logits(subjects), torch.arange(30).repeat_interleave(6)
    interleaved = torch.arange(180).view(30, 6).T.flatten()
    expected = coherent(logits, groups=groups.tolist())
    torch.testing.assert_close(
        coherent(logits[interleaved], groups=groups[interleaved].tolist()), expected[interleaved]
    )
    assert accuracy(expected, subjects) > 0.95


@given(cut=st.integers(1, 79), lookahead=st.integers(0, 6))
def test_a_stream_gives_the_same_however_it_is_pushed(cut, lookahead):
    logits, stream = noisy_logits(bursts(8, 10)), CoherentStream(lookahead)
    pieces = [stream.push(logits[:cut]), *map(stream.push, logits[cut:]), stream.flush()]
    torch.testing.assert_close(torch.cat(pieces), coherent(logits, lookahead=lookahead))
    torch.testing.assert_close(torch.cat(pieces).exp().sum(1), torch.ones(80))


def test_causal_answers_ignore_the_future():
    logits = noisy_logits(bursts(8, 10))
    torch.testing.assert_close(coherent(logits, lookahead=0)[:33], coherent(logits[:33], lookahead=0))


def test_a_live_stream_keeps_constant_memory():
    logits, stream, held = noisy_logits(bursts(10, 50)), CoherentStream(), []
    tracemalloc.start()
    for _ in range(4):
        stream.push(logits)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[0] < logits.numel()


@pytest.mark.parametrize("frames", [0, 1])
def test_the_shortest_sequences_are_left_alone(frames):
    logits = noisy_logits(bursts(1, frames))
    torch.testing.assert_close(coherent(logits), logits.log_softmax(-1))


def test_bad_logits_are_refused():
    with pytest.raises(StablettaError, match="finite"):
        coherent(torch.full((3, 4), torch.nan))


@pytest.mark.parametrize("stay", [0.0, 0.9])
def test_a_long_sequence_in_windows_gives_what_it_does_whole(stay, monkeypatch):
    monkeypatch.setattr(markov, "_WINDOW_VALUES", 0)
    logits = noisy_logits(bursts(8, 120)).numpy()
    pieces = list(markov.smooth_long(np.array_split(logits, 60), stay))
    assert max(map(len, pieces)) < len(logits) / 3
    np.testing.assert_allclose(np.exp(np.concatenate(pieces)), np.exp(smooth(logits, stay)), atol=1e-4)

"""`coherent` for video: split each shot where its subject changes, and pool the frames of each subject.

Neighbouring frames repeat each other's errors, so evidence is counted in seconds and averaged, never multiplied.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
import torch

from stabletta.video.gate import Rows, log_softmax
from stabletta.video.markov import coherent

LOOKAHEAD = 128
"""How many classified frames an answer waits for by default. It looks back on at least as many."""
_LAST_FRAME_SECONDS = 0.25
# Seconds, times the square of the log overlap in units of log C: answers among few classes always overlap more.
_COST_OF_A_CHANGE, _MANY_CLASSES = 0.018, 1000
# A moving camera follows its subject and may lose sight of it. Before a fixed one, what changes is the subject.
_COST_BEFORE_A_FIXED_CAMERA = 0.006
# A shorter stillness is a subject's pause.
_STILL_SECONDS = 1
# Frames that overlap this much less than copies do count as different views.
_DIFFERENT_VIEWS = 0.05
# A frame's confidence is mostly its own. Agreement with other frames raises it, more so with more views of each.
_OWN_WEIGHT, _CONTEXT_WEIGHT_PER_VIEW, _MOST_VIEWS = 0.75, 0.4, 3
_CANDIDATES, _OUTSIDERS_WEIGHT = 3, 0.03
_LEAST = 1e-30


@dataclass(frozen=True)
class Seen:
    """A classified frame."""

    logits: Rows
    shot: int
    seconds: float
    fixed_camera: bool = False
    still: bool = False
    """Whether nothing has moved since a moment ago."""
    passes: float = 1


def pool_shots(frames: Iterable[Seen], lookahead: int = LOOKAHEAD) -> Iterator[Rows]:
    """Yield every frame's log-probabilities in order, from a sliding window. Each waits for `lookahead` more."""
    window: list[Seen] = []
    done = 0
    for frame in frames:
        window.append(frame)
        # Releasing many at a time keeps the work per frame independent of the lookahead.
        if len(window) - done > 2 * lookahead:
            yield _pooled(window, done)[: lookahead + 1]
            del window[: max(0, done + lookahead + 1 - max(lookahead, LOOKAHEAD))]
            done = len(window) - lookahead
    if len(window) > done:
        yield _pooled(window, done)


def _pooled(window: Sequence[Seen], first: int) -> Rows:
    """Return the log-probabilities of the window's frames from `first` on."""
    shots = [list(shot) for _, shot in groupby(window, lambda frame: frame.shot)]
    pieces, end = [], 0
    # A cut after every frame means photos, as in a time-lapse. Their errors are independent.
    for are_photos, run in groupby(shots, lambda shot: len(shot) == 1):
        for frames in [[shot[0] for shot in run]] if are_photos else run:
            end += len(frames)
            if end > first:
                pieces.append(coherent(torch.from_numpy(_logits(frames))).numpy() if are_photos else _pool_shot(frames))
    return np.concatenate(pieces)[first - end :]


def _logits(frames: Sequence[Seen]) -> Rows:
    return np.stack([frame.logits for frame in frames])


def _pool_shot(frames: Sequence[Seen]) -> Rows:
    """Return log-probabilities for the frames of one shot. Each frame stands for the time until the next."""
    gaps = np.maximum(np.diff([frame.seconds for frame in frames]), 1e-3)
    durations = np.append(gaps, gaps.min(initial=_LAST_FRAME_SECONDS)).astype(np.float32)
    # On square roots, dot products are Bhattacharyya overlaps, and one sure frame does not outvote many.
    roots = np.exp(np.maximum(log_softmax(_logits(frames)), math.log(_LEAST)) / 2)
    fixed = 2 * sum(frame.fixed_camera for frame in frames) >= len(frames)
    classes = min(roots.shape[1], _MANY_CLASSES)
    limit = (_COST_BEFORE_A_FIXED_CAMERA if fixed else _COST_OF_A_CHANGE) * math.log(classes) ** 2
    starts = [
        scene.start + start
        for scene in _scenes(frames)
        for start in _subject_starts(roots[scene], durations[scene], limit)
    ]
    subjects = [slice(*ends) for ends in pairwise([*starts, len(roots)])]
    context = _CONTEXT_WEIGHT_PER_VIEW * min(frames[0].passes, _MOST_VIEWS)
    answers = [_answers(roots[one], durations[one], context) for one in subjects]
    return np.log(np.maximum(np.concatenate(answers), _LEAST))


def _scenes(frames: Sequence[Seen]) -> list[slice]:
    """Split a shot into stillness and movement, or an empty scene's unsure answer would absorb its visitors."""
    still, starts = [frame.still for frame in frames], [0]
    # The picture that a still frame was compared with is the same scene.
    still = [own or after for own, after in zip(still, [*still[1:], False], strict=True)]
    for is_still, run in groupby(range(len(frames)), still.__getitem__):
        places = list(run)
        first, last = places[0], places[-1]
        if is_still and frames[last].seconds - frames[first].seconds >= _STILL_SECONDS:
            starts += [first, last + 1]
    return [slice(*ends) for ends in pairwise(sorted({*starts, len(frames)}))]


def _subject_starts(roots: Rows, durations: Rows, limit: float) -> list[int]:
    """Join neighbouring stretches, the most alike first, until each pair differs enough for long enough.

    A wrong answer shares its runners-up with the right one, and so overlaps it. Another subject does not.
    """
    starts, sums, lengths = list(range(len(roots))), list(roots * durations[:, None]), durations.tolist()

    def cost(at: int) -> float:
        # The mean over pairs of frames. The overlap of the means would let a mixed stretch swallow any other.
        overlap = float(sums[at] @ sums[at + 1]) / (lengths[at] * lengths[at + 1])
        return math.log(max(overlap, _LEAST)) ** 2 / (1 / lengths[at] + 1 / lengths[at + 1])

    costs = [cost(at) for at in range(len(roots) - 1)]
    while costs and min(costs) < limit:
        at = costs.index(min(costs))
        sums[at] += sums.pop(at + 1)
        lengths[at] += lengths.pop(at + 1)
        del starts[at + 1], costs[at]
        for neighbour in range(max(at - 1, 0), min(at + 1, len(costs))):
            costs[neighbour] = cost(neighbour)
    return starts


def _answers(roots: Rows, durations: Rows, context: float) -> Rows:
    """Give a subject's frames one answer. Copies of a frame keep its probabilities, however many there are."""
    own, pooled = np.square(roots), np.square(durations @ roots / durations.sum())
    variety = np.clip((1 - float(pooled.sum())) / _DIFFERENT_VIEWS, 0, 1)
    # A class that none of several views ranks near the top is hardly a rival.
    weights = np.full_like(pooled, 1 - (1 - _OUTSIDERS_WEIGHT) * variety)
    weights[np.argpartition(own, -min(_CANDIDATES, own.shape[1]))[:, -_CANDIDATES:]] = 1
    weights[pooled.argmax()] = 1
    pooled /= pooled.max()
    others = weights * pooled ** np.float32(1 - _OWN_WEIGHT + context * variety)
    answers = own**_OWN_WEIGHT * others
    answers[answers.argmax(1) != pooled.argmax()] = pooled**_OWN_WEIGHT * others
    return answers / answers.sum(1, keepdims=True)

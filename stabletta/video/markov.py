"""`coherent`: let neighbouring frames inform each other, at no extra forward pass.

The subject is a hidden Markov state that stays or jumps to any class, and each frame's softmax is evidence for it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
import torch

from stabletta.core.errors import StablettaError, require_range
from stabletta.video.gate import Gate, Rows, log_softmax, novelty

# The share of frames that show something else than their burst's subject. It caps what neighbours can overrule.
_ODD = 0.02
# The share of the old evidence that an exact copy of a frame replaces.
_RENEWAL = 0.3
# Under a half, so that it lowers the confidence of a sure context without overturning it.
_SHARED_DOUBT = 0.45
_LIVE_HORIZON = 500
_PIECE = 4096
_WINDOW_VALUES, _SHORTEST_WINDOW = 2**21, 256


def coherent(
    logits: torch.Tensor, *, lookahead: int | None = None, groups: Sequence[Hashable] | None = None
) -> torch.Tensor:
    """Smooth the answers for a sequence, so that frames of one subject correct each other.

    Where neighbours turn out to be unrelated, as in shuffled photos, each frame keeps its own answer.

    Args:
        logits: Scores `[frames, C]`, in the order of the sequence.
        lookahead: How many later frames each answer waits for; 0 is causal. By default the whole sequence counts.
        groups: The name of each frame's burst, when that is known. `lookahead` is then ignored.

    Returns:
        Log-probabilities `[frames, C]` in float32, on the device of `logits`.

    Raises:
        StablettaError: The logits are not finite or have another shape, or a setting does not fit them.

    Example:
        >>> logits = torch.tensor([[4.0, 0.0], [0.0, 0.5], [4.0, 1.0]])
        >>> stabletta.coherent(logits, groups=["fox", "fox", "fox"]).argmax(1).tolist()
        [0, 0, 0]
    """
    rows = _rows(logits)
    if groups is not None:
        return torch.from_numpy(_smooth_groups(rows, groups)).to(logits.device)
    if lookahead is not None:
        stream = CoherentStream(lookahead)
        return torch.cat([stream.push(logits), stream.flush()]).to(logits.device)
    gate = Gate(rows.shape[1])
    for start in range(0, len(rows), _PIECE):
        gate.add(rows[start : start + _PIECE])
    return torch.from_numpy(smooth(rows, gate.stay)).to(logits.device)


class CoherentStream:
    """`coherent` for a live stream, in constant memory. Frames go in by `push`, and come out in order.

    Args:
        lookahead: How many later frames each answer waits for at least. With 0, every frame is answered at once.

    Raises:
        StablettaError: The lookahead is not a whole number of at least 0.

    Example:
        >>> stream = stabletta.CoherentStream(lookahead=2)
        >>> len(stream.push(model(pixels))) + len(stream.flush()) == len(pixels)
        True
    """

    def __init__(self, lookahead: int = 0) -> None:
        require_range("The lookahead", lookahead, 0)
        self._lookahead = lookahead
        self._waiting: list[Rows] = []
        self._gate: Gate | None = None
        self._past: tuple[Rows, Rows] | None = None
        self._classes = 0

    def push(self, logits: torch.Tensor) -> torch.Tensor:
        """Add one frame `[C]` or several `[frames, C]`, and return the log-probabilities of those that are ready."""
        rows = _rows(torch.atleast_2d(logits))
        self._classes = rows.shape[1]
        self._gate = self._gate or Gate(self._classes, _LIVE_HORIZON)
        ready = [self._release(0)]
        for row in rows:
            self._gate.add(row[None])
            self._waiting.append(row.copy())
            # Releasing a window at a time keeps the work per frame independent of the lookahead.
            if len(self._waiting) > 2 * self._lookahead:
                ready.append(self._release(self._lookahead + 1))
        return torch.from_numpy(np.concatenate(ready))

    def flush(self) -> torch.Tensor:
        """End the stream, and return the log-probabilities of the frames that are still waiting."""
        return torch.from_numpy(self._release(len(self._waiting)))

    def _release(self, count: int) -> Rows:
        if not count or self._gate is None:
            return np.empty((0, self._classes), np.float32)
        rows = np.array(self._waiting)
        smoothed, beliefs = _forward_backward(rows, self._gate.stay, self._past)
        self._past = rows[count - 1], beliefs[count - 1]
        del self._waiting[:count]
        return smoothed[:count]


def smooth(logits: Rows, stay: float) -> Rows:
    """Return log-probabilities when a frame keeps the subject of the one before with probability `stay`."""
    return _forward_backward(logits, stay, None)[0] if stay else log_softmax(logits)


def smooth_long(pieces: Iterable[Rows], stay: float) -> Iterator[Rows]:
    """Do as `smooth` does in bounded memory: the whole past counts, and half a window of the future."""
    waiting: list[Rows] = []
    count, past = 0, None
    for piece in pieces:
        waiting.append(piece)
        count += len(piece)
        if count >= max(_WINDOW_VALUES // piece.shape[1], _SHORTEST_WINDOW):
            rows, half = np.concatenate(waiting), count // 2
            smoothed, beliefs = _forward_backward(rows, stay, past)
            waiting, count, past = [rows[half:]], count - half, (rows[half - 1], beliefs[half - 1].copy())
            yield smoothed[:half]
    if count:
        yield _forward_backward(np.concatenate(waiting), stay, past)[0]


def _smooth_groups(logits: Rows, groups: Sequence[Hashable]) -> Rows:
    if len(groups) != len(logits):
        raise StablettaError(f"There are {len(logits)} frames but {len(groups)} group names.")
    frames = defaultdict(list)
    for frame, group in enumerate(groups):
        frames[group].append(frame)
    result = np.empty_like(logits)
    for burst in frames.values():
        result[burst] = smooth(logits[burst], 1 - 1e-9)
    return result


def _forward_backward(logits: Rows, stay: float, past: tuple[Rows, Rows] | None) -> tuple[Rows, Rows]:
    """Return the smoothed log-probabilities and each frame's belief. `past` is the frame and belief before these."""
    count, classes = logits.shape
    # A near-duplicate is less likely to follow a cut, and adds little evidence. It also takes the place of some of the
    # old evidence, so that a still shot ends up with its own answer, no surer than one frame.
    fresh = novelty(logits, past[0] if past else None)
    jumps = np.maximum((1 - stay) * fresh, 1e-9).tolist() if stay else [1.0] * count
    renewed = _RENEWAL * (1 - fresh)
    weights, kept = fresh + renewed, (1 - renewed).tolist()
    own = log_softmax(logits)
    evidence = ((1 - _ODD) * np.exp(own) + _ODD / classes) ** weights[:, None]

    def carried(belief: Rows, frame: int) -> Rows:
        belief = belief if kept[frame] == 1 else belief ** kept[frame]
        return belief * ((1 - jumps[frame]) / belief.sum()) + jumps[frame] / classes

    beliefs = np.empty_like(logits)
    start = belief = past[1] if past else np.ones(classes, np.float32)
    for frame in range(count):
        beliefs[frame] = belief = carried(belief, frame) * evidence[frame]
    if not stay:
        return own, beliefs

    # Each frame's evidence is replaced by its context: what all the other frames say about it.
    future = np.ones(classes, np.float32)
    for frame in reversed(range(count)):
        message = future * evidence[frame]
        evidence[frame] = future * carried(beliefs[frame - 1] if frame else start, frame)
        future = carried(message, frame)
    for first in range(0, count, _PIECE):
        piece = slice(first, first + _PIECE)
        own[piece] = _posterior(own[piece], evidence[piece], weights[piece], fresh[piece])
    return own, beliefs


def _posterior(own: Rows, context: Rows, weights: Rows, fresh: Rows) -> Rows:
    """Mix two cases: a frame shows the subject that its context points to, or it is odd and speaks for itself."""
    context = context / context.sum(1, keepdims=True)
    alone = np.exp(own)
    odd = _ODD / own.shape[1]
    own_share = odd / ((1 - _ODD) * np.vecdot(context, alone) + odd)
    # Near-duplicates share their errors, so their agreement earns only part of the confidence.
    own_share = np.maximum(own_share, _SHARED_DOUBT * (1 - fresh**2))[:, None]
    together = context * np.exp(own * weights[:, None])
    together /= together.sum(1, keepdims=True)
    return np.log(np.maximum((1 - own_share) * together + own_share * alone, 1e-37))


def _rows(logits: torch.Tensor) -> Rows:
    if logits.ndim != 2 or logits.shape[1] < 2 or not logits.isfinite().all():
        raise StablettaError("coherent needs finite logits of shape [frames, 2 or more classes].")
    return logits.detach().float().cpu().numpy()

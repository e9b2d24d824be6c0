"""`coherent` over a stream's stored logits, a piece at a time."""

from collections.abc import Callable, Iterable, Iterator

import torch

from stabletta.sequence.coherent import CoherentStream, coherent, smooth
from stabletta.sequence.gate import Gate

Pieces = Callable[[], Iterable[torch.Tensor]]
"""Reads the stream's logits from the start, one batch or one known group at a time."""


def smoothed(pieces: Pieces, span: str) -> Iterator[torch.Tensor]:
    """Log-probabilities in the stream's order. Only the span `stream` holds all the logits at once."""
    if span == "groups":
        yield from (coherent(piece, groups=[0] * len(piece)) for piece in pieces())
    elif span == "stream":
        yield coherent(torch.cat(list(pieces())))
    elif span == "batch":
        gate = None
        for piece in pieces():
            gate = gate or Gate(piece.shape[1])
            gate.add(piece.numpy())
        stay = gate.stay if gate else 0.0
        yield from (torch.from_numpy(smooth(piece.numpy(), stay)) for piece in pieces())
    else:
        stream = CoherentStream(int(span.partition(":")[2] or 0))
        yield from map(stream.push, pieces())
        yield stream.flush()

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import torch

from stabletta.methods.spanning import Spanning
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs
from stabletta.video.gate import Gate
from stabletta.video.markov import CoherentStream, coherent, smooth, smooth_long
from stabletta.video.shots import LOOKAHEAD, Seen, pool_shots


@register
@dataclass(frozen=True)
class Coherent(Spanning):
    name = "coherent"
    summary = "The frames of a shot, or neighbours in a burst, pool their evidence. Unrelated photos are left alone"
    needs = ("order",)

    @property
    def reach(self) -> str:
        """Even within batches, the gate looks at the whole stream."""
        return "set" if self.span in ("stream", "batch") else "past"

    def whole(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        first = next(iter(batches))
        if "group" in first.extras:
            yield from _within_groups(batches)
        elif "shot" in first.extras:
            yield from _within_shots(batches, LOOKAHEAD)
        else:
            gate = Gate(first.logits.shape[1])
            for batch in batches:
                gate.add(batch.logits.numpy())
            pieces = (batch.logits.numpy() for batch in batches)
            within_batches = (smooth(piece, gate.stay) for piece in pieces)
            yield from map(torch.from_numpy, within_batches if self.span == "batch" else smooth_long(pieces, gate.stay))

    def live(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        batches = iter(batches)
        first = next(batches, None)
        if first is None:
            return
        batches = chain([first], batches)
        if "shot" in first.extras:
            yield from _within_shots(batches, self.lookahead)
        else:
            stream = CoherentStream(self.lookahead)
            yield from (stream.push(batch.logits) for batch in batches)
            yield stream.flush()


def _within_shots(batches: Iterable[Outputs], lookahead: int) -> Iterator[torch.Tensor]:
    names = "shot", "seconds", "fixed_camera", "still", "passes"
    frames = (
        frame
        for batch in batches
        for frame in map(Seen, batch.logits.numpy(), *(batch.extras[name].tolist() for name in names))
    )
    return map(torch.from_numpy, pool_shots(frames, lookahead))


def _within_groups(batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
    """Smooth each known burst by itself. Frames wait only until their burst's last one has come."""
    order = (group for batch in batches for group in batch.extras["group"].tolist())
    last = {group: place for place, group in enumerate(order)}
    frames = (pair for batch in batches for pair in zip(batch.logits, batch.extras["group"].tolist(), strict=True))
    rows, groups, end = [], [], 0
    for place, (row, group) in enumerate(frames):
        rows.append(row)
        groups.append(group)
        end = max(end, last[group])
        if place == end:
            yield coherent(torch.stack(rows), groups=groups)
            rows, groups = [], []

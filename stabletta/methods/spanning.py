"""The base of the set-stage methods that work on a whole set, and on a live stream from running estimates."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch

from stabletta.core.errors import StablettaError
from stabletta.methods.base import SetMethod
from stabletta.models.outputs import Outputs

LIVE_HORIZON = 1000
"""Running estimates forget images from about this long ago, so that a live stream can change its nature."""


Answer = Callable[[], torch.Tensor]
"""A function that gives one image's corrected logits, from a running estimate as it stands at the call."""
Estimate = Callable[[torch.Tensor, torch.Tensor], Answer]
"""A function that takes in the next image's logits and features."""


def span_of(lookahead: int | None) -> str | None:
    return None if lookahead is None else f"window:{lookahead}" if lookahead else "causal"


@dataclass(frozen=True)
class Spanning(SetMethod):
    span: str = "stream"
    """What it draws on: the whole `stream`, each `batch`, the past (`causal`), or also L later images (`window:L`)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        kind, _, length = self.span.partition(":")
        if self.span not in ("batch", "stream", "causal") and not (kind == "window" and length.isdecimal()):
            raise StablettaError(f"Unknown span {self.span!r}. Choose from: batch, stream, causal, window:L.")

    @property
    def reach(self) -> str:
        return {"stream": "set", "batch": "batch"}.get(self.span, "past")

    @property
    def lookahead(self) -> int:
        return int(self.span.partition(":")[2] or 0)

    def whole(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        raise NotImplementedError

    def running_estimate(self) -> Estimate:
        raise NotImplementedError

    def live(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        """Answer each image once the running estimate has taken in the `lookahead` images after it."""
        take_in, waiting = self.running_estimate(), deque[Answer]()
        for batch in batches:
            ready = []
            for logits, features in zip(batch.logits, batch.features, strict=True):
                waiting.append(take_in(logits, features))
                if len(waiting) > self.lookahead:
                    ready.append(waiting.popleft()())
            if ready:
                yield torch.stack(ready)
        if waiting:
            yield torch.stack([answer() for answer in waiting])

    def stream(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        if self.reach == "batch":
            return map(self.correct, batches)
        return self.live(batches) if self.reach == "past" else self.whole(batches)

    def correct(self, outputs: Outputs) -> torch.Tensor:
        """Work on the CPU, since these methods make tensors of their own, some in float64, which MPS lacks."""
        work = self.live if self.reach == "past" else self.whole
        return torch.cat(list(work([outputs.map(torch.Tensor.cpu)]))).to(outputs.logits.device)


def in_blocks(batches: Iterable[Outputs], size: int) -> Iterator[Outputs]:
    """Join whole batches until they hold at least `size` images."""
    waiting: list[Outputs] = []
    count = 0
    for batch in batches:
        waiting.append(batch)
        count = count + len(batch)
        if count >= size:
            yield Outputs.join(waiting)
            waiting, count = [], 0
    if waiting:
        yield Outputs.join(waiting)

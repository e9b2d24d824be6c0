"""The base of the set-stage methods that work on a whole set, and on a live stream from running estimates."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from stabletta.core.errors import StablettaError
from stabletta.methods.base import SetMethod
from stabletta.models.outputs import Outputs

LIVE_HORIZON = 1000
"""Running estimates forget images from about this long ago, so that a live stream can change its nature."""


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

    def whole(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        raise NotImplementedError

    def live(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        raise NotImplementedError

    def stream(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        if self.reach == "batch":
            return map(self.correct, batches)
        return self.live(batches) if self.reach == "past" else self.whole(batches)

    def correct(self, outputs: Outputs) -> torch.Tensor:
        return torch.cat(list((self.live if self.reach == "past" else self.whole)([outputs])))

    def details(self, members: int) -> dict[str, Any]:
        return {key: self.span if key == "span" else text for key, text in super().details(members).items()}


def in_blocks(batches: Iterable[Outputs], size: int) -> Iterator[Outputs]:
    """Whole batches, joined until they hold at least `size` images."""
    waiting: list[Outputs] = []
    count = 0
    for batch in batches:
        waiting.append(batch)
        if (count := count + len(batch)) >= size:
            yield Outputs.join(waiting)
            waiting, count = [], 0
    if waiting:
        yield Outputs.join(waiting)

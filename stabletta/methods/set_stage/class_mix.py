from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from stabletta.core.packing import pack
from stabletta.methods.learned.base import Fittable
from stabletta.methods.learned.offsets import Offsets
from stabletta.methods.settings import setting
from stabletta.methods.spanning import LIVE_HORIZON, Answer, Estimate, Spanning, in_blocks
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs

_ROUNDS = 5
_BLOCK = 512
# The share that is spread evenly over all classes, so that a rare one can still win.
_EVEN = 0.1
# A live gate goes by about this many recent images.
_GATE_HORIZON = 50


@register
@dataclass(frozen=True)
class ClassMix(Spanning, Fittable):
    """The shares come from EM (Saerens, Latinne and Decaestecker, 2002)."""

    name = "class-mix"
    summary = "Favours the classes that the set holds, if it holds few of the model's. Rare classes pay for it"

    strength: float = setting(1.0, 0, 2)
    gate: float = 2.0
    """The least mean gain in log-likelihood. A set of one class in seven gains 2; a biased model feigns up to 1.5."""

    def whole(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        counts, earlier, is_open = self._estimate(batches)
        for logits in _blocks(batches):
            yield logits + self.strength * _others_shares(logits, counts, earlier).log() if is_open else logits

    def fitted(self, outputs: Outputs, targets: torch.Tensor | None) -> Offsets:
        counts, _, is_open = self._estimate([outputs])
        return Offsets(self.name, pack(is_open * self.strength * _shares(counts).log()))

    def running_estimate(self) -> Estimate:
        counts, gain, kept = torch.zeros(()), 0.0, 1 - 1 / LIVE_HORIZON

        def take_in(logits: torch.Tensor, _: torch.Tensor) -> Answer:
            nonlocal counts, gain
            own_gain = (float(_gain(logits, _shares(counts.expand_as(logits)))) - gain) / _GATE_HORIZON
            # Half a count for every class, or the first classes to appear would absorb all later images.
            own_counts = _posterior(logits, counts + 0.5)
            counts, gain = counts * kept + own_counts, gain + own_gain

            def answer() -> torch.Tensor:
                if gain - own_gain <= self.gate:
                    return logits
                return logits + self.strength * _shares((counts - own_counts) / kept).log()

            return answer

        return take_in

    def _estimate(self, batches: Iterable[Outputs]) -> tuple[torch.Tensor, torch.Tensor, bool]:
        """Return each class's count, the counts of the round before, and whether the gate is open."""
        earlier = counts = torch.ones(())
        for _ in range(_ROUNDS):
            earlier, counts = (
                counts,
                sum((_posterior(logits, counts).sum(0) for logits in _blocks(batches)), torch.zeros(())),
            )
        gains = [_gain(logits, _others_shares(logits, counts, earlier)) for logits in _blocks(batches)]
        return counts, earlier, bool(torch.cat(gains).mean() > self.gate)


def _blocks(batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
    return (block.logits for block in in_blocks(batches, _BLOCK))


def _others_shares(logits: torch.Tensor, counts: torch.Tensor, earlier: torch.Tensor) -> torch.Tensor:
    """Return the classes' shares without the image itself, which would vouch for its own mistake."""
    return _shares(counts - _posterior(logits, earlier))


def _posterior(logits: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    return (logits + counts.clamp(min=1e-30).log()).softmax(-1)


def _shares(counts: torch.Tensor) -> torch.Tensor:
    """Return shares relative to an even mix. One count comes off each class, as one sighting may be a mistake."""
    kept = (counts - 1).clamp(min=1e-12)
    return (1 - _EVEN) * kept / kept.mean(-1, keepdim=True) + _EVEN


def _gain(logits: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    return (logits.softmax(-1) * shares).sum(-1).log()

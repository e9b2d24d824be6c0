from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.core.errors import require_range
from stabletta.methods.settings import setting
from stabletta.methods.spanning import LIVE_HORIZON, Answer, Estimate, Spanning, in_blocks
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs

# Every block meets every other, so only two are in memory at a time.
_BLOCK = 4096
_LONGEST_WINDOW = 10_000


@register
@dataclass(frozen=True)
class Neighbours(Spanning):
    """Alike means the cosine of centred features. LAME (Boudiaf and others, 2022) works on the same kind of graph."""

    name = "neighbours"
    summary = "Averages probabilities over images that are each other's nearest. It needs several images of each class"
    needs = ("features",)

    nearest: int = setting(5, 1, 100)
    strength: float = setting(1.0, 0, 10)
    """Each neighbour's weight, where the image's own is 1."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("The window of neighbours", self.lookahead, 0, _LONGEST_WINDOW)

    @classmethod
    def candidates(cls, budget: int) -> Sequence["Neighbours"]:
        return [cls(), cls(strength=0.5)]

    def whole(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        def blocks() -> Iterator[tuple[int, Outputs]]:
            start = 0
            for block in in_blocks(batches, _BLOCK):
                yield start, block
                start += len(block)

        sums = [(block.features.sum(0), len(block)) for _, block in blocks()]
        mean = torch.stack([total for total, _ in sums]).sum(0) / sum(count for _, count in sums)
        nearest = torch.cat([self._search(start, block, blocks(), mean) for start, block in blocks()])
        for start, block in blocks():
            images = torch.arange(start, start + len(block))
            theirs = nearest[images]
            mutual = (nearest[theirs] == images[:, None, None]).any(-1) & (theirs != images[:, None])
            total = block.logits.softmax(-1)
            for first, other in blocks():
                rows, ranks = (mutual & (theirs >= first) & (theirs < first + len(other))).nonzero().T
                total.index_add_(0, rows, other.logits[theirs[rows, ranks] - first].softmax(-1), alpha=self.strength)
            yield _log_shares(total)

    def running_estimate(self) -> Estimate:
        return _Latest(self.nearest, self.strength, LIVE_HORIZON + self.lookahead).take_in

    def _search(
        self, start: int, block: Outputs, others: Iterable[tuple[int, Outputs]], mean: torch.Tensor
    ) -> torch.Tensor:
        """Return the places of each image's nearest. Where the set is too small, its own place fills the gap."""
        unit = functional.normalize(block.features - mean)
        places = torch.arange(start, start + len(block))[:, None].expand(-1, self.nearest)
        values = torch.full(places.shape, -2.0)
        for first, other in others:
            alike = unit @ functional.normalize(other.features - mean).T
            if first == start:
                alike.fill_diagonal_(-3)
            best = alike.topk(min(self.nearest, len(other)))
            values, kept = torch.cat([values, best.values], 1).topk(self.nearest)
            places = torch.cat([places, best.indices + first], 1).gather(1, kept)
        return places


class _Latest:
    """The latest images of a stream, whose own nearest are kept up to date as later ones arrive."""

    def __init__(self, nearest: int, strength: float, size: int) -> None:
        self._nearest, self._strength, self._size = nearest, strength, size
        self._seen, self._mean = 0, torch.zeros(())
        # Image number i lives in row i % size. These hold the cosines and the numbers of its nearest.
        self._cosines, self._numbers = torch.full((size, nearest), -torch.inf), torch.full((size, nearest), -1)

    def take_in(self, logits: torch.Tensor, features: torch.Tensor) -> Answer:
        if not self._seen:
            self._features, self._probabilities = (one.new_zeros(self._size, len(one)) for one in (features, logits))
        number, held, row = self._seen, min(self._seen, self._size), self._seen % self._size
        self._mean = self._mean + (features - self._mean) / (held + 1)
        alike = functional.cosine_similarity(self._features[:held] - self._mean, (features - self._mean)[None])
        self._cosines[:held], kept = torch.cat([self._cosines[:held], alike[:, None]], 1).topk(self._nearest)
        self._numbers[:held] = functional.pad(self._numbers[:held], (0, 1), value=number).gather(1, kept)
        best = alike.topk(min(self._nearest, held))
        self._cosines[row], self._numbers[row] = -torch.inf, -1
        self._cosines[row, : len(best.values)] = best.values
        self._numbers[row, : len(best.values)] = number - 1 - (number - 1 - best.indices) % self._size
        self._features[row], self._probabilities[row], self._seen = features, logits.softmax(-1), number + 1
        return lambda: self._answer(number)

    def _answer(self, number: int) -> torch.Tensor:
        others = self._numbers[number % self._size]
        rows = others[others >= max(0, self._seen - self._size)] % self._size
        mutual = rows[(self._numbers[rows] == number).any(1)]
        # Among a handful of images, all are each other's nearest.
        weight = self._strength * (self._seen - 1 > 10 * self._nearest)
        return _log_shares(self._probabilities[number % self._size] + weight * self._probabilities[mutual].sum(0))


def _log_shares(total: torch.Tensor) -> torch.Tensor:
    return (total / total.sum(-1, keepdim=True)).clamp(min=1e-37).log()

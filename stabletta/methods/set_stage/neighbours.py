from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.methods.settings import setting
from stabletta.methods.spanning import LIVE_HORIZON, Spanning, in_blocks
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs

# Every block meets every other, so only two are in memory at a time.
_BLOCK = 4096


@register
@dataclass(frozen=True)
class Neighbours(Spanning):
    """Alike means the cosine of centred features. LAME (Boudiaf and others, 2022) works on the same kind of graph."""

    name = "neighbours"
    summary = "Averages probabilities over images that are each other's nearest. It needs several images of each class"
    needs = ("features",)
    colour = "#4f74d9"

    nearest: int = setting(5, 1, 100)
    strength: float = setting(1.0, 0, 10)
    """Each neighbour's weight, where the image's own is 1."""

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

    def live(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        """Among the latest images, whose own nearest are kept up to date as later ones arrive."""
        seen, mean = 0, torch.zeros(())
        closest = torch.full((LIVE_HORIZON, self.nearest), -torch.inf)
        for batch in batches:
            if not seen:
                features, probabilities = (
                    one.new_zeros(LIVE_HORIZON, one.shape[1]) for one in (batch.features, batch.logits)
                )
            total = batch.logits.softmax(-1)
            for row, own in enumerate(batch.features):
                held, slot = min(seen, LIVE_HORIZON), seen % LIVE_HORIZON
                mean = mean + (own - mean) / (held + 1)
                alike = functional.cosine_similarity(features[:held] - mean, (own - mean)[None])
                best = alike.topk(min(self.nearest, held))
                mutual = best.indices[best.values > closest[best.indices, -1]]
                support = probabilities[mutual].sum(0)
                closest[:held] = torch.cat([closest[:held], alike[:, None]], 1).topk(self.nearest).values
                closest[slot] = functional.pad(best.values, (0, self.nearest - len(best.values)), value=-torch.inf)
                features[slot], probabilities[slot], seen = own, total[row], seen + 1
                # Among a handful of images, all are each other's nearest.
                total[row] += self.strength * support * (held > 10 * self.nearest)
            yield _log_shares(total)

    def _search(
        self, start: int, block: Outputs, others: Iterable[tuple[int, Outputs]], mean: torch.Tensor
    ) -> torch.Tensor:
        """`[images, nearest]` places in the set. Where the set is too small, an image's own place fills the gap."""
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


def _log_shares(total: torch.Tensor) -> torch.Tensor:
    return (total / total.sum(-1, keepdim=True)).clamp(min=1e-37).log()

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from stabletta.core.errors import warn
from stabletta.core.packing import pack
from stabletta.methods.learned.base import Fittable
from stabletta.methods.learned.offsets import Offsets
from stabletta.methods.settings import setting
from stabletta.methods.spanning import LIVE_HORIZON, Answer, Estimate, Spanning
from stabletta.methods.table import register
from stabletta.models.outputs import Outputs

# A mean of fewer images is mostly their own classes.
_FEWEST = 8


@register
@dataclass(frozen=True)
class Centre(Spanning, Fittable):
    """With a linear head this centres the features, which is close to NEO (arXiv 2510.05635)."""

    name = "centre"
    summary = "Subtracts the set's mean logits. It undoes a shift of domain, and wrongly flattens a set of few classes"

    strength: float = setting(1.0, 0, 2)

    @classmethod
    def candidates(cls, budget: int) -> Sequence["Centre"]:
        return [cls(), cls(strength=0.5)]

    def fitted(self, outputs: Outputs, targets: torch.Tensor | None) -> Offsets:
        return Offsets(self.name, pack(self._offsets([outputs])))

    def _offsets(self, batches: Iterable[Outputs]) -> torch.Tensor:
        """Return the `[C]` amounts to add to every image's logits."""
        total, count = torch.zeros((), dtype=torch.float64), 0
        for batch in batches:
            total, count = total + batch.logits.double().sum(0), count + len(batch)
        if count < _FEWEST:
            warn(f"centre needs a set of at least {_FEWEST} images, so these are left as they are.")
        return (-self.strength * (count >= _FEWEST) * total / count).float()

    def whole(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        offsets = self._offsets(batches)
        return (batch.logits + offsets for batch in batches)

    def running_estimate(self) -> Estimate:
        """Keep the mean of the other images so far. It starts at zero, with the weight of a few images."""
        mean, count = torch.zeros(()), _FEWEST

        def take_in(logits: torch.Tensor, _: torch.Tensor) -> Answer:
            nonlocal mean, count
            count = min(count + 1, LIVE_HORIZON)
            own_part = (logits - mean) / count
            mean = mean + own_part
            return lambda: logits - self.strength * (mean - own_part)

        return take_in

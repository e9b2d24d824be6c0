"""What a model says about some images. Votes, duos, set stages and metrics are pure functions of this."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import torch


@dataclass(frozen=True)
class Outputs:
    logits: torch.Tensor
    """`[B, C]`, or `[views, B, C]` before a vote."""
    features: torch.Tensor
    """`[B, D]`: the input of the model's head. D is 0 if it has none."""
    extras: Mapping[str, torch.Tensor] = field(default_factory=dict)
    """More values for each image, which travel with it. `group` numbers its burst, when that is known."""

    @classmethod
    def of(cls, joined: torch.Tensor, classes: int) -> "Outputs":
        """From logits with the features appended, as engines return them."""
        return cls(joined[..., :classes], joined[..., classes:])

    @classmethod
    def join(
        cls, parts: Iterable["Outputs"], how: Callable[[list[torch.Tensor]], torch.Tensor] = torch.cat
    ) -> "Outputs":
        parts = list(parts)
        extras = {name: how([part.extras[name] for part in parts]) for name in parts[0].extras}
        return cls(how([part.logits for part in parts]), how([part.features for part in parts]), extras)

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: slice | torch.Tensor) -> "Outputs":
        return self.map(lambda values: values[rows])

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Outputs":
        extras = {name: change(values) for name, values in self.extras.items()}
        return Outputs(change(self.logits), change(self.features), extras)

    def with_logits(self, logits: torch.Tensor) -> "Outputs":
        return replace(self, logits=logits)

    def with_extras(self, **extras: torch.Tensor) -> "Outputs":
        return replace(self, extras={**self.extras, **extras})

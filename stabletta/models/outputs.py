"""What a model says about some images. Votes, duos, set stages and metrics are pure functions of this."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import safetensors.torch
import torch

from stabletta.core.tensor_files import packed


@dataclass(frozen=True)
class Outputs:
    """What a model says about some images. Index it, as a tensor, to get the outputs of some of them.

    Args:
        logits: `[B, C]`, or `[views, B, C]` before a vote.
        features: `[B, D]`, the input of the model's head. D is 0 if it has none.
        extras: More values for each image, which travel with it. `group` numbers its burst, when that is known.

    Example:
        >>> outputs = stabletta.Outputs(torch.zeros(4, 10), torch.ones(4, 32))
        >>> cooler = outputs.with_logits(outputs.logits / 2)
        >>> len(cooler[:2]), cooler.features.shape
        (2, torch.Size([4, 32]))
    """

    logits: torch.Tensor
    features: torch.Tensor
    extras: Mapping[str, torch.Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, joined: torch.Tensor, classes: int) -> "Outputs":
        """Split logits with the features appended, as engines return them."""
        return cls(joined[..., :classes], joined[..., classes:])

    @classmethod
    def join(
        cls, parts: Iterable["Outputs"], how: Callable[[list[torch.Tensor]], torch.Tensor] = torch.cat
    ) -> "Outputs":
        """Put several outputs together: one after another, or stacked if `how` is `torch.stack`."""
        parts = list(parts)
        extras = {name: how([part.extras[name] for part in parts]) for name in parts[0].extras}
        return cls(how([part.logits for part in parts]), how([part.features for part in parts]), extras)

    @classmethod
    def unpacked(cls, data: bytes) -> "Outputs":
        """Read what `packed` wrote."""
        tensors = safetensors.torch.load(data)
        return cls(tensors.pop(".logits"), tensors.pop(".features"), tensors)

    def packed(self) -> bytes:
        """Return the outputs as bytes."""
        return packed({**self.extras, ".logits": self.logits, ".features": self.features})

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: slice | torch.Tensor) -> "Outputs":
        return self.map(lambda values: values[rows])

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Outputs":
        """Return the outputs with `change` applied to each of their tensors."""
        extras = {name: change(values) for name, values in self.extras.items()}
        return Outputs(change(self.logits), change(self.features), extras)

    def with_logits(self, logits: torch.Tensor) -> "Outputs":
        """Return the same outputs with other logits."""
        return replace(self, logits=logits)

    def with_extras(self, **extras: torch.Tensor) -> "Outputs":
        """Return the same outputs with more extras."""
        return replace(self, extras={**self.extras, **extras})

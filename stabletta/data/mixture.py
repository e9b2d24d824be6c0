"""Every image under every corruption, as one dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from stabletta.data.dataset import Dataset
from stabletta.imaging.conditions import Condition

MIXED = "mixed"
"""The corruption of a stream that holds several."""


@dataclass(frozen=True, kw_only=True)
class Mixture(Dataset):
    """A dataset whose parts follow each other, one for each condition."""

    conditions: Sequence[Condition]
    starts: Sequence[int]
    """Each part's first index, and then the length of the whole."""

    @classmethod
    def of(cls, parts: Sequence[Dataset], conditions: Sequence[Condition]) -> "Mixture":
        return cls(**vars(Dataset.join(parts)), conditions=conditions, starts=[0, *accumulate(map(len, parts))])

    @property
    def digest(self) -> str:
        return f"{super().digest} of {', '.join(map(str, self.conditions))}"

    def part_of(self, indices: np.ndarray | int) -> np.ndarray:
        return np.asarray(np.searchsorted(self.starts, indices, side="right") - 1)

    def condition_of(self, index: int) -> Condition:
        return self.conditions[int(self.part_of(index))]

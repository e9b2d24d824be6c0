"""Every image under every corruption, as one dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

from stabletta.data.containers import Container, Content
from stabletta.data.dataset import Dataset
from stabletta.imaging.conditions import Condition

MIXED = "mixed"
"""The corruption of a stream that holds several."""


@dataclass(frozen=True, kw_only=True)
class Mixture(Dataset):
    """Its parts follow each other, one for each condition."""

    conditions: Sequence[Condition]
    starts: Sequence[int]
    """Each part's first index, and then the length of the whole."""

    @classmethod
    def of(cls, parts: Sequence[Dataset], conditions: Sequence[Condition]) -> "Mixture":
        containers = list({id(part.container): part.container for part in parts}.values())
        container = _JoinedContainer(containers)
        offsets = {id(one): start for one, start in zip(containers, container.starts, strict=False)}
        grouped = all(part.groups is not None for part in parts)
        return cls(
            container,
            [offsets[id(part.container)] + row for part in parts for row in part.rows],
            list(chain.from_iterable(part.names for part in parts)),
            list(chain.from_iterable(part.classes for part in parts)),
            [f"{at}/{group}" for at, part in enumerate(parts) for group in part.groups or ()] if grouped else None,
            parts[0].layout,
            parts[0].cropped,
            conditions=conditions,
            starts=[0, *accumulate(map(len, parts))],
        )

    @property
    def digest(self) -> str:
        return f"{super().digest} of {', '.join(map(str, self.conditions))}"

    def part_of(self, indices: np.ndarray | int) -> np.ndarray:
        return np.asarray(np.searchsorted(self.starts, indices, side="right") - 1)

    def condition_of(self, index: int) -> Condition:
        return self.conditions[int(self.part_of(index))]


class _JoinedContainer:
    def __init__(self, containers: Sequence[Container]) -> None:
        self._containers, self.kind = containers, containers[0].kind
        self.starts = [0, *accumulate(len(container.names) for container in containers)]
        self.names = [name for container in containers for name in container.names]
        self.labels: dict[str, str] = {}
        self.tables: list[str] = []

    def read(self, rows: Sequence[int]) -> Iterator[Content]:
        owners = (np.searchsorted(self.starts, rows, side="right") - 1).tolist()
        # Each container gets its rows at once, since a shard is read in groups of them.
        contents = {
            at: iter(
                self._containers[at].read(
                    [row - self.starts[at] for row, of in zip(rows, owners, strict=True) if of == at]
                )
            )
            for at in set(owners)
        }
        return (next(contents[at]) for at in owners)

    def files(self) -> Sequence[Path]:
        return [file for container in self._containers for file in container.files()]

"""The pictures that a search may look at. They are read only if it takes place, and only as far as it goes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.data.conditions import Data
from stabletta.data.dataset import NO_LABEL, Dataset
from stabletta.imaging.images import ImageSource, load_image
from stabletta.methods.learned.look_alikes import turns_by_class

MOST_PICTURES = 256
# With labels for a smaller share, those may have been chosen for being hard.
_FAIR_SHARE = 0.9

Labelled = tuple[Image.Image, int]


@dataclass(frozen=True)
class Pictures:
    """A seeded sample, in which the labelled pictures come first and their classes take turns."""

    count: int = 0
    labelled: int = 0
    """How many pictures and labels there are in all."""
    read: Callable[[], Iterator[Labelled]] = lambda: iter(())
    are_labels_fair: bool = True

    @classmethod
    def of_dataset(cls, dataset: Dataset, labels: Labels) -> "Pictures":
        """Labels that name no class of the model are passed over. They may be new classes, or the names of days."""
        known: dict[str, int | None] = {}
        for name in dataset.class_names:
            with suppress(StablettaError):
                known[name] = labels.lookup(name)
        order = _shuffled(len(dataset))
        found = (known.get(dataset.classes[index]) for index in order.tolist())
        targets = np.array([NO_LABEL if target is None else target for target in found], np.int64)
        has_label = targets != NO_LABEL
        turns = np.where(has_label, turns_by_class(torch.from_numpy(targets + 1)).numpy(), len(dataset))
        rows = turns.argsort(kind="stable")[:MOST_PICTURES]

        def read() -> Iterator[Labelled]:
            return _readable(zip(dataset.contents(order[rows].tolist()), targets[rows].tolist(), strict=True))

        return cls(len(dataset), int(has_label.sum()), read, has_label.sum() >= _FAIR_SHARE * len(dataset))

    @classmethod
    def of_data(cls, data: Data, labels: Labels) -> "Pictures":
        """An ImageNet-C tree gives none, since a wrong contrast may well undo a corruption."""
        return cls() if data.is_tree else cls.of_dataset(data.everything, labels)

    @classmethod
    def of_sources(cls, sources: Sequence[ImageSource]) -> "Pictures":
        rows = _shuffled(len(sources))[:MOST_PICTURES].tolist()
        return cls(len(sources), 0, lambda: _readable((sources[row], NO_LABEL) for row in rows))


def _shuffled(count: int) -> np.ndarray:
    return seeds.generator("preprocessing").permutation(count)


def _readable(contents: Iterable[tuple[ImageSource | StablettaError, int]]) -> Iterator[Labelled]:
    """Pass over what cannot be read. The work that follows names those files."""
    for content, target in contents:
        if not isinstance(content, StablettaError):
            with suppress(StablettaError):
                yield load_image(content), target

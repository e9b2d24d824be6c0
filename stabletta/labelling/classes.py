"""What a user's labels mean: one of the model's classes, a new class, no class, or that they cannot tell."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels, normalised
from stabletta.data.dataset import NO_LABEL

NO_CLASS, CANNOT_TELL = "no class", "?"
UNTOLD = -2
"""The target of a picture whose class the user cannot tell."""
_MOST_NEW_CLASSES = 1000


@dataclass(frozen=True)
class Classes:
    """The model's classes, followed by those that only the labels have."""

    known: Labels
    new: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.known) + len(self.new)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.known.names + self.new

    @property
    def added(self) -> list[str]:
        """The new classes that are real ones."""
        return [name for name in self.new if name != NO_CLASS]

    def as_label(self, index: int) -> str:
        """Return the text that stands for this class alone: its name or, if two classes share that, its number."""
        if index == UNTOLD:
            return CANNOT_TELL
        is_shared = index < len(self.known) and self.known.matches(self.names[index]) != [index]
        return str(index) if is_shared else self.names[index]


def read_labels(known: Labels, texts: Mapping[int, str], pictures: int) -> tuple[Classes, torch.Tensor]:
    """Return the classes, and each picture's target among them, `NO_LABEL` or `UNTOLD`. `texts` are by row."""
    meaning, new = {}, dict[str, str]()
    for text in sorted(set(texts.values())):
        index = known.lookup(text)
        if index is None and text.strip(CANNOT_TELL):
            name = NO_CLASS if normalised(text) in (NO_CLASS, "none") else " ".join(text.split())
            new.setdefault(normalised(name), name)
            if len(new) > _MOST_NEW_CLASSES:
                raise StablettaError(f"The labels name over {_MOST_NEW_CLASSES:,} new classes, which is the limit.")
            index = len(known) + list(new).index(normalised(name))
        meaning[text] = UNTOLD if index is None else index
    targets = torch.full((pictures,), NO_LABEL)
    targets[list(texts)] = torch.tensor([meaning[text] for text in texts.values()], dtype=torch.int64)
    return Classes(known, tuple(new.values())), targets

"""The evidence that a search hands to the verdict and the report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stabletta.data.loader import Loader, Request
from stabletta.evaluation.gallery import THUMBNAIL, Case
from stabletta.evaluation.summary import Bin
from stabletta.inference.preprocessing.conventions import as_flags, in_words
from stabletta.inference.preprocessing.settling import Settled
from stabletta.inference.recipe import Recipe
from stabletta.methods.base import Method
from stabletta.methods.chain import Chain
from stabletta.methods.wording import setting_words
from stabletta.models.model import Model
from stabletta.tuning.goal import Goal
from stabletta.tuning.lessons import Lessons
from stabletta.tuning.sample import Sample
from stabletta.tuning.trial import Dropped

_CASES = 8


@dataclass(frozen=True)
class Tried:
    """A chain that was scored on the whole sample."""

    label: str
    last: Method
    passes: float
    top1: float
    """Its accuracy, from stages that never saw the image's label. The best of many is flattered by luck."""
    chosen: bool


@dataclass(frozen=True)
class ClassChange:
    """How many of a class's images the plain model and the recipe each got right."""

    name: str
    images: int
    plain: int
    recipe: int

    @property
    def loss(self) -> float:
        return (self.plain - self.recipe) / self.images


@dataclass(frozen=True)
class LabelFacts:
    """What the verdict says of the labels themselves."""

    pictures: Sequence[int]
    """The number of different pictures that show each of the model's classes."""
    images: Sequence[int]
    """The same, with copies counted."""
    disputed: Sequence[str]
    """The pictures that have copies under several labels, each as one file of each label."""
    classes_in_all: int
    """The number of classes in all of the data, whatever the limit."""


@dataclass(frozen=True)
class Findings:
    """The recipe, and all that the verdict and the report say about it."""

    recipe: Recipe
    goal: Goal
    lessons: Lessons
    has_learned: bool
    """Whether the recipe answers otherwise than the model that the search began with."""
    training: Sequence[str]
    """Sentences on what came of training, or why there was none."""
    labels: LabelFacts
    unreadable: Sequence[str]
    """The names of the files that were left out because they could not be read."""
    untaught: Sequence[str]
    """The stages that had too few images a class to learn from."""
    gains_without: Mapping[str, float]
    """What the search gains if one protection is dropped: that of `unlabelled` classes, or that against a `loss`."""
    spared: Sequence[str]
    """The classes that would lose too much without the second, the worst hit first."""
    tried: Sequence[Tried]
    dropped: Sequence[Dropped]
    skipped: Mapping[str, str]
    classes: Sequence[ClassChange]
    fixed: Sequence[Case]
    broken: Sequence[Case]
    reliability: Mapping[str, Sequence[Bin]]
    """The confidence bins of `plain` and of the `recipe`."""

    def after(self, settled: Settled[Model]) -> "Findings":
        """Note in the recipe's figures each preprocessing that was corrected before anything else was measured."""
        corrected = [
            {
                "from": in_words(member.as_loaded),
                "to": in_words(found.preprocessing),
                "flags": as_flags(found.preprocessing),
                "images": found.looked_at,
                "top1": found.accuracies,
            }
            for member, found in zip(settled.model.members, settled.findings, strict=True)
            if found and found.preprocessing != member.as_loaded
        ]
        measured = {**self.recipe.measured, "corrected_preprocessing": corrected}
        return replace(self, recipe=replace(self.recipe, measured=measured)) if corrected else self


def chain_label(chain: Chain) -> str:
    """Name each method with the settings that were searched. A learned stage goes by the method that it came from."""
    labels = []
    for method in chain.methods:
        details = [text for key, text in setting_words(method).items() if key not in ("portable", "origin", "values")]
        labels.append(method.settings.get("origin", method.name) + f" ({', '.join(details)})" * bool(details))
    return " + ".join(labels)


def disputed_pictures(sample: Sample) -> list[str]:
    """Name the pictures that are in the sample twice or more, pixel for pixel, under different labels.

    Those follow to which a labelling tool's export gives several.
    """
    files: dict[int, dict[int, str]] = defaultdict(dict)
    for identity, target, index in zip(sample.identities, sample.targets.tolist(), sample.indices, strict=True):
        files[identity].setdefault(target, sample.dataset.names[index])
    return [*(" = ".join(names.values()) for names in files.values() if len(names) > 1), *sample.dataset.disputed]


class Outcomes:
    """What the choice did to the images that scored it."""

    def __init__(self, sample: Sample, answers: np.ndarray, scored: np.ndarray) -> None:
        self._sample, self._answers, self._scored = sample, answers, scored
        self._targets, self._plain = sample.targets.numpy(), sample.plain.answers

    def classes(self) -> list[ClassChange]:
        changes = []
        for target in np.unique(self._targets[self._scored]).tolist():
            rows = self._scored & (self._targets == target)
            right = (int((answers[rows] == target).sum()) for answers in (self._plain, self._answers))
            changes.append(ClassChange(self._sample.labels[target], int(rows.sum()), *right))
        return sorted(changes, key=lambda change: change.plain - change.recipe)

    def cases(self) -> tuple[list[Case], list[Case]]:
        before, after = (answers == self._targets for answers in (self._plain, self._answers))
        fixed, broken = (np.flatnonzero(self._scored & rows)[:_CASES] for rows in (after & ~before, before & ~after))
        return list(filter(None, map(self._case, fixed))), list(filter(None, map(self._case, broken)))

    def _case(self, row: int) -> Case | None:
        sample = self._sample
        names = (sample.labels[classes[row]] for classes in (self._targets, self._plain, self._answers))
        return Case.of(Loader(sample.dataset, [THUMBNAIL]), Request([int(sample.indices[row])]), names)

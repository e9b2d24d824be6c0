"""What `tune` learns from: a class for each picture, which is the user's label or else the teacher's answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from stabletta.core.errors import Message, StablettaError
from stabletta.core.labels import Labels
from stabletta.core.text import counted
from stabletta.data.dataset import Dataset
from stabletta.labelling.answers import Answers
from stabletta.labelling.classes import NO_CLASS, UNTOLD, Classes, read_labels
from stabletta.labelling.estimate import FEWEST_CHECKS
from stabletta.labelling.evidence import DUO, PLAIN
from stabletta.labelling.verdict import about_new_classes, about_the_teacher

NEARLY_ALL = 0.9
"""With labels for this share of the pictures, it hardly matters how they were picked, and the rest are left out."""
_MOST_CHECKED = 0.4
# Without a teacher to trust, up to so many of the labels must teach, even if all were drawn at random.
_ENOUGH_TO_TEACH = 50


@dataclass(frozen=True, eq=False)
class Lessons:
    """Each array has one value for each picture."""

    pictures: Dataset
    """Every one has a class."""
    new_classes: tuple[str, ...]
    trust: np.ndarray
    """How likely the class is to be right."""
    is_labelled: np.ndarray
    is_check: np.ndarray
    """Marks a random sample of labels that teach nothing, so that they can measure the recipe."""
    notes: Sequence[str] = ()
    """Sentences about the teacher, the new classes and what was left out."""
    repeats_plain: bool = False
    """Whether there is no label, and the teacher is set aside."""

    @property
    def is_complete(self) -> bool:
        return bool(self.is_labelled.all())

    @classmethod
    def of_labels(cls, pictures: Dataset, known: Labels) -> "Lessons":
        """Take the pictures that have a label, as a fair sample of those to come."""
        texts = {row: text for row, text in enumerate(pictures.classes) if text}
        classes, targets = read_labels(known, texts, len(pictures))
        return cls._of(pictures, classes, targets, torch.ones(len(targets)), targets >= 0, torch.empty(0).long(), [])

    @classmethod
    def of_answers(cls, answers: Answers, labelled_only: bool = False) -> "Lessons":
        """Take the answers that `label` would give without the checks, of which they must know nothing."""
        evidence, labels = answers.evidence, answers.your_labels
        if labelled_only or len(labels) >= NEARLY_ALL * len(evidence):
            texts = [labels.get(row, "") for row in range(len(evidence))]
            return cls.of_labels(replace(evidence.pictures, classes=texts), evidence.labels)
        if not labels and evidence.weighing is None:
            finding = "There are no labels and no teacher, so there is nothing to learn from."
            raise StablettaError(Message(finding, "needs labels", " Give --labels, or leave out --teacher none."))
        checks = _checks(answers)
        held = set(checks.tolist())
        taught = Answers.of(evidence, {row: text for row, text in labels.items() if row not in held})
        # A class that only the checks have is missing from the other answers' numbering.
        numbers = {name: at for at, name in enumerate(answers.classes.new, len(evidence.labels))}
        places = torch.tensor(
            [*range(len(evidence.labels)), *(numbers.get(name, UNTOLD) for name in taught.classes.new)]
        )
        targets = places[taught.indices].where(answers.is_free, answers.targets)
        trust, notes = taught.confidences.masked_fill(answers.is_labelled, 1), list(about_the_teacher(taught))
        lessons = cls._of(evidence.pictures, answers.classes, targets, trust, answers.is_labelled, checks, notes)
        return replace(lessons, repeats_plain=not labels and taught.opinion == PLAIN)

    @classmethod
    def _of(
        cls,
        pictures: Dataset,
        classes: Classes,
        targets: torch.Tensor,
        trust: torch.Tensor,
        is_labelled: torch.Tensor,
        checks: torch.Tensor,
        notes: list[str],
    ) -> "Lessons":
        # "No class" is no class to learn: the test for unfamiliar pictures stands for it.
        is_none = targets == (len(classes.known) + classes.new.index(NO_CLASS) if NO_CLASS in classes.new else UNTOLD)
        is_unusable = is_none | (targets == UNTOLD)
        rows = ((targets >= 0) & ~is_unusable).nonzero()[:, 0]
        if not len(rows):
            raise StablettaError(Message("No picture has a class to learn.", "needs labels", " Label more pictures."))
        notes = [*notes, *about_new_classes(classes)]
        if is_unusable.any():
            count = counted(int(is_unusable.sum()), "picture")
            notes.append(
                f"Left out {count} of no class, or whose class you could not tell. No figure here covers such."
            )
        written = {index: classes.as_label(index) for index in targets[rows].unique().tolist()}
        kept = replace(pictures.subset(rows.tolist()), classes=[written[index] for index in targets[rows].tolist()])
        is_check = torch.isin(rows, checks).numpy()
        return cls(kept, tuple(classes.added), trust[rows].numpy(), is_labelled[rows].numpy(), is_check, notes)


def _checks(answers: Answers) -> torch.Tensor:
    """Return the start of the random sample, as far as the rest leaves enough to learn from."""
    labels, most = int(answers.is_labelled.sum()), int(_MOST_CHECKED * len(answers.evidence))
    if answers.evidence.first_opinion != DUO:
        most = min(most, labels - min(labels // 2, _ENOUGH_TO_TEACH))
    checks = answers.sample[:most]
    return checks if len(checks) >= FEWEST_CHECKS else checks[:0]

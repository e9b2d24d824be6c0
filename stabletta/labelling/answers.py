"""A folder's answers under the labels so far, and what follows from them: what to ask, suspects and the estimate."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch

from stabletta.data.dataset import NO_LABEL
from stabletta.labelling.asking import most_useful
from stabletta.labelling.classes import Classes, read_labels
from stabletta.labelling.correction import correct
from stabletta.labelling.estimate import Accuracy, accuracy, random_sample
from stabletta.labelling.evidence import PLAIN, TEACHER, Evidence

SETTLING_LABELS = 5
"""So many labels, on pictures where the two models differ, usually show which of them to trust."""
# A label is suspect if another class leads it by this much. Beyond the worst few, the lead must be near certain.
_SUSPICIOUS_LEAD, _WORST_FEW, _GLARING_LEAD = 0.25, 10, 0.95


@dataclass(frozen=True, eq=False)
class Answers:
    """Each tensor has one entry for each picture."""

    evidence: Evidence
    classes: Classes
    targets: torch.Tensor
    """The user's labels, as `read_labels` gives them."""
    confirmed: frozenset[int]
    """The rows whose labels the user has looked at again, and which are therefore not suspect."""
    opinion: str
    """The key of the label-free opinion that the answers start from."""
    scores: torch.Tensor
    """Each class's score. A picture's own label has no part in them."""
    photo_targets: Mapping[str, int]
    """The own labels of the photos of bursts, by name. Each holds for its photo, whatever the burst's is."""

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        labels: Mapping[int, str],
        confirmed: Collection[int] = (),
        photos: Mapping[str, str] | None = None,
    ) -> "Answers":
        """Answer for every picture, given some labels by row, and those of `photos` in bursts. It runs no model."""
        count, photos = len(evidence), photos or {}
        texts = {**labels, **dict(enumerate(photos.values(), count))}
        classes, targets = read_labels(evidence.labels, texts, count + len(photos))
        targets, own = targets[:count], dict(zip(photos, targets[count:].tolist(), strict=True))
        correction = correct(evidence, targets, len(classes))
        return cls(evidence, classes, targets, frozenset(confirmed), correction.opinion, correction.scores, own)

    @cached_property
    def guesses(self) -> torch.Tensor:
        return self.scores.argmax(-1)

    @cached_property
    def is_labelled(self) -> torch.Tensor:
        return self.targets >= 0

    @cached_property
    def is_free(self) -> torch.Tensor:
        """Which pictures may still be asked for."""
        return self.targets == NO_LABEL

    @cached_property
    def indices(self) -> torch.Tensor:
        """The answers: the user's label where there is one, and else the guess."""
        return self.targets.where(self.is_labelled, self.guesses)

    @cached_property
    def confidences(self) -> torch.Tensor:
        return self._leading_shares[:, 0].masked_fill(self.is_labelled, 1)

    @cached_property
    def doubts(self) -> torch.Tensor:
        """One minus the lead of the likeliest class over the next, and 0 for a labelled picture."""
        first, second = self._leading_shares.T
        return (1 - first + second).masked_fill(self.is_labelled, 0)

    @cached_property
    def your_labels(self) -> dict[int, str]:
        """What the user gave, by row, in the spelling that stands for its class."""
        rows = (~self.is_free).nonzero()[:, 0]
        return dict(zip(rows.tolist(), map(self.classes.as_label, self.targets[rows].tolist()), strict=True))

    @cached_property
    def by_file(self) -> dict[str, str]:
        """The same, by the name of the file or the video's shot that each label was given for."""
        names, bursts = self.evidence.pictures.names, self.evidence.bursts
        photos = {name: self.classes.as_label(target) for name, target in self.photo_targets.items()}
        return {names[row]: text for row, text in self.your_labels.items() if row not in bursts} | photos

    def likeliest(self, row: int, count: int) -> list[tuple[int, float]]:
        """Return the index and the probability of a picture's likeliest classes."""
        best = self.scores[row].topk(min(count, len(self.classes)))
        return list(zip(best.indices.tolist(), (best.values.clamp(min=0) / self._totals[row]).tolist(), strict=True))

    @cached_property
    def suspects(self) -> list[int]:
        """The rows whose labels look wrong, the worst first."""
        rows = self.is_labelled.nonzero()[:, 0]
        leads = self.scores[rows].amax(-1) - self.scores[rows, self.targets[rows]]
        # The only label of a new class has nothing to back it.
        is_lone = (self.targets[rows] >= len(self.classes.known)) & (
            self.targets[rows].bincount()[self.targets[rows]] < 2
        )
        leads, order = leads.masked_fill(is_lone, 0).sort(descending=True, stable=True)
        is_suspect = (leads > _GLARING_LEAD) | ((leads > _SUSPICIOUS_LEAD) & (torch.arange(len(rows)) < _WORST_FEW))
        return [row for row in rows[order[is_suspect]].tolist() if row not in self.confirmed]

    @property
    def is_unsettled(self) -> bool:
        """Whether the teacher is set aside, and too few labels say if that is right."""
        is_set_aside = TEACHER in self.evidence.opinions and self.opinion == PLAIN
        return is_set_aside and int(self.is_labelled.sum()) < SETTLING_LABELS

    def to_learn(self, count: int, but: Collection[int] = ()) -> list[int]:
        """Return the rows whose labels would improve the others most."""
        is_free, doubts = self.is_free.clone(), self.doubts
        is_free[list(but)] = False
        if self.is_unsettled:
            doubts = doubts.masked_fill(self.evidence.opinions[TEACHER].argmax(-1) != self.evidence.plain_answers, 1)
        return most_useful(self.evidence.features, doubts, is_free.nonzero()[:, 0], count)

    def to_check(self, count: int) -> list[int]:
        """Return the rows whose labels would lengthen the random sample."""
        order = self.evidence.random_order
        return order[self.is_free[order]][:count].tolist()

    @cached_property
    def sample(self) -> torch.Tensor:
        return random_sample(self.evidence.random_order, self.targets)

    @cached_property
    def accuracy(self) -> Accuracy | None:
        return accuracy(self.guesses, self.targets, self.sample, takes_labels=True)

    @cached_property
    def plain_accuracy(self) -> Accuracy | None:
        return accuracy(self.evidence.plain_answers, self.targets, self.sample, takes_labels=False)

    @cached_property
    def _totals(self) -> torch.Tensor:
        return self.scores.clamp(min=0).sum(-1).clamp(min=1e-9)

    @cached_property
    def _leading_shares(self) -> torch.Tensor:
        return self.scores.topk(2).values.clamp(min=0) / self._totals[:, None]

"""All that is known about a folder before its first label. It is worked out once, so that a label costs little."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.nn import functional

from stabletta.core import seeds
from stabletta.core.labels import Labels
from stabletta.data.dataset import Dataset
from stabletta.labelling.likeness import joint_features, nearest_neighbours, smoothed, thinned
from stabletta.labelling.survey import Survey
from stabletta.models.gate import MOST_PICTURES, Weighing, weigh

PLAIN, DUO, TEACHER = "plain", "duo", "teacher"
# The user's model may know what matters in a specialist's pictures, but it is the weakest in a new domain.
_WEIGHT_OF_OWN_FEATURES = 0.5


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each sequence and tensor has one entry for each picture that could be read."""

    pictures: Dataset
    keys: Sequence[str]
    unreadable: Mapping[str, str]
    labels: Labels
    """The classes of the user's model."""
    features: torch.Tensor
    opinions: Mapping[str, torch.Tensor]
    """Probabilities from the `plain` model and, with a teacher, from the `duo` and from the `teacher` alone."""
    weighing: Weighing | None
    """The gate's finding, with the user's model first. There is none without a teacher."""

    @classmethod
    def of(cls, dataset: Dataset, survey: Survey, labels: Labels, head: torch.Tensor | None) -> "Evidence":
        """Take a survey by the user's model and then by the teacher's networks. `head` is the teacher's."""
        own, *others = survey.outputs
        opinions, weighing = {PLAIN: own.logits.softmax(-1)}, None
        own_features = own.features if own.features.numel() else opinions[PLAIN].sqrt()
        features = joint_features([(own_features, _WEIGHT_OF_OWN_FEATURES), *((one.features, 1) for one in others)])
        if head is not None:
            members = torch.stack([own.logits, functional.normalize(others[0].features) @ head.T], 1)
            weighing, nearest = weigh(thinned(members, MOST_PICTURES), teacher=1), nearest_neighbours(features)
            opinions[DUO] = smoothed(weighing.logits(members).softmax(-1), nearest)
            opinions[TEACHER] = smoothed(members[:, 1].softmax(-1), nearest)
        pictures = dataset.subset(survey.indices.tolist())
        return cls(pictures, survey.keys, survey.unreadable, labels, features, opinions, weighing)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def first_opinion(self) -> str:
        """The opinion that holds until labels speak against it."""
        return DUO if self.weighing and not self.weighing.obstacle else PLAIN

    @cached_property
    def plain_answers(self) -> torch.Tensor:
        return self.opinions[PLAIN].argmax(-1)

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each picture's row, by its key."""
        return {key: row for row, key in enumerate(self.keys)}

    @cached_property
    def random_order(self) -> torch.Tensor:
        """The rows in an order that depends on the pictures' content alone, so that no sample has to be stored."""
        return torch.tensor([seeds.address("check", key) for key in self.keys]).argsort()

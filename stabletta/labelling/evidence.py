"""All that is known about a folder before its first label. It is worked out once, so that a label costs little."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.nn import functional

from stabletta.core import seeds
from stabletta.core.labels import Labels
from stabletta.data.dataset import Dataset
from stabletta.labelling.folder import Folder, Scene, Shot
from stabletta.labelling.likeness import joint_features, nearest_neighbours, smoothed, thinned
from stabletta.labelling.survey import Survey
from stabletta.models.gate import MOST_PICTURES, Weighing, weigh
from stabletta.models.outputs import Outputs

PLAIN, DUO, TEACHER = "plain", "duo", "teacher"
# The user's model may know what matters in a specialist's pictures, but it is the weakest in a new domain.
_WEIGHT_OF_OWN_FEATURES = 0.5


@dataclass(frozen=True)
class Photo:
    """One picture with its own plain answer, which in a burst may differ from the others'."""

    index: int
    """Its place among the folder's pictures."""
    name: str
    key: str
    plain_answer: int


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each sequence and tensor has a row for each picture that could be read, but only one for all those of a shot."""

    folder: Folder
    indices: Sequence[int]
    """The place of each row's picture among the folder's."""
    keys: Sequence[str]
    unreadable: Mapping[str, str]
    labels: Labels
    """The classes of the user's model."""
    features: torch.Tensor
    opinions: Mapping[str, torch.Tensor]
    """Probabilities from the `plain` model and, with a teacher, from the `duo` and from the `teacher` alone."""
    weighing: Weighing | None
    """The gate's finding, with the user's model first. There is none without a teacher."""
    plain_answers: torch.Tensor
    bursts: Mapping[int, Sequence[Photo]]
    """The photos of each row that is a burst, its own picture first."""
    scenes: Mapping[int, Scene]

    @classmethod
    def of(cls, folder: Folder, survey: Survey, labels: Labels, head: torch.Tensor | None) -> "Evidence":
        """Take a survey by the user's model and then by the teacher's networks. `head` is the teacher's."""
        shots = _by_first_row(folder.shots, survey.indices.tolist())
        followers = {row for _, rows in shots.values() for row in rows[1:]}
        leads = [row for row in range(len(survey.indices)) if row not in followers]
        together = [rows for _, rows in shots.values()]
        own, *others = (_pooled(outputs, together, leads) if shots else outputs for outputs in survey.outputs)
        opinions, weighing = {PLAIN: own.logits.softmax(-1)}, None
        own_features = own.features if own.features.numel() else opinions[PLAIN].sqrt()
        features = joint_features([(own_features, _WEIGHT_OF_OWN_FEATURES), *((one.features, 1) for one in others)])
        if head is not None:
            members = torch.stack([own.logits, functional.normalize(others[0].features) @ head.T], 1)
            weighing, nearest = weigh(thinned(members, MOST_PICTURES), teacher=1), nearest_neighbours(features)
            opinions[DUO] = smoothed(weighing.logits(members).softmax(-1), nearest)
            opinions[TEACHER] = smoothed(members[:, 1].softmax(-1), nearest)
        plain, places = survey.outputs[0].logits.argmax(-1), survey.indices.tolist()

        def photo(row: int) -> Photo:
            return Photo(places[row], folder.pictures.names[places[row]], survey.keys[row], int(plain[row]))

        kept = {at: shots[row] for at, row in enumerate(leads) if row in shots}
        scenes = {at: shot.scene for at, (shot, _) in kept.items() if shot.scene}
        bursts = {at: list(map(photo, rows)) for at, (_, rows) in kept.items() if at not in scenes}
        keys = [scenes[at].key if at in scenes else survey.keys[row] for at, row in enumerate(leads)]
        indices, unreadable = [places[row] for row in leads], {**folder.unreadable, **survey.unreadable}
        return cls(
            folder, indices, keys, unreadable, labels, features, opinions, weighing, plain[leads], bursts, scenes
        )

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def first_opinion(self) -> str:
        """The opinion that holds until labels speak against it."""
        return DUO if self.weighing and not self.weighing.obstacle else PLAIN

    @cached_property
    def pictures(self) -> Dataset:
        return self.folder.pictures.subset(self.indices)

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each picture's row, by its key."""
        return {key: row for row, key in enumerate(self.keys)}

    @cached_property
    def random_order(self) -> torch.Tensor:
        """The rows in an order that depends on the pictures' content alone, so that no sample has to be stored."""
        return torch.tensor([seeds.address("check", key) for key in self.keys]).argsort()


def _by_first_row(shots: Sequence[Shot], places: Sequence[int]) -> dict[int, tuple[Shot, list[int]]]:
    """Return each shot with the rows that its pictures have in a survey, which may lack some."""
    rows = {place: row for row, place in enumerate(places)}
    found = ((shot, [rows[place] for place in shot.pictures if place in rows]) for shot in shots)
    return {own[0]: (shot, own) for shot, own in found if own}


def _pooled(outputs: Outputs, shots: Sequence[list[int]], kept: list[int]) -> Outputs:
    """Return the `kept` rows, with the mean of all its rows in the first row of each shot."""
    pooled = outputs.map(torch.Tensor.clone)
    for rows in shots:
        pooled.logits[rows[0]], pooled.features[rows[0]] = outputs.logits[rows].mean(0), outputs.features[rows].mean(0)
    return pooled[torch.tensor(kept)]

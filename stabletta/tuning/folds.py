"""Split a sample so that near-duplicates stay together: an image must not be scored on what its twin taught."""

from dataclasses import dataclass, replace

import numpy as np

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.data.dataset import Indices

FOLDS = 5
PARTS = 3 * FOLDS
FEWEST_IMAGES = 20

_TRIAL_SHARE, _MOST_TRIAL_IMAGES = 0.2, 96


@dataclass(frozen=True)
class Split:
    """One value for each row of the sample."""

    groups: Indices
    parts: Indices
    """A choice leaves out a whole fold. A stage leaves out only a part of one, so it learns nearly all that it will."""
    in_trial: np.ndarray
    """The images on which losers are dropped early. They help to choose, so they never score the choice."""

    @classmethod
    def of(cls, groups: Indices, targets: Indices, seed: int) -> "Split":
        """Deal the groups out class by class, so that each part and each fold gets its share of each class.

        scikit-learn's StratifiedGroupKFold refuses a sample whose classes are all smaller than the number of parts, and
        would not keep the parts of a rare class in different folds.
        """
        members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        if len(members) < FEWEST_IMAGES:
            raise StablettaError(
                f"tune needs at least {FEWEST_IMAGES} different images, and works best with a few hundred. "
                f"There are {len(members)}, with near-duplicates counted once."
            )
        members = [members[at] for at in seeds.generator("folds", seed).permutation(len(members))]
        parts, in_trial = np.full(len(groups), -1), np.zeros(len(groups), bool)
        for rows in members:
            in_trial[rows] = in_trial.sum() + len(rows) <= min(_TRIAL_SHARE * len(groups), _MOST_TRIAL_IMAGES)
        sizes, shares = np.zeros(PARTS), np.zeros((targets.max() + 1, PARTS))
        for rows in sorted(members, key=len, reverse=True):
            own = shares[targets[rows[0]]]
            parts[rows] = part = np.lexsort([sizes, own, np.resize(own.reshape(-1, FOLDS).sum(0), PARTS)])[0]
            sizes[part] += len(rows)
            own[part] += len(rows)
        return cls(groups, parts, in_trial)

    @classmethod
    def whole(cls, groups: Indices) -> "Split":
        """Return the split of images that only score."""
        return cls(groups, np.zeros(len(groups), np.int64), np.zeros(len(groups), bool))

    def scoring(self, rows: np.ndarray) -> "Split":
        """Return the same split, in which only the marked rows score."""
        return replace(self, in_trial=~rows)

    @property
    def folds(self) -> Indices:
        return self.parts % FOLDS

    @property
    def representatives(self) -> Indices:
        """One row of each group."""
        return np.unique(self.groups, return_index=True)[1]

    def pictures(self, targets: Indices, classes: int) -> Indices:
        """Count each class's pictures, with near-duplicates counted once."""
        return np.bincount(np.unique(np.stack([self.groups, targets]), axis=1)[1], minlength=classes)

    @property
    def weights(self) -> np.ndarray:
        """Each row's share of its group, so that a picture counts once however many copies it has."""
        return 1 / np.bincount(self.groups)[self.groups]

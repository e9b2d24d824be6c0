"""Split a sample so that near-duplicates stay together: an image must not be scored on what its twin taught."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.data.dataset import Indices

FOLDS = 5
PARTS = 3 * FOLDS
FEWEST_IMAGES = 20

# Correlations of 16-pixel thumbnails, which survive saving again, resizing and a change of exposure.
_SAME_PIXELS = 0.98
# Cosines of centred features, which also survive a small move of the camera. Different photos of a class mostly lie
# under 0.8. Few features tell only the class.
_SAME_FEATURES, _FEWEST_FEATURES = 0.9, 128
_NEAREST = 20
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
        """Groups are dealt out class by class, so that each part gets its share of each."""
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

    @property
    def folds(self) -> Indices:
        return self.parts % FOLDS

    @property
    def representatives(self) -> Indices:
        """One row of each group."""
        return np.unique(self.groups, return_index=True)[1]


def near_duplicates(thumbnails: torch.Tensor, features: torch.Tensor, bursts: Sequence[str] | None = None) -> Indices:
    """A group number for each image. `bursts` are groups that the data itself names."""
    count = len(thumbnails)
    groups = np.arange(count)
    if bursts is not None:
        _, first, named = np.unique(bursts, return_index=True, return_inverse=True)
        # A few large folders are subclasses or days, not bursts.
        groups = first[named] if len(first) >= FEWEST_IMAGES else groups
    patterns = (thumbnails - thumbnails.mean((2, 3), keepdim=True)).flatten(1)
    signs = [(patterns, _SAME_PIXELS, count // FOLDS)]
    if features.shape[1] >= _FEWEST_FEATURES:
        signs.append((features - features.mean(0), _SAME_FEATURES, count // FEWEST_IMAGES))
    for vectors, least, largest in signs:
        # The closest first, and only up to a size: chains of likeness could otherwise join a whole class.
        for one, other in _closest_pairs(vectors, least):
            both = (groups == groups[one]) | (groups == groups[other])
            if both.sum() <= max(largest, 2):
                groups[both] = groups[both].min()
    return groups


def _closest_pairs(vectors: torch.Tensor, least: float) -> list[list[int]]:
    unit = functional.normalize(vectors)
    found = [(block @ unit.T).topk(min(_NEAREST, len(unit))) for block in unit.split(1024)]
    values, others = torch.cat([one.values for one in found]), torch.cat([one.indices for one in found])
    rows, ranks = ((values > least) & (others != torch.arange(len(unit))[:, None])).nonzero().T
    return torch.stack([rows, others[rows, ranks]], 1)[
        values[rows, ranks].argsort(descending=True, stable=True)
    ].tolist()

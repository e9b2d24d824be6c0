"""Find the images that are copies of one picture, altered or not, or frames of one burst."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from stabletta.core import seeds
from stabletta.data.dataset import Indices
from stabletta.imaging.likeness import Likeness
from stabletta.tuning.folds import FEWEST_IMAGES, FOLDS

# Correlations of 16-pixel thumbnails, which survive saving again, resizing and a change of exposure.
_SAME_PIXELS = 0.98
# Cosines of centred features, which also survive a small move of the camera. Different photos of a class mostly lie
# under 0.8. Few features tell only the class.
_SAME_FEATURES, _FEWEST_FEATURES = 0.9, 128
# Of the detail of aligned pictures. Copies score over 0.9, unrelated photos 0, and parts of one design up to 0.85.
_SAME_DETAIL = 0.85
_NEAREST, _NEAREST_TO_ALIGN = 20, 2
_RANDOM_PAIRS = 40


def near_duplicates(
    thumbnails: torch.Tensor, sketches: torch.Tensor, features: torch.Tensor, bursts: Sequence[str] | None = None
) -> Indices:
    """Return a group number for each image. `bursts` are groups that the data itself names."""
    count = len(thumbnails)
    groups = np.arange(count)
    if bursts is not None:
        _, first, named = np.unique(bursts, return_index=True, return_inverse=True)
        # A few large folders are subclasses or days, not bursts.
        groups = first[named] if len(first) >= FEWEST_IMAGES else groups
    patterns = (thumbnails - thumbnails.mean((2, 3), keepdim=True)).flatten(1)
    for one, other in _closest_pairs(patterns, groups, _NEAREST, _SAME_PIXELS):
        _join(groups, one, other, count // FOLDS)
    centred = [features - features.mean(0)] if features.shape[1] >= _FEWEST_FEATURES else []
    _join_aligned(groups, Likeness(sketches.numpy()), [*centred, _palettes(thumbnails)])
    for vectors in centred:
        for one, other in _closest_pairs(vectors, groups, _NEAREST, _SAME_FEATURES):
            _join(groups, one, other, count // FEWEST_IMAGES)
    return groups


def _join_aligned(groups: Indices, likeness: Likeness, descriptions: Sequence[torch.Tensor]) -> None:
    """Align each image with the nearest ones outside its group, and again for as long as groups grow."""
    # Where a fixed camera makes all pictures alike, a copy must stand out from the usual pair.
    pairs = seeds.generator("pairs").integers(len(groups), size=(_RANDOM_PAIRS, 2)).tolist()
    usual = np.median([likeness(one, other) for one, other in pairs])
    least = usual + _SAME_DETAIL * (1 - usual)
    tried: set[frozenset[int]] = set()
    before = None
    while before is None or (groups != before).any():
        before = groups.copy()
        for vectors in descriptions:
            for one, other in _closest_pairs(vectors, groups, _NEAREST_TO_ALIGN, -1):
                if groups[one] != groups[other] and frozenset((one, other)) not in tried:
                    tried.add(frozenset((one, other)))
                    if likeness(one, other) >= least:
                        _join(groups, one, other, len(groups) // FOLDS)


def _join(groups: Indices, one: int, other: int, largest: int) -> None:
    """Join two images' groups, up to a size, since chains of likeness could otherwise join a whole class."""
    both = (groups == groups[one]) | (groups == groups[other])
    if both.sum() <= max(largest, 2):
        groups[both] = groups[both].min()


def _palettes(thumbnails: torch.Tensor) -> torch.Tensor:
    """Describe each picture by the spread of its colours, which needs no model and survives any turn or mirror."""
    quantiles = thumbnails.flatten(2).sort().values[..., 8::16]
    relative = (quantiles / quantiles.mean((1, 2), keepdim=True).clamp(min=1e-6)).flatten(1)
    return relative - relative.mean(0)


def _closest_pairs(vectors: torch.Tensor, groups: Indices, nearest: int, least: float) -> list[list[int]]:
    """Pair each row with its `nearest` in other groups whose cosine is over `least`. The closest pairs come first."""
    unit, numbers = functional.normalize(vectors), torch.from_numpy(groups)
    found = [
        (unit[rows] @ unit.T).masked_fill(numbers[rows, None] == numbers, -2).topk(min(nearest, len(unit)))
        for rows in torch.arange(len(unit)).split(1024)
    ]
    values, others = torch.cat([one.values for one in found]), torch.cat([one.indices for one in found])
    rows, ranks = (values > least).nonzero().T
    order = values[rows, ranks].argsort(descending=True, stable=True)
    return torch.stack([rows, others[rows, ranks]], 1)[order].tolist()

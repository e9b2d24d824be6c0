"""Which pictures look alike, in time and memory that grow with their number and not with its square."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch.nn import functional

_DIMENSIONS = 384
_NEIGHBOURS = 5
# Each round, up to this share of a picture's probabilities comes from its neighbours, and the rest from its own.
_FROM_NEIGHBOURS, _ROUNDS = 0.6, 10
# In a smaller set, the nearest pictures are often of other classes.
_ENOUGH_PICTURES = 100
_SAMPLE = 8192
_CELL = 2048
_MOST_LEAVES = 500


def joint_features(parts: Sequence[tuple[torch.Tensor, float]]) -> torch.Tensor:
    """Return unit vectors whose dot product says how alike two pictures are. Each part comes with its weight."""
    units = (functional.normalize(features) for features, _ in parts)
    centred = [
        weight * functional.normalize(unit - unit.mean(0)) for unit, (_, weight) in zip(units, parts, strict=True)
    ]
    joined = torch.cat(centred, 1)
    if min(joined.shape) > _DIMENSIONS:
        # Every new label is compared with every picture, so fewer dimensions make the answers come sooner.
        sample = thinned(joined, _SAMPLE)
        joined = joined @ torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -_DIMENSIONS:]
    return functional.normalize(joined)


def thinned(rows: torch.Tensor, most: int) -> torch.Tensor:
    """Return at most this many rows, evenly spread."""
    return rows[:: -(-len(rows) // most)]


def nearest_neighbours(features: torch.Tensor) -> torch.Tensor:
    """Return `[pictures, 5]`, or fewer in a tiny set. A large set is searched cell by cell, which misses a few."""
    count = len(features)
    cells = torch.zeros(count, 1, dtype=torch.int64)
    if count > _SAMPLE:
        centres = cluster_centres(thinned(features, _SAMPLE), count // _CELL)
        # A picture is also offered to the searches of its next two cells, which finds neighbours across a border.
        cells = torch.cdist(features, centres).topk(3, largest=False).indices
    nearest = torch.arange(count)[:, None].repeat(1, min(_NEIGHBOURS, count - 1))
    for cell in cells[:, 0].unique():
        offered = (cells == cell).any(1).nonzero()[:, 0]
        theirs, most = features[offered].T, min(nearest.shape[1], len(offered) - 1)
        for rows in (cells[:, 0] == cell).nonzero()[:, 0].split(256):
            alike = (features[rows] @ theirs).masked_fill_(rows[:, None] == offered, -2)
            nearest[rows, :most] = offered[alike.topk(most).indices]
    return nearest


def smoothed(probabilities: torch.Tensor, nearest: torch.Tensor) -> torch.Tensor:
    """Let probabilities spread between each picture and its neighbours, in both directions. A sure answer resists."""
    count, neighbours = nearest.shape
    if not neighbours:
        return probabilities
    pairs = torch.stack([torch.arange(count).repeat_interleave(neighbours), nearest.flatten()])
    links = torch.cat([pairs, pairs.flip(0)], 1)
    shares = 1 / torch.bincount(links[0])[links[0]]
    graph = torch.sparse_coo_tensor(links, shares, (count, count), check_invariants=False).coalesce()
    openness = 1 - probabilities.amax(1, keepdim=True) ** 4
    spread, taken = probabilities, _FROM_NEIGHBOURS * min(1, count / _ENOUGH_PICTURES) * openness
    for _ in range(_ROUNDS):
        spread = torch.lerp(probabilities, graph @ spread, taken)
    return spread


def cluster_centres(features: torch.Tensor, count: int, weights: torch.Tensor | None = None) -> torch.Tensor:
    """Return the centres of k-means. Copies of a picture can leave fewer different ones than `count`."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = KMeans(count, n_init=1, random_state=0)
        clusters.fit(features.numpy(), sample_weight=None if weights is None else weights.numpy())
    return torch.from_numpy(clusters.cluster_centers_)


def similar_together(features: torch.Tensor) -> torch.Tensor:
    """Return an order in which alike pictures stand side by side."""
    if len(features) < 3:
        return torch.arange(len(features))
    leaves = thinned(features, _MOST_LEAVES)
    leaves = leaves[hierarchy.leaves_list(hierarchy.linkage(leaves.numpy(), "average")).astype(np.int64)]
    return (features @ leaves.T).argmax(1).argsort(stable=True)

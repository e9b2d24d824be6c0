"""Which pictures are most worth a label."""

import torch

from stabletta.labelling.likeness import cluster_centres

_DOUBT_POWER = 8
_FEWEST_CANDIDATES = 4096


def most_useful(features: torch.Tensor, doubts: torch.Tensor, free: torch.Tensor, count: int) -> list[int]:
    """Return `count` of the `free` rows: doubtful ones that stand for many others, and not for each other.

    The rows are clustered with their doubts as weights, and the one nearest to each centre is taken.
    """
    candidates = free[doubts[free].argsort(descending=True, stable=True)[: max(_FEWEST_CANDIDATES, 2 * count)]]
    if not 0 < count < len(candidates):
        return candidates[:count].tolist()
    weights, theirs = doubts[candidates].double() ** _DOUBT_POWER, features[candidates]
    centres = cluster_centres(theirs, count, weights / weights.max().clamp(min=1e-300) + 1e-9)
    chosen: list[int] = []
    for centre in centres:
        closeness = theirs @ centre
        closeness[chosen] = -torch.inf
        chosen.append(int(closeness.argmax()))
    return candidates[sorted(chosen)].tolist()

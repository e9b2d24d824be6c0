"""The leakage audit: how often an image meets a batch-mate of its own class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stabletta.data.dataset import Indices
from stabletta.methods import Method


def meetings(method: Method, identities: Sequence[int], targets: Indices) -> tuple[int, int]:
    """In one batch: the meetings with the same label, and all meetings."""
    if len(targets) < 2 or not method.images_interact:
        return 0, 0
    if method.views is None:
        return _pairs(targets)
    partners = method.views.plan(identities, range(method.n or 1), (1, 1)).partner
    return int((targets[partners] == targets).sum()), partners.size


def audit(same: float, met: float, targets: Indices) -> dict[str, Any] | None:
    if not met:
        return None
    alike, pairs = _pairs(targets)
    chance = alike / pairs
    margin = 0.03 + 3 * (chance * (1 - chance) / len(targets)) ** 0.5
    return {"same_label": same / met, "chance": chance, "above_chance": same / met > chance + margin}


def _pairs(targets: Indices) -> tuple[int, int]:
    counts = np.unique(targets, return_counts=True)[1]
    return int((counts * (counts - 1)).sum()), len(targets) * (len(targets) - 1)

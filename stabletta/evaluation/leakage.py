"""The leakage audit: how often an image meets a batch-mate of its own class."""

from collections.abc import Sequence

import numpy as np

from stabletta.data.dataset import Indices
from stabletta.evaluation.summary import Leakage
from stabletta.methods.chain import Chain
from stabletta.methods.random_views import RandomViews


def meetings(chain: Chain, identities: Sequence[int], targets: Indices) -> dict[str, int]:
    """Count one batch's meetings with the `same` label, and all that were `met`."""
    method = next((method for method in chain.methods if method.order_matters), None)
    if len(targets) < 2 or method is None:
        return {}
    partners = method.partners(identities) if isinstance(method, RandomViews) else None
    same, met = _pairs(targets) if partners is None else (int((targets[partners] == targets).sum()), partners.size)
    return {"same": same, "met": met}


def audit(same: float, met: float, targets: Indices) -> Leakage | None:
    if not met:
        return None
    alike, pairs = _pairs(targets)
    chance = alike / pairs
    margin = 0.03 + 3 * (chance * (1 - chance) / len(targets)) ** 0.5
    return {"same_label": same / met, "chance": chance, "above_chance": same / met > chance + margin}


def _pairs(targets: Indices) -> tuple[int, int]:
    counts = np.unique(targets, return_counts=True)[1]
    return int((counts * (counts - 1)).sum()), len(targets) * (len(targets) - 1)

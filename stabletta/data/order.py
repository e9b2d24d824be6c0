"""Which images a run takes, and in which order. Order decides who an image's batch-mates are."""

import re
from collections.abc import Sequence

import numpy as np

from stabletta import seeds
from stabletta.data.dataset import Indices
from stabletta.errors import StablettaError


def require_order(order: str) -> None:
    if not re.fullmatch(r"shuffled|sorted|groups|bursts:[1-9]\d{0,8}", order):
        raise StablettaError(
            f"Unknown order {order!r}. Choose from: shuffled, sorted, bursts:L (like bursts:5), groups."
        )


def arrange(chosen: Indices, targets: Indices, order: str, seed: int, groups: Sequence[str] | None = None) -> Indices:
    """The `chosen` images in order. It starts from class order, so that every layout of the same data agrees."""
    chosen = np.sort(chosen)
    random = seeds.generator("order", seed)
    classes = _runs(chosen, targets[chosen])
    if order == "sorted":
        return np.concatenate(classes)
    if order == "shuffled":
        return random.permutation(np.concatenate(classes))
    if order != "groups":
        length = int(order.partition(":")[2])
        bursts = [
            run for same in classes for run in np.split(random.permutation(same), range(length, len(same), length))
        ]
    elif groups is None:
        raise StablettaError("The order groups needs a folder per burst, or a column headed group in the label table.")
    else:
        bursts = _runs(chosen, np.unique(groups, return_inverse=True)[1][chosen])
    return np.concatenate([bursts[at] for at in random.permutation(len(bursts))])


def sample(
    targets: Indices, limit: int | None, orders: Sequence[str], seed: int, groups: Sequence[str] | None = None
) -> Indices:
    """At most `limit` images, the same for all `orders`: whole classes if one is sorted, else whole bursts."""
    everything = np.arange(len(targets))
    if limit is None or limit >= len(targets):
        return everything
    if "sorted" not in orders:
        order = next((order for order in orders if order != "shuffled"), "shuffled")
        return arrange(everything, targets, order, seeds.address("sample", seed), groups)[:limit]
    classes = _runs(everything, targets)
    classes = [classes[at] for at in seeds.generator("sample", seed).permutation(len(classes))]
    fitting = int(np.searchsorted(np.cumsum([len(same) for same in classes]), limit, side="right"))
    return np.concatenate(classes[: max(fitting, 1)])[:limit]


def _runs(indices: Indices, keys: Indices) -> list[Indices]:
    by_key = np.argsort(keys, kind="stable")
    return np.split(indices[by_key], np.flatnonzero(np.diff(keys[by_key])) + 1)

"""Which images a run takes, and in which order. Order decides who an image's batch-mates are."""

import re
from collections.abc import Sequence

import numpy as np

from stabletta.core import seeds
from stabletta.core.errors import StablettaError, require_range
from stabletta.data.dataset import Indices

_CONCENTRATIONS = (1e-6, 1e6)
_MOST_SLOTS = 1000


def require_order(order: str) -> None:
    found = re.fullmatch(r"dirichlet:((\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", order)
    if found:
        require_range("The concentration A of dirichlet:A", float(found[1]), *_CONCENTRATIONS, whole=False)
    elif not re.fullmatch(r"shuffled|sorted|groups|bursts:[1-9]\d{0,8}", order):
        raise StablettaError(
            f"Unknown order {order!r}. Choose from: shuffled, sorted, bursts:L (like bursts:5), "
            "dirichlet:A (like dirichlet:0.1), groups."
        )


def arrange(chosen: Indices, targets: Indices, order: str, seed: int, groups: Sequence[str] | None = None) -> Indices:
    """Put the `chosen` images in order. It starts from class order, so that every layout of the same data agrees."""
    chosen = np.sort(chosen)
    random = seeds.generator("order", seed)
    classes = _runs(chosen, targets[chosen])
    if order == "sorted":
        return np.concatenate(classes)
    if order == "shuffled":
        return random.permutation(np.concatenate(classes))
    if order.startswith("dirichlet:"):
        return _dirichlet(classes, float(order.partition(":")[2]), random)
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
    """Pick at most `limit` images, the same for all `orders`: whole classes if one is sorted, else whole bursts."""
    everything = np.arange(len(targets))
    if limit is None or limit >= len(targets):
        return everything
    if "sorted" not in orders:
        order = next((order for order in orders if order.startswith(("bursts", "groups"))), "shuffled")
        return arrange(everything, targets, order, seeds.address("sample", seed), groups)[:limit]
    classes = _runs(everything, targets)
    classes = [classes[at] for at in seeds.generator("sample", seed).permutation(len(classes))]
    fitting = int(np.searchsorted(np.cumsum([len(same) for same in classes]), limit, side="right"))
    return np.concatenate(classes[: max(fitting, 1)])[:limit]


def _dirichlet(classes: Sequence[Indices], concentration: float, random: np.random.Generator) -> Indices:
    """Give the stream a time slot per class, and share each class among the slots by a Dirichlet draw.

    Within a slot the classes follow each other in random order, so a small concentration gives long runs. As in NOTE's
    sampler (Gong and others, 2022), a slot that has its share of the stream takes no further class. That sampler also
    starts again until every slot has ten images, which never ends on a small set; this one does not.
    """
    slots, total = min(len(classes), _MOST_SLOTS), sum(map(len, classes))
    images, places, filled = [], [], np.zeros(slots, np.int64)
    for same in classes:
        free = np.flatnonzero(filled < total / slots)
        ends = np.floor(np.cumsum(random.dirichlet(np.full(len(free), concentration)))[:-1] * len(same) + 1e-6)
        slot = free[np.searchsorted(ends, np.arange(len(same)), side="right")]
        filled += np.bincount(slot, minlength=slots)
        images.append(random.permutation(same))
        places.append(slot + random.random(slots)[slot])
    return np.concatenate(images)[np.argsort(np.concatenate(places), kind="stable")]


def _runs(indices: Indices, keys: Indices) -> list[Indices]:
    by_key = np.argsort(keys, kind="stable")
    return np.split(indices[by_key], np.flatnonzero(np.diff(keys[by_key])) + 1)

"""An adapter writes its memory out as nested dictionaries, which are stored as tensors with dotted names.

Formats 1 and 2 are told by their names and migrated when an adapter restores them. That needs the model, and it also
serves a stranger's method that wraps one of these adapters.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from stabletta.core.errors import StablettaError
from stabletta.methods.adaptation.learner import Learner

Tree = dict[str, Any]


def flatten(tree: Tree, prefix: str = "") -> dict[str, torch.Tensor]:
    """Return a copy of each tensor and number in the tree, under its dotted name."""
    tensors: dict[str, torch.Tensor] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            tensors |= flatten(value, f"{prefix}{key}.")
        elif isinstance(value, torch.Tensor):
            tensors[prefix + key] = value.clone()
        else:
            tensors[prefix + key] = torch.tensor(value, dtype=torch.float64)
    return tensors


def read(tensors: Mapping[str, torch.Tensor], blank: Tree, migrate: Callable[[Tree], Tree]) -> Tree:
    """Return a snapshot as a tree of today's format, which has every name and shape that `blank` has."""
    misfit = StablettaError("This adaptation state does not fit the model's normalisation layers.")
    tree: Tree = {}
    for name, tensor in tensors.items():
        *path, key = name.split(".")
        branch = tree
        for part in path:
            branch = branch.setdefault(part, {})
        branch[key] = tensor.clone()
    try:
        tree = migrate(tree)
    except (KeyError, RuntimeError) as error:
        raise misfit from error
    found = flatten(tree)
    for name, expected in flatten(blank).items():
        # A mean over no images is the number 0, and gets its shape with the first image.
        if name not in found or (expected.ndim and found[name].shape != expected.shape):
            raise misfit
    return tree


def migrate_session(old: Tree, learners: Mapping[str, Learner], blank_guard: Tree) -> Tree:
    """Migrate a snapshot of TENT, SAR, DeYO or ROID. Formats 1 and 2 kept each layer under its own number."""
    if "batches" not in old:
        return old

    def learned(prefix: str) -> Tree:
        joined = {role: _joined(old[prefix + role], old[prefix + "batches"], one) for role, one in learners.items()}
        return joined | {"memory": old[prefix + "recent"]}

    guard = {"good": learned("good:"), "drift": old["guard"][0], "brake": old["guard"][1]}
    # The earliest states lack these.
    guard |= {key: old.get(key, blank_guard[key]) for key in ("shares", "largest_batch", "harm")}
    return {"learned": learned(""), "guard": guard}


def _joined(layers: Tree, batches: torch.Tensor, learner: Learner) -> Tree:
    def end_to_end(suffix: str) -> torch.Tensor:
        return torch.cat([layers[str(at)][name + suffix].flatten() for at, name in learner.places])

    at, name = learner.places[0]
    first = layers[str(at)]
    memory = {
        key: end_to_end(f"/{key}") for key in ("exp_avg", "exp_avg_sq", "momentum_buffer") if f"{name}/{key}" in first
    }
    if f"{name}/step" in first:
        memory["step"] = first[f"{name}/step"]
    moments = [torch.stack([layers[str(at)]["running_mean"], layers[str(at)]["running_var"]]) for at in learner.tracked]
    return {
        "affine": end_to_end(""),
        "shares": torch.zeros(0),
        "moments": torch.cat([torch.zeros(2, 0, device=first[name].device), *moments], 1),
        "seen": int(batches),
        "optimizer": {"affine": memory},
    }


def migrate_adapt(old: Tree, learner: Learner) -> Tree:
    """Migrate one model's part of a snapshot of `adapt`. Format 2 kept offsets from the source's scales and shifts."""
    if "candidates" not in old:
        return old
    learned, blend = old["learned"], old["learned"]["blend"]
    count = len(blend["shares"])
    memories = {
        name: {"step": learned["steps"].float(), "exp_avg": learned["mean"][own], "exp_avg_sq": learned["square"][own]}
        for name, own in {"shares": slice(count), "affine": slice(count, None)}.items()
        if learned["steps"] and len(learned["mean"][own])
    }
    new = {key: old[key] for key in ("order", "plain", "adapted", "compared", "choice", "wait", "confidence")}
    new |= {key: learned[key] for key in ("answers", "gradient", "pending")}
    new["trials"] = {
        at: {"moments": one["blend"]["moments"], "seen": one["blend"]["images"], "evidence": one["evidence"]}
        for at, one in old["candidates"].items()
    }
    new["learner"] = {
        "affine": learner.source.affine.cpu() + blend["offsets"].cpu(),
        "shares": blend["shares"],
        "moments": blend["moments"],
        "seen": blend["images"],
        "optimizer": memories,
    }
    return new

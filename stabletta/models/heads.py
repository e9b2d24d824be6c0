"""Rebuild a classification head that was replaced for fine-tuning, from its weights alone."""

import re
from collections import defaultdict

from torch import nn

from stabletta.core.errors import StablettaError, warn
from stabletta.models.checkpoints import Tensors


def find_head(module: nn.Module, classes: int) -> str:
    """Return the name of the last layer with that many outputs."""
    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    return next((name for name, layer in reversed(layers) if len(layer.weight) == classes), "")


def no_head(name: str) -> StablettaError:
    return StablettaError(f"{name} has no trained classification head: it gives features, not classes.")


def adopt_head(module: nn.Module, head: str, tensors: Tensors, outside: Tensors, name: str) -> Tensors:
    """Put the saved head in the place of the module's, if they differ, and return the tensors under their new keys.

    `outside` holds the tensors of a wrapper around the module, which may have kept the head to itself.
    """
    built, parent = module.state_dict(), head.rpartition(".")[0]
    places = [head, parent] if parent and isinstance(module.get_submodule(parent), nn.Sequential) else [head]
    place = next((place for place in places if _shapes(tensors, place)[1] == _shapes(built, place)[1]), None)
    if place is None:
        return tensors
    linear = [layer for layer in module.get_submodule(place).modules() if isinstance(layer, nn.Linear)]
    widths = {width for layer in linear for width in layer.weight.shape}
    matrices = {key: tensor for key, tensor in outside.items() if key.endswith(".weight") and tensor.ndim == 2}
    wrappers = next((key for key, matrix in matrices.items() if matrix.shape[1] in widths), None)
    own = _shapes(tensors, place)[0]
    if own and wrappers:
        raise StablettaError(f"{name} has a second head, {wrappers}. Build the model in Python and pass it to load.")
    if not own and not wrappers:
        raise no_head(name)
    if not linear or own == _shapes(built, place)[0]:
        return tensors
    body = {key: tensor for key, tensor in tensors.items() if not key.startswith(f"{place}.")}
    saved = {key: tensors[key] for key in tensors if key not in body} or _wrappers_head(outside, matrices, name)
    layers = _sequence(saved, name)
    module.set_submodule(place, layers)
    return body | layers.state_dict(prefix=f"{place}.")


def _shapes(tensors: Tensors, place: str) -> tuple[dict[str, object], dict[str, object]]:
    """Return the shapes of the weights and biases within a place, and those of the others."""
    within: dict[str, object] = {}
    others: dict[str, object] = {}
    for key, tensor in tensors.items():
        if key.endswith((".weight", ".bias")):
            (within if key.startswith(f"{place}.") else others)[key] = tensor.shape
    return within, others


def _wrappers_head(outside: Tensors, matrices: Tensors, name: str) -> Tensors:
    """Return the wrapper's one layer or Sequential. Weights do not tell the order of several attributes."""
    attributes = {re.sub(r"(?<=\.)(\d+\.)*weight$", "", key) for key in matrices}
    attribute = min(attributes)
    # A loss may have a weight, but only a layer has a bias.
    if len(attributes) > 1 or any(key.endswith(".bias") and not key.startswith(attribute) for key in outside):
        raise StablettaError(f"{name} has a head of its own design. Build the model in Python and pass it to load.")
    return {key: tensor for key, tensor in outside.items() if key.startswith(attribute)}


def _sequence(saved: Tensors, name: str) -> nn.Sequential:
    """Rebuild the layers. Those without weights show as gaps in the numbering; after a linear one, it is a ReLU."""
    states: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in saved.items():
        path, _, kind = key.rpartition(".")
        states[path][kind] = tensor
    # safetensors sorts its keys as text.
    paths = sorted(states, key=lambda path: [int(number) for number in re.findall(r"\d+", path)])
    layers: list[nn.Module] = []
    activated = True
    for before, path in zip([None, *paths], paths, strict=False):
        layer = _layer(states[path])
        if not activated and not _adjacent(before, path):
            layers.append(nn.ReLU())
            activated = True
        layers.append(layer)
        activated &= not isinstance(layer, nn.Linear)
    if any(isinstance(layer, nn.ReLU) for layer in layers):
        warn(f"Weights do not name the activation inside the head of {name}; it is taken to be a ReLU.")
    return nn.Sequential(*layers)


def _adjacent(before: str | None, path: str) -> bool:
    first, second = (str(one).rpartition(".")[2] for one in (before, path))
    return first.isdecimal() and second.isdecimal() and int(second) == int(first) + 1


def _layer(state: Tensors) -> nn.Module:
    weight = state["weight"]
    layer: nn.Module
    if weight.ndim == 2:
        layer = nn.Linear(weight.shape[1], len(weight), bias="bias" in state)
    else:
        layer = (nn.BatchNorm1d if "running_mean" in state else nn.LayerNorm)(len(weight))
    layer.load_state_dict(state)
    return layer

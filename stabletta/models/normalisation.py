"""These functions find a network's normalisation layers, and make twins that normalise by the images in hand."""

import re
from collections import Counter
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from stabletta.models.network import Network, twin

NORMS = (_BatchNorm, nn.LayerNorm, nn.GroupNorm)


def norm_layers(network: nn.Module) -> list[Any]:
    """Return every BatchNorm, LayerNorm and GroupNorm, in the order by which states and recipes number them."""
    return [layer for layer in network.modules() if isinstance(layer, NORMS)]


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


def top_norms(network: nn.Module) -> list[nn.Module]:
    """Return the normalisation layers from the last quarter of the body on, such as a ResNet's last stage.

    The body is the numbered series of modules, such as `layer1` to `layer4`, that holds the most normalisation layers.
    """
    named = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, NORMS)]
    matches = [re.match(r"(\D*)(\d+)", name) for name, _ in named]
    places = [match.groups() if match else None for match in matches]
    series = Counter(place[0] for place in places if place).most_common(1)
    blocks = list(dict.fromkeys(place for place in places if place and place[0] == series[0][0]))
    lower = blocks[: len(blocks) - len(blocks) // 4]
    last = max((at for at, place in enumerate(places) if place in lower), default=len(named))
    return [layer for _, layer in named[last + 1 :]]


def has_variance(activations: torch.Tensor) -> bool:
    """Return whether each channel has more than one value."""
    return activations.numel() > activations.shape[1]


def on_each_batch(network: Network) -> Network:
    """Return a twin that normalises by whatever batch it is given, and leaves the stored statistics alone."""

    def choose(layer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        layer.training = has_variance(inputs[0])

    copy = twin(network)
    for layer in batch_norms(copy):
        layer.track_running_stats = False
        layer.register_forward_pre_hook(choose)
    return copy


def on_first_batch(network: Network) -> Network:
    """Return a twin that keeps the statistics of its first batch, so that other views of it are normalised alike."""
    copy = twin(network)
    pending = set(batch_norms(copy))

    def keep(layer: _BatchNorm, inputs: tuple[torch.Tensor]) -> None:
        if layer in pending and has_variance(inputs[0]):
            across = [0, *range(2, inputs[0].ndim)]
            layer.running_var, layer.running_mean = torch.var_mean(inputs[0], across, correction=0)
        pending.discard(layer)

    for layer in pending:
        layer.register_forward_pre_hook(keep)
    return copy

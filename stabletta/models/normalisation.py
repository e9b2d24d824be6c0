"""Twins of a network whose BatchNorm layers take their statistics from the images in hand."""

import re
from collections import Counter

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from stabletta.models.network import Network, twin

NORMS = (_BatchNorm, nn.LayerNorm, nn.GroupNorm)


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


def top_norms(network: nn.Module) -> list[nn.Module]:
    """Those from the last quarter of the body on: a ResNet's last stage, or ViT-B's last three blocks and final norm.

    The body is the numbered series of modules, such as `layer1` to `layer4`, that holds the most normalisation layers.
    """
    named = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, NORMS)]
    places = [found.groups() if (found := re.match(r"(\D*)(\d+)", name)) else None for name, _ in named]
    series = Counter(place[0] for place in places if place).most_common(1)
    blocks = list(dict.fromkeys(place for place in places if place and place[0] == series[0][0]))
    lower = blocks[: len(blocks) - len(blocks) // 4]
    last = max((at for at, place in enumerate(places) if place in lower), default=len(named))
    return [layer for _, layer in named[last + 1 :]]


def has_variance(activations: torch.Tensor) -> bool:
    """One value per channel has none."""
    return activations.numel() > activations.shape[1]


def on_each_batch(network: Network) -> Network:
    """Normalises by whatever batch it is given, and leaves the stored statistics alone."""

    def choose(layer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        layer.training = has_variance(inputs[0])

    for layer in batch_norms(copy := twin(network)):
        layer.track_running_stats = False
        layer.register_forward_pre_hook(choose)
    return copy


def on_first_batch(network: Network) -> Network:
    """Keeps the statistics of the first batch that it is given, so that other views of it are normalised alike."""
    pending = set(batch_norms(copy := twin(network)))

    def keep(layer: _BatchNorm, inputs: tuple[torch.Tensor]) -> None:
        if layer in pending and has_variance(inputs[0]):
            across = [0, *range(2, inputs[0].ndim)]
            layer.running_var, layer.running_mean = torch.var_mean(inputs[0], across, correction=0)
        pending.discard(layer)

    for layer in pending:
        layer.register_forward_pre_hook(keep)
    return copy

"""Cheaper forms of a network's layers, which leave its logits as they are."""

from collections import defaultdict
from functools import partial
from typing import Any, cast

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights

from stabletta.models.network import Network, twin


@torch.inference_mode(False)
@torch.no_grad()
def with_folded_batch_norms(network: Network, example: torch.Tensor) -> Network:
    """A twin in which each BatchNorm is part of the convolution before it, if that leaves the logits as they are.

    Hooks find the pairs. torch.fx would too, but while it traces, any module that another thread calls crashes.
    """
    probe, folded = twin(network), twin(network)
    made: dict[int, tuple[str, torch.Tensor, int]] = {}
    pairs: dict[str, str] = {}

    def convolved(name: str, _layer: nn.Module, _inputs: object, output: torch.Tensor) -> None:
        made[id(output)] = name, output, output._version

    def normalising(name: str, _layer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        if (source := made.pop(id(inputs[0]), None)) and source[2] == inputs[0]._version:
            pairs[source[0]] = name

    for name, layer in probe.named_modules():
        if type(layer) is nn.Conv2d:
            layer.register_forward_hook(partial(convolved, name))
        elif type(layer) is nn.BatchNorm2d and layer.running_mean is not None:
            layer.register_forward_pre_hook(partial(normalising, name))
    expected = probe(example)
    for first, second in pairs.items():
        conv, norm = cast(Any, folded.get_submodule(first)), cast(Any, folded.get_submodule(second))
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
        folded.set_submodule(second, nn.Identity())
    # A convolution's output may also be read elsewhere.
    return folded if (folded(example) - expected).norm() <= 2e-3 * expected.norm() else twin(network)


def rewrite_linear_layers(network: nn.Module, example: torch.Tensor, as_convolutions: bool) -> None:
    """In place, so `network` must be a twin."""
    narrow = _read_at_the_class_token_only(network, example)
    for name, layer in list(network.named_modules()):
        # The head has a hook, which reads the features.
        if type(layer) is nn.Linear and not layer._forward_pre_hooks and (name in narrow or as_convolutions):
            network.set_submodule(name, (FirstToken if name in narrow else Pointwise)(layer))


@torch.inference_mode(False)
@torch.enable_grad()
def _read_at_the_class_token_only(network: nn.Module, example: torch.Tensor) -> set[str]:
    """A ViT's head reads one token, so most of its last block is wasted on the others. Gradients show where."""
    probe, outputs = twin(network), defaultdict(list)
    for name, layer in probe.named_modules():
        if type(layer) is nn.Linear:
            layer.register_forward_hook(lambda _layer, _inputs, output, name=name: outputs[name].append(output))
    loss = probe(example.clone().requires_grad_()).square().sum()
    once = {name: calls[0] for name, calls in outputs.items() if len(calls) == 1}
    tokens = {name: one for name, one in once.items() if one.ndim == 3 and one.shape[1] > 1 and one.requires_grad}
    if not tokens:
        return set()
    try:
        gradients = torch.autograd.grad(loss, list(tokens.values()), materialize_grads=True)
    except RuntimeError:  # A model that is meant for inference alone need not be differentiable.
        return set()
    return {name for name, flow in zip(tokens, gradients, strict=True) if flow[:, 0].any() and not flow[:, 1:].any()}


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        # Some attention blocks read these two and never call the layer.
        self.weight, self.bias = layer.weight, layer.bias


class FirstToken(_Linear):
    """Gives every token the first one's output."""

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return functional.linear(tokens[:, :1], self.weight, self.bias).repeat(1, tokens.shape[1], 1)


class Pointwise(_Linear):
    """A linear layer as a 1 x 1 convolution. In int8, ViT-B/16 is then twice as fast on AVX2, and closer to fp32."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer)
        self.kernel = nn.Parameter(layer.weight.detach()[..., None, None].clone(), requires_grad=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        if tokens.ndim < 3:
            return functional.linear(tokens, self.weight, self.bias)
        column = tokens.reshape(1, -1, 1, tokens.shape[-1]).permute(0, 3, 1, 2)
        return functional.conv2d(column, self.kernel, self.bias).permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], -1)

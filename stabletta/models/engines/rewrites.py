"""Cheaper forms of a transformer's linear layers, which leave its logits as they are."""

from collections import defaultdict

import torch
from torch import nn
from torch.nn import functional

from stabletta.models.network import twin


def rewrite_linear_layers(network: nn.Module, example: torch.Tensor, as_convolutions: bool) -> None:
    """In place, so `network` must be a twin."""
    narrow = _read_at_the_class_token_only(network, example)
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Linear and (name in narrow or as_convolutions):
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

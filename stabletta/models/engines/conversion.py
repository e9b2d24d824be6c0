"""From a PyTorch network to an OpenVINO model, in floating point or quantised to int8."""

import contextlib
import logging
import math
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from stabletta.models.engines.patience import QUANTISING
from stabletta.models.network import Network, twin

# OpenVINO and NNCF send usage data unless this package is missing, so it is made to look missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

RECIPE = 8
"""A part of the cache's key. Raise it when the same network would be converted or quantised differently."""

# How much of an activation's outliers SmoothQuant moves into the weights. NNCF's 0.95 tripled ViT-B/16's error.
_SMOOTHING = 0.5
# One of SigLIP's layers has an error of 0.2 in int8, where most have 0.03.
_MOST_ROUNDING_ERROR = 0.1
# Tracing and quantising change process-wide state.
_BUILD_LOCK = threading.Lock()


def convert(network: Network, example: torch.Tensor, samples: torch.Tensor | None) -> Any:
    """Return the network as an OpenVINO model. With uint8 `samples` to calibrate on, it is quantised to int8."""
    copy = twin(network)
    is_transformer = any(isinstance(layer, nn.LayerNorm) for layer in network.modules())
    # A tower's output is an embedding, whose fine detail counts. A class survives more rounding.
    is_tower = is_transformer and not network.has_features
    if is_transformer:
        exact = _hurt_by_rounding(network, samples[:4] / 255) if is_tower and samples is not None else ()
        rewrite_linear_layers(copy, example, as_convolutions=samples is not None, but=exact)
    with _BUILD_LOCK, warnings.catch_warnings(action="ignore"), torch.no_grad():
        # PyTorch 2.16 has no TorchScript tracer. Where there is one it is kept, as int8 was measured with it.
        if hasattr(torch.jit, "trace"):
            traced = torch.jit.trace(WithFeatures(copy), example, check_trace=False)
        else:
            traced = torch.export.export(WithFeatures(copy), (example,))
        model = ov.convert_model(traced, example_input=example, input=[list(example.shape)])
        if samples is None:
            return model
        height, width = example.shape[2:]
        told = "Quantising the model for %d x %d pixels. That takes up to two minutes, once on this machine."
        logging.getLogger(__name__).warning(told, width, height)
        QUANTISING.set()
        try:
            return _quantise(model, samples, is_transformer, is_tower)
        finally:
            QUANTISING.clear()


def _quantise(model: Any, samples: torch.Tensor, is_transformer: bool, is_tower: bool) -> Any:
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    nncf.set_log_level(logging.ERROR)
    # A negative share turns SmoothQuant off. It only reaches matrix products, which a tower keeps in floating point.
    share = -1 if is_tower else _SMOOTHING
    smoothing = nncf.AdvancedSmoothQuantParameters(convolution=share, matmul=share)
    # These stay in floating point, as does attention, which is no faster in int8.
    exact = [] if is_transformer else _first_convolutions(model)
    exact_kinds = ["ScaledDotProductAttention", *["MatMul"] * is_tower]
    advanced = nncf.AdvancedQuantizationParameters(
        smooth_quant_alphas=smoothing,
        # NNCF's default range clips the activations of unusual photos, which tripled ResNet-18's error.
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
        # Without VNNI, sums over bright pixels overflow, so NNCF gives its first layer 7-bit weights. On a layer that
        # reads no pixels, that only adds a fifth to the ResNets' error.
        overflow_fix=nncf.OverflowFix.DISABLE if exact else nncf.OverflowFix.FIRST_LAYER,
    )
    # NNCF draws its progress on standard output, which is for results.
    with contextlib.redirect_stdout(sys.stderr):
        return nncf.quantize(
            model,
            nncf.Dataset([sample[None].contiguous().numpy() / np.float32(255) for sample in samples]),
            subset_size=len(samples),
            preset=nncf.QuantizationPreset.MIXED,
            model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
            ignored_scope=nncf.IgnoredScope(exact, types=exact_kinds, validate=False),
            advanced_parameters=advanced,
        )


def _first_convolutions(model: Any) -> list[str]:
    """Name the convolutions in the first tenth of the work. Rounding there caused 3/4 of ResNet-50's error."""
    layers = [layer for layer in model.get_ordered_ops() if layer.get_type_name() == "Convolution"]
    work = np.cumsum([math.prod(one.output(0).shape) * math.prod(list(one.input(1).get_shape())[1:]) for one in layers])
    return [layer.get_friendly_name() for layer, done in zip(layers, work, strict=True) if done <= work[-1] / 10]


@torch.no_grad()
def _hurt_by_rounding(network: nn.Module, pixels: torch.Tensor) -> set[str]:
    """Name the linear layers in whose input a few huge values leave a typical token too few of the 256 levels."""
    probe, hurt = twin(network), set()

    def measure(name: str, layer: nn.Linear, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        step = (inputs[0].max() - inputs[0].min()) / 255
        rounded = functional.linear((inputs[0] / step).round() * step, layer.weight, layer.bias)
        if ((rounded - output).norm(dim=-1) / output.norm(dim=-1)).median() > _MOST_ROUNDING_ERROR:
            hurt.add(name)

    for name, layer in probe.named_modules():
        if type(layer) is nn.Linear:
            layer.register_forward_hook(partial(measure, name))
    probe(pixels)
    return hurt


def rewrite_linear_layers(
    network: nn.Module, example: torch.Tensor, as_convolutions: bool, but: Collection[str] = ()
) -> None:
    """Replace linear layers by cheaper ones that give the same logits. It works in place, so give it a twin."""
    narrow = _read_at_the_class_token_only(network, example)
    for name, layer in list(network.named_modules()):
        # The head has a hook, which reads the features.
        is_replaceable = type(layer) is nn.Linear and not layer._forward_pre_hooks and name not in but
        if is_replaceable and (name in narrow or as_convolutions):
            network.set_submodule(name, (FirstToken if name in narrow else Pointwise)(layer))


@torch.inference_mode(False)
@torch.enable_grad()
def _read_at_the_class_token_only(network: nn.Module, example: torch.Tensor) -> set[str]:
    """Name the layers whose output matters at the first token alone, as in a ViT's last block. Gradients show it."""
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


class WithFeatures(nn.Module):
    """`Network.with_features` as a module, which is what a tracer takes."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network.with_features(pixels)

"""From a PyTorch network to an OpenVINO model, in floating point or quantised to int8."""

import contextlib
import logging
import math
import sys
import threading
import warnings
from typing import Any

import numpy as np
import torch
from torch import nn

from stabletta.models.engines.rewrites import rewrite_linear_layers
from stabletta.models.network import Network, WithFeatures, twin

# OpenVINO and NNCF send usage data unless this package is missing, so it is made to look missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

RECIPE = 7
"""Part of the cache's key. Raise it when the same network would be converted or quantised differently."""

# How much of an activation's outliers SmoothQuant moves into the weights. NNCF's 0.95 tripled ViT-B/16's error.
_SMOOTHING = 0.5
# Tracing and quantising change process-wide state.
_BUILD_LOCK = threading.Lock()


def convert(network: Network, example: torch.Tensor, samples: torch.Tensor | None) -> Any:
    """With uint8 `samples` to calibrate on, the result is int8."""
    copy = twin(network)
    is_transformer = any(isinstance(layer, nn.LayerNorm) for layer in network.modules())
    if is_transformer:
        rewrite_linear_layers(copy, example, as_convolutions=samples is not None)
    with _BUILD_LOCK, warnings.catch_warnings(action="ignore"), torch.no_grad():
        # PyTorch 2.16 has no TorchScript tracer. Where there is one it is kept, as int8 was measured with it.
        if hasattr(torch.jit, "trace"):
            traced = torch.jit.trace(WithFeatures(copy), example, check_trace=False)
        else:
            traced = torch.export.export(WithFeatures(copy), (example,))
        model = ov.convert_model(traced, example_input=example, input=[list(example.shape)])
        return model if samples is None else _quantise(model, samples, is_transformer)


def _quantise(model: Any, samples: torch.Tensor, is_transformer: bool) -> Any:
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    nncf.set_log_level(logging.ERROR)
    smoothing = nncf.AdvancedSmoothQuantParameters(convolution=_SMOOTHING, matmul=_SMOOTHING)
    # These stay in floating point, as does attention, which is no faster in int8.
    exact = [] if is_transformer else _first_convolutions(model)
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
            ignored_scope=nncf.IgnoredScope(exact, types=["ScaledDotProductAttention"], validate=False),
            advanced_parameters=advanced,
        )


def _first_convolutions(model: Any) -> list[str]:
    """Those within the first tenth of the work. Rounding there caused three quarters of ResNet-50's error."""
    layers = [layer for layer in model.get_ordered_ops() if layer.get_type_name() == "Convolution"]
    work = np.cumsum([math.prod(one.output(0).shape) * math.prod(list(one.input(1).get_shape())[1:]) for one in layers])
    return [layer.get_friendly_name() for layer, done in zip(layers, work, strict=True) if done <= work[-1] / 10]

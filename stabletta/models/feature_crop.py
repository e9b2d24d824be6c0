"""`feature-crop`: several views for one forward pass, by pooling windows of the last feature map.

The StableTTA authors name this idea without details; this is our reading of it.
"""

import math

import torch
from torch import nn

from stabletta.core.errors import StablettaError
from stabletta.models.network import Network, twin

WINDOWS = 6
_SIDE = 0.7
# SigLIP's, in transformers and in timm. They take any number of tokens.
_ATTENTION_POOLS = ("SiglipMultiheadAttentionPoolingHead", "AttentionPoolLatent")


class FeatureWindows(nn.Module):
    """Applies the head to the whole map, its centre and its four corners, giving `[B, WINDOWS, C + D]`."""

    def __init__(self, network: Network, example: torch.Tensor) -> None:
        super().__init__()
        self.network = twin(network)
        layers = dict(self.network.named_modules())
        called = _called_layers(network, example)
        attention = next((layer for layer in layers.values() if type(layer).__name__ in _ATTENTION_POOLS), None)
        pools = [name for name in called if not isinstance(layers[name], nn.LayerNorm)]
        last_norm = next((name for name in reversed(called) if isinstance(layers[name], nn.LayerNorm)), None)
        tokens = _last_tokens(layers) or last_norm
        # A hook turns each window into a row of the batch, and the model's own head does the rest.
        if attention:
            attention.register_forward_hook(_pool_windows)
        elif pools:
            layers[pools[-1]].register_forward_pre_hook(_crop_map)
        elif tokens:
            layers[tokens].register_forward_hook(_crop_tokens)
        try:
            with torch.no_grad():
                rows = len(self.network(example))
        except RuntimeError as error:
            raise _unsupported() from error
        if rows != WINDOWS * len(example) or (not attention and any(name.endswith(".attn_pool") for name in layers)):
            raise _unsupported()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network.with_features(pixels).unflatten(0, (-1, WINDOWS))


def _called_layers(network: Network, pixels: torch.Tensor) -> list[str]:
    """Name the average pools and LayerNorms that a forward pass goes through, in order."""
    probe, called = twin(network), []
    for name, layer in probe.named_modules():
        if isinstance(layer, nn.AdaptiveAvgPool2d | nn.AdaptiveAvgPool1d | nn.LayerNorm):
            layer.register_forward_hook(lambda *_, name=name: called.append(name))
    with torch.no_grad():
        probe(pixels)
    return called


def _last_tokens(layers: dict[str, nn.Module]) -> str | None:
    """Name the last layer that gives tokens, in CLIP and the timm transformers that normalise after pooling."""
    for name, layer in layers.items():
        if getattr(layer, "global_pool", None) == "avg" and hasattr(layer, "norm"):
            return f"{name}.norm"
        if hasattr(layer, "post_layernorm") and hasattr(layer, "pre_layrnorm"):
            return f"{name}.encoder.layers.{len(layer.get_submodule('encoder.layers')) - 1}"  # type: ignore[arg-type]
    return None


def _windows(features: torch.Tensor) -> list[torch.Tensor]:
    """Return the centre and the corners of `[B, D, H, W]`."""
    height, width = (max(1, round(int(side) * _SIDE)) for side in features.shape[2:])
    down, right = features.shape[2] - height, features.shape[3] - width
    corners = [(down // 2, right // 2), (0, 0), (0, right), (down, 0), (down, right)]
    return [features[..., top : top + height, left : left + width] for top, left in corners]


def _window_means(features: torch.Tensor) -> torch.Tensor:
    """Average each window of `[B, D, H, W]`, giving `[B * WINDOWS, D]`."""
    return torch.stack([window.mean((2, 3)) for window in (features, *_windows(features))], 1).flatten(0, 1)


def _pool_windows(pool: nn.Module, inputs: tuple[torch.Tensor], whole: torch.Tensor) -> torch.Tensor:
    windows = _windows(_as_grid(inputs[0].transpose(1, 2)))
    return torch.stack([whole, *(pool.forward(one.flatten(2).transpose(1, 2)) for one in windows)], 1).flatten(0, 1)


def _as_grid(tokens: torch.Tensor) -> torch.Tensor:
    """Reshape `[B, D, T]` to `[B, D, side, side]`, without the class and register tokens in front."""
    side = math.isqrt(tokens.shape[2])
    return tokens[..., -side * side :].unflatten(2, (side, side))


def _crop_map(pool: nn.Module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    (features,) = inputs
    if isinstance(pool, nn.AdaptiveAvgPool1d):
        return (_window_means(_as_grid(features))[..., None],)
    if pool.output_size not in (1, (1, 1)):
        raise _unsupported()
    return (_window_means(features)[..., None, None],)


def _crop_tokens(_norm: nn.Module, _inputs: object, tokens: torch.Tensor) -> torch.Tensor:
    if tokens.ndim != 3:
        raise _unsupported()
    cropped = _window_means(_as_grid(tokens.transpose(1, 2)))[:, None].repeat(1, tokens.shape[1], 1)
    # The first view stays the model's own answer, which reads the class token.
    cropped[::WINDOWS] = tokens
    return cropped


def _unsupported() -> StablettaError:
    return StablettaError("feature-crop needs a model that ends in global average pooling or a grid of tokens.")

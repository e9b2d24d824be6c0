"""`feature-crop`: several views for one forward pass, by pooling windows of the last feature map.

The StableTTA authors name this idea without details; this is our reading of it.
"""

import math

import torch
from torch import nn

from stabletta.errors import StablettaError
from stabletta.models.network import Network, last_called, twin

WINDOWS = 6
_SIDE = 0.7


class FeatureCrop(nn.Module):
    """Logits `[B, WINDOWS, C]`: the head applied to the whole map, its centre and its four corners."""

    def __init__(self, network: Network, example: torch.Tensor) -> None:
        super().__init__()
        self.network = twin(network)
        # A hook turns each window into a row of the batch, and the model's own head does the rest.
        if pool := last_called(network, (nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool1d), example):
            self.network.get_submodule(pool).register_forward_pre_hook(_crop_map)
        elif getattr(network.model, "global_pool", None) == "avg" and hasattr(network.model, "norm"):
            # timm's transformers that average their tokens normalise once more after pooling.
            self.network.get_submodule("model.norm").register_forward_hook(_crop_tokens)
        elif norm := last_called(network, (nn.LayerNorm,), example):
            self.network.get_submodule(norm).register_forward_hook(_crop_tokens)
        try:
            with torch.no_grad():
                rows = len(self.network(example))
        except RuntimeError as error:
            raise _unsupported() from error
        if rows != WINDOWS * len(example) or getattr(network.model, "attn_pool", None) is not None:
            raise _unsupported()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(pixels).unflatten(0, (len(pixels), WINDOWS))


def _window_means(features: torch.Tensor) -> torch.Tensor:
    """`[B, D, H, W]` to `[B * WINDOWS, D]`."""
    height, width = (max(1, round(side * _SIDE)) for side in features.shape[2:])
    down, right = features.shape[2] - height, features.shape[3] - width
    corners = [(down // 2, right // 2), (0, 0), (0, right), (down, 0), (down, right)]
    windows = [features, *(features[..., top : top + height, left : left + width] for top, left in corners)]
    return torch.stack([window.mean((2, 3)) for window in windows], 1).flatten(0, 1)


def _as_grid(tokens: torch.Tensor) -> torch.Tensor:
    """`[B, D, T]` to `[B, D, side, side]`, without the class and register tokens in front."""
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

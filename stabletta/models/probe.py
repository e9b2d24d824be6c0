"""The one forward pass that loading makes, and what it shows about a module."""

import hashlib
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from stabletta.core.errors import StablettaError, first_line
from stabletta.models.classifier import gives_nan
from stabletta.models.network import Preprocessing

# A head with a wider input reads pixels or a whole map, not pooled features.
_MOST_FEATURES = 16384
_LINEAR = (nn.Linear, nn.Conv2d)


class Probe(TorchFunctionMode):
    """What one image met on its way through a module."""

    def __init__(self, module: nn.Module, pixels: torch.Tensor) -> None:
        super().__init__()
        self.grey = pixels.shape[1] == 1
        self.layers: list[nn.Module] = []
        self.head: nn.Linear | nn.Conv2d | None = None
        self._last_sigmoid = self._last_result = torch.empty(0)
        leaves = [
            layer for layer in module.modules() if isinstance(layer, _LINEAR) or next(layer.children(), None) is None
        ]
        # Compiled layers take no hooks.
        watched = [layer for layer in leaves if not isinstance(layer, torch.jit.ScriptModule)]
        hooks = [layer.register_forward_hook(self._note) for layer in watched]
        try:
            with torch.no_grad(), self:
                result = module(pixels)
        finally:
            for hook in hooks:
                hook.remove()
        self.output, self.in_a_tuple = scores_of(result), isinstance(result, tuple | list)

    @classmethod
    def of(cls, module: nn.Module, preprocessing: Preprocessing, name: str) -> "Probe":
        size = preprocessing.framing.size
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (preprocessing.mean, preprocessing.std))
        # A chirp has detail of every fineness, and differs between any two places and channels.
        chirp = (torch.linspace(0, 600, 3 * size[0] * size[1]) ** 2).sin().view(1, 3, *size)
        pixels = (0.5 + 0.4 * chirp - mean) / std
        stem = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
        errors = []
        for channels in (3, 1) if stem is None or stem.in_channels == 1 else (3,):
            try:
                probe = cls(module, pixels[:, :channels])
            except StablettaError:
                raise
            except Exception as error:  # A user's module can fail in any way.
                errors.append(error)
                continue
            if probe.output.numel() and not probe.output.max().isfinite():
                raise gives_nan(name)
            return probe
        cause = errors[0 if stem is None else -1]
        raise StablettaError(f"{name} fails on a {size[0]} x {size[1]} input: {first_line(cause)}") from cause

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if getattr(function, "__name__", "") in ("sigmoid", "sigmoid_", "special_expit"):
            self._last_sigmoid = result
        return result

    @property
    def behaviour(self) -> str:
        """A hash of the output, which is rounded since its last digits may differ from run to run."""
        return hashlib.sha256(self.output.detach().bfloat16().float().numpy().tobytes()).hexdigest()

    @property
    def activation(self) -> str | None:
        if torch.equal(self._last_sigmoid.flatten(), self.output.flatten()):
            return "sigmoid"
        return "softmax" if _are_probabilities(self.output) else None

    @property
    def activation_layer(self) -> nn.Module | None:
        """The layer that made the output, if it is an activation that serves nothing else."""
        if not self.layers or not isinstance(self.layers[-1], nn.Softmax | nn.Sigmoid):
            return None
        made_it = torch.equal(self._last_result.flatten(), self.output.flatten())
        return self.layers[-1] if made_it and self.layers.count(self.layers[-1]) == 1 else None

    def _note(self, layer: nn.Module, inputs: tuple[torch.Tensor, ...], result: torch.Tensor) -> None:
        if isinstance(layer, _LINEAR) and inputs:
            is_pooled = len(inputs[0]) == 1 and (inputs[0].ndim == 4 or inputs[0].numel() <= _MOST_FEATURES)
            self.head = layer if is_pooled else None
        self.layers.append(layer)
        self._last_result = result


def scores_of(result: Any) -> torch.Tensor:
    """Pick out the scores. Some models also return an embedding, an auxiliary head's scores or attention maps."""
    if isinstance(result, tuple | list):
        return result[0]
    return result if isinstance(result, torch.Tensor) else result["logits"]


def _are_probabilities(output: torch.Tensor) -> bool:
    return output.numel() > 1 and bool((output >= 0).all()) and abs(float(output.sum()) - 1) < 1e-4

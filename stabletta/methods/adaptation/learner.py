"""The engine of every method that learns from a stream. It changes the normalisation layers of a private twin."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from stabletta.models.classifier import Classifier
from stabletta.models.network import Network, twin
from stabletta.models.normalisation import has_variance, norm_layers, top_norms
from stabletta.models.outputs import Outputs

# The stream's statistics are a plain mean at first. Then they follow the last few batches or, in a blend, images.
_LAST_BATCHES, _LAST_IMAGES = 10, 128
_OPTIMIZER_KEYS = ("step", "exp_avg", "exp_avg_sq", "momentum_buffer")


@dataclass(frozen=True)
class Norms:
    """These values tell an adapted classifier from its source. Each tensor holds the layers' values end to end."""

    affine: torch.Tensor
    """These are the scales and shifts of the layers that learn."""
    shares: torch.Tensor
    """In a blend, each BatchNorm layer moves this share of the way from the source's statistics to the stream's."""
    moments: torch.Tensor
    """These are the stream's means and variances, as `[2, channels]`."""
    seen: int = 0
    """The moments come from this many batches or, in a blend, images."""


class Learner:
    """A learner runs one classifier with any `Norms`, and holds the `norms` that its optimiser is changing."""

    @torch.inference_mode(False)
    def __init__(
        self, classifier: Classifier, optimizer: str, momentum: float, blends: bool = False, freezes_top: bool = False
    ) -> None:
        """A learner that `blends` is run by `on_blend`, and any other by `on_batch`."""
        self.classifier, self._blends = classifier, blends
        self._network = twin(classifier.network)
        self._layers = layers = norm_layers(self._network)
        frozen = top_norms(self._network) if freezes_top else []
        # Layers go by their number, because libraries rename them.
        self.places = [
            (at, name)
            for at, layer in enumerate(layers)
            for name in ("weight", "bias")
            if getattr(layer, name) is not None and layer not in frozen
        ]
        self.tracked = [at for at, layer in enumerate(layers) if _follows_stream(layer, blends)]
        self._channels = [len(layers[at].running_mean) for at in self.tracked]
        self._parts = [getattr(layers[at], name) for at, name in self.places]
        zeros = partial(torch.zeros, device=classifier.device)
        affine = torch.cat([zeros(0), *(part.flatten() for part in self._parts)])
        self.source = Norms(affine, zeros(len(self.tracked) if blends else 0), self._read_moments())
        for at, name in self.places:
            # A plain tensor will take the parameter's place, and carry the gradient to the flat one.
            delattr(layers[at], name)
        for at in self.tracked:
            # BatchNorm counts its batches in place, and the twin shares that buffer with the source.
            layers[at].num_batches_tracked = torch.tensor(0, device=classifier.device)
        affine, shares = self.source.affine.clone().requires_grad_(), self.source.shares.clone().requires_grad_()
        self.norms = replace(self.source, affine=affine, shares=shares)
        self._parameters = {"affine": affine, "shares": shares}
        self._optimizer = (
            torch.optim.Adam([affine, shares], betas=(momentum, 0.999))
            if optimizer == "adam"
            else torch.optim.SGD([affine, shares], momentum=momentum)
        )

    def on_batch(self, pixels: torch.Tensor, of_stream: bool = True) -> Outputs:
        """Run on these pixels' own statistics. They enter the stream's, unless the pixels are only a view of it."""

        def use_batch(_number: int, layer: Any, activations: torch.Tensor) -> None:
            layer.training = has_variance(activations)
            layer.momentum = 1 / min(self.norms.seen + 1, _LAST_BATCHES)

        self._fill(self._layers, self.norms)
        outputs = self._run(pixels, use_batch)
        if of_stream:
            self.norms = replace(self.norms, moments=self._read_moments(), seen=self.norms.seen + 1)
        return outputs

    def on_blend(self, norms: Norms, pixels: torch.Tensor) -> tuple[Outputs, Norms]:
        """Run on blended statistics, and return `norms` with these pixels in the stream's moments as well."""
        seen = norms.seen + len(pixels)
        weight = min(1.0, len(pixels) / min(seen, _LAST_IMAGES))
        moments = list(norms.moments.split(self._channels, 1))

        def blend(number: int, layer: Any, activations: torch.Tensor) -> None:
            moments[number] = _pooled(moments[number], _moments(activations.detach()), weight)
            _fold(layer, moments[number], norms.shares[number])

        self._fill_affine(self._layers, norms)
        outputs = self._run(pixels, blend)
        return outputs, replace(norms, moments=torch.cat(moments, 1) if moments else norms.moments, seen=seen)

    @torch.no_grad()
    def outputs(self, norms: Norms, pixels: torch.Tensor) -> Outputs:
        """Run on the statistics that `norms` holds, so that one image is enough and nothing changes."""
        self._fill(self._layers, norms)
        return self._run(pixels, lambda *_: None)

    @torch.no_grad()
    def frozen(self, norms: Norms) -> Network:
        """Return an ordinary twin that answers as `outputs` does."""
        network = twin(self.classifier.network)
        self._fill(norm_layers(network), norms)
        return network

    def copy_of_norms(self) -> Norms:
        """Return the present norms as a value that later steps leave alone."""
        return replace(self.norms, affine=self.norms.affine.detach().clone(), shares=self.norms.shares.detach().clone())

    def follow(self, other: Norms) -> None:
        """Take the stream's moments from other norms."""
        self.norms = replace(self.norms, moments=other.moments, seen=other.seen)

    def descend(self, parameter: torch.Tensor, gradient: torch.Tensor, rate: float) -> None:
        """Take one step of the optimiser on `norms.affine` or on `norms.shares`."""
        self._optimizer.param_groups[0]["lr"] = rate
        parameter.grad = gradient
        self._optimizer.step()
        parameter.grad = None

    @torch.no_grad()
    def pull(self, share: float) -> None:
        """Move what has been learned this share of the way back to the source."""
        self.norms.affine.lerp_(self.source.affine, share)
        self.norms.shares.lerp_(self.source.shares, share)

    def forget(self) -> None:
        """Drop the optimiser's momentum."""
        self._optimizer.state.clear()

    def snapshot(self) -> dict[str, Any]:
        """Return a copy of the norms and of the optimiser's memory."""
        norms, memories = self.copy_of_norms(), {}
        for name, parameter in self._parameters.items():
            memory = self._optimizer.state.get(parameter, {})
            memories[name] = {key: memory[key].clone() for key in _OPTIMIZER_KEYS if key in memory}
        return {
            "affine": norms.affine,
            "shares": norms.shares,
            "moments": norms.moments,
            "seen": norms.seen,
            "optimizer": memories,
        }

    @torch.inference_mode(False)
    @torch.no_grad()
    def restore(self, stored: dict[str, Any]) -> None:
        """Go on from a `snapshot`, which may lie on another device."""
        device = self.classifier.device
        self.norms = replace(self.norms, moments=stored["moments"].to(device), seen=int(stored["seen"]))
        self.forget()
        for name, parameter in self._parameters.items():
            parameter.copy_(stored[name])
            for key, value in stored.get("optimizer", {}).get(name, {}).items():
                self._optimizer.state[parameter][key] = value.to("cpu" if key == "step" else device, copy=True)

    def _read_moments(self) -> torch.Tensor:
        parts = [torch.stack([self._layers[at].running_mean, self._layers[at].running_var]) for at in self.tracked]
        return torch.cat([torch.zeros(2, 0, device=self.classifier.device), *parts], 1)

    def _fill(self, layers: list[Any], norms: Norms) -> None:
        self._fill_affine(layers, norms)
        for number, moments in enumerate(norms.moments.split(self._channels, 1)):
            layer = layers[self.tracked[number]]
            if self._blends:
                _fold(layer, moments, norms.shares[number])
            else:
                layer.running_mean, layer.running_var = moments[0].clone(), moments[1].clone()

    def _fill_affine(self, layers: list[Any], norms: Norms) -> None:
        parts = norms.affine.split([source.numel() for source in self._parts])
        for (at, name), part, source in zip(self.places, parts, self._parts, strict=True):
            _assign(layers[at], name, part.view_as(source).clone())

    def _run(self, pixels: torch.Tensor, before: Callable[[int, Any, torch.Tensor], None]) -> Outputs:
        """Run the twin, and call `before` with the number, the layer and the input of each tracked BatchNorm."""
        layers = [self._layers[at] for at in self.tracked]
        hooks = [
            layer.register_forward_pre_hook(lambda layer, inputs, number=number: before(number, layer, inputs[0]))
            for number, layer in enumerate(layers)
        ]
        try:
            joined = self._network.with_features(pixels.to(memory_format=self.classifier.layout))
        finally:
            for layer, hook in zip(layers, hooks, strict=True):
                hook.remove()
                layer.training = False
        return Outputs.of(joined, len(self.classifier.labels))


def _follows_stream(layer: Any, blends: bool) -> bool:
    """Return whether this is a BatchNorm with statistics to replace. A blend also needs its scale and shift."""
    if getattr(layer, "running_mean", None) is None:
        return False
    return layer.weight is not None and layer.bias is not None if blends else layer.track_running_stats


def _assign(layer: nn.Module, name: str, value: torch.Tensor) -> None:
    is_parameter = isinstance(getattr(layer, name, None), nn.Parameter)
    setattr(layer, name, nn.Parameter(value, requires_grad=False) if is_parameter else value)


def _moments(activations: torch.Tensor) -> torch.Tensor:
    moments = torch.zeros(2, activations.shape[1], device=activations.device)
    if has_variance(activations):
        # This is several times as fast as var_mean.
        functional.batch_norm(activations, moments[0], moments[1], training=True, momentum=1.0)
        moments[1] *= 1 - activations.shape[1] / activations.numel()
    else:
        moments[0] = activations.flatten()
    return moments


def _pooled(old: torch.Tensor, new: torch.Tensor, weight: float) -> torch.Tensor:
    """Return the moments of a mixture, so that single images add up to what a batch of them would give."""
    pooled = old.lerp(new, weight)
    pooled[1] += weight * (1 - weight) * (new[0] - old[0]).square()
    return pooled


def _fold(layer: Any, moments: torch.Tensor, share: torch.Tensor) -> None:
    """Blend through the scale and shift, since a layer passes no gradient to its stored statistics."""
    deviation = (layer.running_var + layer.eps).sqrt()
    scale = layer.weight / deviation.lerp((moments[1] + layer.eps).sqrt(), share)
    _assign(layer, "bias", layer.bias - scale * share * (moments[0] - layer.running_mean))
    _assign(layer, "weight", scale * deviation)

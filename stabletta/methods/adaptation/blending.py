"""A model between its source and a stream: BatchNorm statistics blended in shares, and offsets on scales and shifts."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from stabletta.models.classifier import Classifier
from stabletta.models.network import Network, twin
from stabletta.models.normalisation import NORMS, has_variance
from stabletta.models.outputs import Outputs

# The stream's statistics are a plain mean at first, then follow about this many images.
_WINDOW = 128


@dataclass(frozen=True)
class Blend:
    """All that tells an adapted model from its source. Each tensor holds the layers' values end to end."""

    shares: torch.Tensor
    """For each BatchNorm layer, how far its mean and deviation move from the source's to the stream's."""
    offsets: torch.Tensor
    """Added to the scale and shift of every normalisation layer."""
    moments: torch.Tensor
    """`[2, channels]`: the stream's means and variances."""
    images: int = 0

    def having_seen(self, other: "Blend") -> "Blend":
        return replace(self, moments=other.moments, images=other.images)


class Blender:
    """Runs any `Blend` of one classifier."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier, self._network = classifier, twin(classifier.network)
        self._layers, self._source = _norms(self._network), _norms(classifier.network)
        self._affine = [(at, name) for at, layer in enumerate(self._source) for name in _affine_names(layer)]
        self._blended = [at for at, layer in enumerate(self._source) if _has_statistics(layer)]
        self._sizes = [getattr(self._source[at], name).numel() for at, name in self._affine]
        self._channels = [len(_stored(self._source[at])[0]) for at in self._blended]
        for at, name in self._affine:
            # Plain tensors in their place, which can carry a gradient to the blend.
            delattr(self._layers[at], name)

    @property
    def blends_statistics(self) -> bool:
        return bool(self._blended)

    def blank(self, first: float = 0.0, others: float = 0.0) -> Blend:
        """Nothing learned and no image seen, with one share for the first BatchNorm layer and one for the others."""
        zeros = partial(torch.zeros, device=self._classifier.device)
        shares = zeros(len(self._blended)) + others
        shares[:1] = first
        return Blend(shares, zeros(sum(self._sizes)), zeros(2, sum(self._channels)))

    def run(self, blend: Blend, pixels: torch.Tensor, observe: bool = True) -> tuple[Outputs, Blend]:
        """The outputs, and the blend after these images have entered the stream's statistics."""
        images = blend.images + len(pixels) * observe
        weight, moments = min(1.0, len(pixels) / min(images, _WINDOW)), list(blend.moments.split(self._channels, 1))
        self._offset(self._layers, blend)

        def normalise(number: int, layer: _BatchNorm, inputs: tuple[torch.Tensor]) -> None:
            if observe:
                moments[number] = _pooled(moments[number], _moments(inputs[0].detach()), weight)
            _fold(layer, moments[number], blend.shares[number])

        layers = [self._layers[at] for at in self._blended]
        hooks = [layer.register_forward_pre_hook(partial(normalise, number)) for number, layer in enumerate(layers)]
        try:
            joined = self._network.with_features(pixels.to(memory_format=self._classifier.layout))
        finally:
            for hook in hooks:
                hook.remove()
        after = replace(blend, moments=torch.cat(moments, 1) if layers else blend.moments, images=images)
        return Outputs.of(joined, len(self._classifier.labels)), after

    @torch.no_grad()
    def network(self, blend: Blend) -> Network:
        """An ordinary twin that answers as `blend` does, and no longer changes."""
        layers = _norms(network := twin(self._classifier.network))
        self._offset(layers, blend)
        for number, at in enumerate(self._blended):
            _fold(layers[at], blend.moments.split(self._channels, 1)[number], blend.shares[number])
        return network

    def _offset(self, layers: list[nn.Module], blend: Blend) -> None:
        for (at, name), offset in zip(self._affine, blend.offsets.split(self._sizes), strict=True):
            source = getattr(self._source[at], name)
            _assign(layers[at], name, source + offset.view_as(source))


def _norms(network: Network) -> list[nn.Module]:
    return [layer for layer in network.modules() if isinstance(layer, NORMS)]


def _affine_names(layer: nn.Module) -> list[str]:
    return [name for name in ("weight", "bias") if getattr(layer, name) is not None]


def _has_statistics(layer: nn.Module) -> bool:
    return isinstance(layer, _BatchNorm) and layer.running_mean is not None and len(_affine_names(layer)) == 2


def _stored(layer: nn.Module) -> tuple[torch.Tensor, torch.Tensor]:
    return layer.get_buffer("running_mean"), layer.get_buffer("running_var")


def _assign(layer: nn.Module, name: str, value: torch.Tensor) -> None:
    is_parameter = isinstance(getattr(layer, name, None), nn.Parameter)
    setattr(layer, name, nn.Parameter(value, requires_grad=False) if is_parameter else value)


def _moments(activations: torch.Tensor) -> torch.Tensor:
    moments = torch.zeros(2, activations.shape[1], device=activations.device)
    if has_variance(activations):
        # Several times as fast as var_mean.
        functional.batch_norm(activations, moments[0], moments[1], training=True, momentum=1.0)
        moments[1] *= 1 - activations.shape[1] / activations.numel()
    else:
        moments[0] = activations.flatten()
    return moments


def _pooled(old: torch.Tensor, new: torch.Tensor, weight: float) -> torch.Tensor:
    """The moments of a mixture, so that single images add up to what a batch of them would give."""
    pooled = old.lerp(new, weight)
    pooled[1] += weight * (1 - weight) * (new[0] - old[0]).square()
    return pooled


def _fold(layer: nn.Module, moments: torch.Tensor, share: torch.Tensor) -> None:
    """Blend through the scale and shift, since a layer passes no gradient to its stored statistics."""
    (mean, variance), norm = _stored(layer), cast(_BatchNorm, layer)
    deviation = (variance + norm.eps).sqrt()
    scale = norm.weight / deviation.lerp((moments[1] + norm.eps).sqrt(), share)
    _assign(layer, "bias", norm.bias - scale * share * (moments[0] - mean))
    _assign(layer, "weight", scale * deviation)

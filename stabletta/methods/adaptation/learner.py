"""The part of adaptation that holds parameters: twins of the adapting models, and their optimiser."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from stabletta.core.errors import StablettaError
from stabletta.methods.adaptation.statistics import ROLES
from stabletta.models.classifier import Classifier
from stabletta.models.network import Network, twin
from stabletta.models.normalisation import NORMS, batch_norms, has_variance, top_norms
from stabletta.models.outputs import Outputs

# The stream's statistics are a plain mean at first, then follow the last ten batches or so.
_LEAST_MOMENTUM = 0.1


class Learner:
    def __init__(
        self,
        classifiers: Sequence[Classifier],
        rates: Mapping[int, float],
        optimizer: str,
        memory: torch.Tensor,
        freezes_top: bool,
    ) -> None:
        """`rates` has one entry for each adapting member, by its position in the duo."""
        self.networks: dict[int, Network] = {}
        self._classifiers = classifiers
        self._values: dict[str, torch.Tensor] = {}
        groups: list[dict[str, Any]] = []
        for position, rate in rates.items():
            network = self.networks[position] = twin(classifiers[position].network)
            self._values |= _own_norms(network, ROLES[position])
            for layer in top_norms(network) if freezes_top else ():
                layer.requires_grad_(False)
            if not (parameters := self.parameters(position)):
                name = classifiers[position].name
                raise StablettaError(f"{name} has no BatchNorm, LayerNorm or GroupNorm scales to adapt.")
            groups.append({"params": parameters, "lr": rate})
        self._source = {value: value.detach().clone() for value in self.parameters()}
        self._rates = [group["lr"] for group in groups]
        self._optimizer = torch.optim.Adam(groups) if optimizer == "adam" else torch.optim.SGD(groups, momentum=0.9)
        self._values["batches"] = torch.tensor(0)
        self.memory = self._values["recent"] = torch.stack([memory, memory]).to(classifiers[0].device)
        """A row for each signal."""

    @property
    def batches(self) -> int:
        return int(self._values["batches"])

    def parameters(self, position: int | None = None) -> list[torch.Tensor]:
        """Those that learn, of one member or of all."""
        roles = ROLES if position is None else ROLES[position]
        return [value for name, value in self._values.items() if value.requires_grad and name.startswith(roles)]

    def forward(self, position: int, pixels: torch.Tensor, of_stream: bool = True) -> Outputs:
        """On these pixels' own statistics, which also enter the stream's unless they are only a view of it."""

        def use_batch(layer: _BatchNorm, inputs: tuple[torch.Tensor]) -> None:
            layer.training = has_variance(inputs[0])
            layer.track_running_stats = of_stream
            layer.momentum = max(1 / (self.batches + 1), _LEAST_MOMENTUM)

        layers = [layer for layer in batch_norms(self.networks[position]) if layer.track_running_stats]
        hooks = [layer.register_forward_pre_hook(use_batch) for layer in layers]
        try:
            source = self._classifiers[position]
            joined = self.networks[position].with_features(pixels.to(memory_format=source.layout))
            return Outputs.of(joined, len(source.labels))
        finally:
            for layer, hook in zip(layers, hooks, strict=True):
                hook.remove()
                layer.training, layer.track_running_stats = False, True

    @torch.no_grad()
    def network_at(self, position: int, snapshot: Mapping[str, torch.Tensor]) -> Network:
        """A twin of one member as it was at a `snapshot`."""
        network = twin(self._classifiers[position].network)
        for name, value in _own_norms(network, ROLES[position]).items():
            value.copy_(snapshot[name])
        return network

    def count_batch(self) -> None:
        self._values["batches"] += 1

    def descend(self, parameters: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor], brake: float) -> None:
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * brake
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        self._optimizer.step()
        self._optimizer.zero_grad()

    @torch.no_grad()
    def pull(self, parameters: Sequence[torch.Tensor], share: float) -> None:
        for parameter in parameters:
            parameter.lerp_(self._source[parameter], share)

    def forget(self, parameters: Sequence[torch.Tensor]) -> None:
        """The optimiser's momentum."""
        for parameter in parameters:
            self._optimizer.state.pop(parameter, None)

    def snapshot(self) -> dict[str, torch.Tensor]:
        tensors = dict(self._values)
        for name, value in self._values.items():
            tensors |= {f"{name}/{key}": moment for key, moment in self._optimizer.state.get(value, {}).items()}
        return {name: tensor.detach().clone() for name, tensor in tensors.items()}

    @torch.no_grad()
    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None:
        if any(name not in snapshot or snapshot[name].shape != value.shape for name, value in self._values.items()):
            raise StablettaError("This adaptation state does not fit the model's normalisation layers.")
        self._optimizer.state.clear()
        for key, tensor in snapshot.items():
            name, _, moment = key.partition("/")
            value = self._values[name]
            if moment:
                self._optimizer.state[value][moment] = tensor.to("cpu" if moment == "step" else value.device, copy=True)
            else:
                value.copy_(tensor)


def _own_norms(network: Network, prefix: str) -> dict[str, torch.Tensor]:
    """Give a twin its own copies of what adaptation changes. Layers go by number, as libraries rename them."""
    owned = {}
    for number, layer in enumerate(layer for layer in network.modules() if isinstance(layer, NORMS)):
        copies: dict[str, torch.Tensor] = {name: buffer.clone() for name, buffer in layer.named_buffers(recurse=False)}
        copies |= {
            name: nn.Parameter(weight.detach().clone()) for name, weight in layer.named_parameters(recurse=False)
        }
        for name, value in copies.items():
            setattr(layer, name, value)
            owned[f"{prefix}.{number}.{name}"] = value
    return owned

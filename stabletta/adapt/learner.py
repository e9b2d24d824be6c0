"""The part of TENT that holds parameters: twins of the adapting models, and their optimiser."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from stabletta.adapt.settings import TentSettings
from stabletta.errors import StablettaError
from stabletta.models.classifier import Classifier
from stabletta.models.network import Network, batch_norms, twin

_NORMS = (_BatchNorm, nn.LayerNorm, nn.GroupNorm)
# The stream's statistics are a plain mean at first, then follow the last ten batches or so.
_LEAST_MOMENTUM = 0.1


class Learner:
    def __init__(self, classifiers: Sequence[Classifier], settings: TentSettings) -> None:
        self.networks: dict[int, Network] = {}
        """The adapting members, by position in the duo."""
        self._layouts = [classifier.layout for classifier in classifiers]
        self._values: dict[str, torch.Tensor] = {}
        groups: list[dict[str, Any]] = []
        for position, adapts in enumerate(settings.adapts(len(classifiers))):
            if adapts:
                classifier = classifiers[position]
                self.networks[position] = twin(classifier.network)
                owned = _own_norms(self.networks[position], ("large", "small")[position])
                if not (parameters := [value for value in owned.values() if value.requires_grad]):
                    raise StablettaError(f"{classifier.name} has no BatchNorm, LayerNorm or GroupNorm scales to adapt.")
                groups.append({"params": parameters, "lr": settings.member_rate(position, classifier.has_batch_norm)})
                self._values |= owned
        self._rates = [group["lr"] for group in groups]
        self._optimizer = (
            torch.optim.Adam(groups) if settings.optimizer == "adam" else torch.optim.SGD(groups, momentum=0.9)
        )
        self._values["batches"] = torch.tensor(0)
        # ETA's running means, one for each entropy signal.
        self.recent = self._values["recent"] = torch.zeros(2, len(classifiers[0].labels), device=classifiers[0].device)

    @property
    def batches(self) -> int:
        return int(self._values["batches"])

    def forward(self, position: int, pixels: torch.Tensor) -> torch.Tensor:
        """Logits on the batch's own statistics, which also enter the stream's."""
        layers = batch_norms(self.networks[position])
        hooks = [layer.register_forward_pre_hook(self._use_batch) for layer in layers]
        try:
            return self.networks[position](pixels.to(memory_format=self._layouts[position]))
        finally:
            for layer, hook in zip(layers, hooks, strict=True):
                hook.remove()
                layer.training = False

    def update(self, loss: torch.Tensor | None, brake: float) -> None:
        self._values["batches"] += 1
        if loss is None:
            return
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * brake
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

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

    def _use_batch(self, layer: _BatchNorm, inputs: tuple[torch.Tensor]) -> None:
        layer.training = inputs[0].numel() > inputs[0].shape[1]
        layer.momentum = max(1 / (self.batches + 1), _LEAST_MOMENTUM)


def _own_norms(network: Network, prefix: str) -> dict[str, torch.Tensor]:
    """Give a twin its own copies of what adaptation changes. Layers go by number, as libraries rename them."""
    owned = {}
    for number, layer in enumerate(layer for layer in network.modules() if isinstance(layer, _NORMS)):
        copies: dict[str, torch.Tensor] = {name: buffer.clone() for name, buffer in layer.named_buffers(recurse=False)}
        copies |= {
            name: nn.Parameter(weight.detach().clone()) for name, weight in layer.named_parameters(recurse=False)
        }
        for name, value in copies.items():
            setattr(layer, name, value)
            owned[f"{prefix}.{number}.{name}"] = value
    return owned

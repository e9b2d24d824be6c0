"""A twin of a network whose upper layers learn, a step at a time."""

import math
from collections.abc import Mapping
from importlib.util import find_spec

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from stabletta.core.devices import upload
from stabletta.models.classifier import Classifier
from stabletta.models.network import Network, twin
from stabletta.models.normalisation import batch_norms

# The layers that do the last half of a pass's work learn: in a ResNet-18, its last two stages.
_FROZEN_WORK = 0.5
# A step's size, as a share of each matrix's root mean square. That differs tenfold between published weights of one
# architecture. Networks without BatchNorm, mostly transformers, are usually fine-tuned at a lower rate.
_RATE, _RATE_WITHOUT_BATCH_NORM = 0.009, 0.002
_WARM_UP, _SMOOTHING = 0.15, 0.1
_LATE, _MOST_LATE = 0.8, 2048


class Learner:
    """BatchNorm takes on the statistics of the pictures, also in the layers that do not learn. Dropout stays off."""

    def __init__(self, classifier: Classifier, head: torch.Tensor) -> None:
        """`head` is a last layer to start from, with rows for just the classes that are taught."""
        self._classes, self._layout, self.device = len(classifier.labels), classifier.layout, classifier.device
        self.network = twin(classifier.network)
        upper, self._statistics = _upper_weights(self.network, classifier), []
        for layer in batch_norms(self.network):
            for buffer in layer.train().buffers():
                buffer.data = buffer.data.clone()  # A twin shares their memory.
                self._statistics.append(buffer)
        self.late_features, self.late_targets = torch.empty(0, head.shape[1] - 1), torch.empty(0, dtype=torch.int64)
        """Those of the last views, when the layers hardly changed any more. They help to fit the last layer."""
        self._head = [nn.Parameter(one.to(self.device).clone()) for one in (head[:, :-1], head[:, -1])]
        self._weights = [*upper, *self._head]
        for weight in self._weights:
            weight.data = weight.data.clone(memory_format=self._layout if weight.ndim == 4 else torch.contiguous_format)
            weight.requires_grad_()
        sizes = [float(weight.detach().square().mean().sqrt()) for weight in self._weights]
        usual = float(np.median([size for size, weight in zip(sizes, self._weights, strict=True) if weight.ndim > 1]))
        rate = _RATE if classifier.has_batch_norm else _RATE_WITHOUT_BATCH_NORM
        self._rates = [rate * (size if one.ndim > 1 else usual) for size, one in zip(sizes, self._weights, strict=True)]
        self._optimizer = torch.optim.AdamW([{"params": [one]} for one in self._weights], fused=True)
        self._in_bf16 = _has_fast_bf16(self.device)

    def step(self, pixels: torch.Tensor, targets: torch.Tensor, done: float) -> None:
        """Learn from a batch, at the rate for this share of the whole training: a warm-up, and then a cosine."""
        cooling = (1 + math.cos(math.pi * max(0, done - _WARM_UP) / (1 - _WARM_UP))) / 2
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(0.04 + done / _WARM_UP, cooling)
        with torch.enable_grad():
            with torch.autocast(self.device.type, torch.bfloat16, self._in_bf16):
                joined = self.network.with_features(pixels.contiguous(memory_format=self._layout))
            features = joined[:, self._classes :].float()
            logits = functional.linear(features, *self._head)
            self._optimizer.zero_grad()
            functional.cross_entropy(logits, upload(targets, self.device), label_smoothing=_SMOOTHING).backward()
        self._optimizer.step()
        if done >= _LATE:
            self.late_features = torch.cat([self.late_features, features.detach().cpu()])[-_MOST_LATE:]
            self.late_targets = torch.cat([self.late_targets, targets])[-_MOST_LATE:]

    def snapshot(self) -> dict[str, torch.Tensor]:
        """Return all that it has learned, so that `restore` goes on exactly."""
        moments = self._optimizer.state_dict()["state"]
        tensors = {f"{at}.{name}": value for at, own in moments.items() for name, value in own.items()}
        tensors |= {f"{at}.value": value for at, value in enumerate([*self._weights, *self._statistics])}
        return tensors | {"features": self.late_features, "targets": self.late_targets}

    @torch.no_grad()
    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None:
        self.late_features, self.late_targets = snapshot["features"], snapshot["targets"]
        for at, value in enumerate([*self._weights, *self._statistics]):
            value.copy_(snapshot[f"{at}.value"])
        # The fused optimiser reads a moment's memory in its weight's layout.
        moments = {
            at: {name: torch.empty_like(weight).copy_(snapshot[f"{at}.{name}"]) for name in ("exp_avg", "exp_avg_sq")}
            | {"step": snapshot[f"{at}.step"]}
            for at, weight in enumerate(self._weights)
            if f"{at}.step" in snapshot
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})


def _upper_weights(network: Network, classifier: Classifier) -> list[nn.Parameter]:
    """Return the weights of the layers that run after the frozen part of a pass, without the last layer's."""
    work: dict[nn.Module, int] = {}

    def note(layer: nn.Module, _inputs: object, output: torch.Tensor) -> None:
        is_product = isinstance(layer, nn.Linear | nn.Conv2d)
        work[layer] = work.get(layer, 0) + (output.numel() * next(layer.parameters())[0].numel() if is_product else 0)

    # A module with children may own weights that are used long before it ends, such as a ViT's positions.
    leaves = [layer for layer in network.modules() if not list(layer.children()) and list(layer.parameters())]
    hooks = [layer.register_forward_hook(note) for layer in leaves]
    with torch.no_grad():
        network(torch.zeros(1, 3, *classifier.framing.size, device=classifier.device))
    for hook in hooks:
        hook.remove()
    work.pop(network.model.get_submodule(network.head_name or ""))
    before = np.cumsum([0, *work.values()])
    upper = (layer for layer, done in zip(work, before, strict=False) if done >= _FROZEN_WORK * before[-1])
    return list(dict.fromkeys(weight for layer in upper for weight in layer.parameters()))


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not find_spec("openvino"):
        return False
    from stabletta.models.engines.openvino import has_native

    return has_native("bf16")

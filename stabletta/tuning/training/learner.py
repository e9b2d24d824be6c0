"""A twin of a network whose upper layers learn, a step at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from stabletta.core.devices import upload
from stabletta.models.classifier import Classifier
from stabletta.models.engines.selection import build_engine
from stabletta.models.network import fingerprint, twin
from stabletta.models.normalisation import batch_norms
from stabletta.tuning.training.halves import Halves

# A step's size, as a share of each matrix's root mean square. That differs tenfold between published weights of one
# architecture. Networks without BatchNorm, mostly transformers, are usually fine-tuned at a lower rate.
_RATE, _RATE_WITHOUT_BATCH_NORM = 0.009, 0.002
_WARM_UP, _SMOOTHING = 0.15, 0.1
_LATE, _MOST_LATE = 0.8, 2048

_Activations = Callable[[torch.Tensor], torch.Tensor]


class Learner:
    """BatchNorm takes on the statistics of the pictures: at once in the frozen half. Dropout stays off."""

    def __init__(self, classifier: Classifier, head: torch.Tensor, views: Sequence[torch.Tensor]) -> None:
        """`head` is a last layer to start from, with rows for just the classes that are taught.

        `views` are some batches like those to come, of which the frozen half takes its statistics.
        """
        self._classes, self._layout, self.device = len(classifier.labels), classifier.layout, classifier.device
        self.network, self._in_bf16 = twin(classifier.network), _has_fast_bf16(self.device)
        self._halves, self._statistics = Halves.of(self.network, views[0][:2]), []
        for layer in batch_norms(self.network):
            for buffer in layer.train().buffers():
                buffer.data = buffer.data.clone()  # A twin shares their memory.
                self._statistics.append(buffer)
        self.activations = self._frozen_half(classifier, views)
        """Turns views into what `step` takes."""
        layers = map(self.network.model.get_submodule, self._halves.learning)
        upper = dict.fromkeys(weight for layer in layers for weight in layer.parameters())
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

    def step(self, activations: torch.Tensor, targets: torch.Tensor, done: float) -> None:
        """Learn from a batch, at the rate for this share of the whole training: a warm-up, and then a cosine."""
        cooling = (1 + math.cos(math.pi * max(0, done - _WARM_UP) / (1 - _WARM_UP))) / 2
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(0.04 + done / _WARM_UP, cooling)
        with torch.enable_grad():
            with torch.autocast(self.device.type, torch.bfloat16, self._in_bf16):
                joined = self._halves.upper(self.network, activations, self._layout)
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

    @torch.no_grad()
    def _frozen_half(self, classifier: Classifier, views: Sequence[torch.Tensor]) -> _Activations:
        """Give the lower half the statistics of the views, and return it on the classifier's kind of engine."""
        if self._halves.cut is None:
            return lambda pixels: pixels
        lower = self._halves.lower(self.network)
        for count, pixels in enumerate(views if classifier.has_batch_norm else (), 1):
            for layer in batch_norms(lower):
                layer.momentum = 1 / count
            lower(pixels.contiguous(memory_format=self._layout))
        # Quantising would take longer than it saves.
        is_tuned = classifier.choice.backend != "eager"
        choice = replace(classifier.choice, precision="bf16" if self._in_bf16 and is_tuned else "auto")
        identity = f"{classifier.identity()} up to {self._halves.cut} with {fingerprint(lower.model)}"
        height, width = views[0].shape[2:]
        return build_engine(lower.eval(), identity, classifier.framing, (height, width), choice)


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not find_spec("openvino"):
        return False
    from stabletta.models.engines.openvino import has_native

    return has_native("bf16")

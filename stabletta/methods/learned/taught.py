import base64
import hashlib
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import safetensors.torch
import torch

from stabletta.core.errors import StablettaError
from stabletta.core.tensor_files import packed
from stabletta.methods.learned.fixed import Fixed
from stabletta.methods.table import register
from stabletta.models.classifier import Classifier
from stabletta.models.last_layer import with_last_layer
from stabletta.models.network import Network

_LAST_LAYER = "last layer"


@register
@dataclass(frozen=True)
class Taught(Fixed):
    """A matrix is stored as its change in eight bits, with a step for each row. Other tensors are stored whole."""

    name = "taught"
    summary = "Replaces the weights of the model's upper layers by those that were trained on your pictures"
    needs = ("layers", "one model")

    values: str = ""

    @classmethod
    def of(cls, source: Network, trained: Network, last_layer: torch.Tensor) -> "Taught":
        """Take the layers of a twin of `source` that differ from it, and a matrix as `last_layer` gives one."""
        tensors, own = {_LAST_LAYER: last_layer}, trained.model.state_dict()
        for key, (name, before) in _by_content(source).items():
            change = (own[name] - before).cpu()
            if change.any() and change.ndim > 1:
                step = change.flatten(1).abs().amax(1).clamp(min=1e-12) / 127
                tensors |= {key: (change.flatten(1) / step[:, None]).round().to(torch.int8), f"{key} step": step}
            elif change.any():
                tensors[key] = own[name]
        return cls(f"safetensors {base64.b64encode(packed(tensors)).decode()}")

    def applied(self, source: Classifier) -> Classifier:
        return _with_values(source, self.values)


def _by_content(network: Network) -> dict[str, tuple[str, torch.Tensor]]:
    """Return each tensor below the last layer and its name, under a hash: names change between library versions."""
    found, copies = {}, Counter[str]()
    for name, tensor in network.model.state_dict().items():
        if tensor.is_floating_point() and name.rpartition(".")[0] != network.head_name:
            digest = hashlib.sha256(tensor.cpu().numpy().tobytes()).hexdigest()[:16]
            copies[digest] += 1
            found[f"{digest}-{copies[digest]}"] = name, tensor
    return found


@lru_cache(maxsize=3)
def _with_values(source: Classifier, values: str) -> Classifier:
    tensors = safetensors.torch.load(base64.b64decode(values.partition(" ")[2]))
    network, before = with_last_layer(source.network, tensors.pop(_LAST_LAYER)), _by_content(source.network)
    own = network.model.state_dict(keep_vars=True)
    for key in (key for key in tensors if not key.endswith(" step")):
        if key not in before:
            raise StablettaError(f"The recipe does not fit the layers of {source.name}.")
        (name, tensor), stored = before[key], tensors[key].to(source.device)
        if stored.dtype == torch.int8:
            stored = tensor + (stored * tensors[f"{key} step"].to(source.device)[:, None]).view(tensor.shape)
        own[name].data = stored
    return source.running(network, compiled=True)

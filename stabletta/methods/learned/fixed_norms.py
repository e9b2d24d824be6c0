from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import nn

from stabletta.core.errors import StablettaError
from stabletta.core.packing import pack, unpack
from stabletta.methods.learned.fixed import Fixed
from stabletta.methods.table import register
from stabletta.models.classifier import Classifier
from stabletta.models.network import Network, twin
from stabletta.models.normalisation import norm_layers


@register
@dataclass(frozen=True)
class FixedNorms(Fixed):
    name = "fixed-norms"
    summary = "Replaces the normalisation layers' values"
    needs = ("layers", "normalisation", "one model")

    origin: str = ""
    values: str = ""

    @classmethod
    def of(cls, origin: str, adapted: Classifier) -> "FixedNorms":
        tensors = [getattr(layer, name) for layer, name in _places(adapted.network)]
        return cls(origin, pack(torch.cat([tensor.flatten() for tensor in tensors])))

    def applied(self, source: Classifier) -> Classifier:
        return _with_values(source, self.values)

    @property
    def in_words(self) -> str:
        return f"{self.summary} by those that {self.origin} learned from your images"


def _places(network: Network) -> list[tuple[nn.Module, str]]:
    layers = norm_layers(network)
    names = ("weight", "bias", "running_mean", "running_var")
    return [(layer, name) for layer in layers for name in names if getattr(layer, name, None) is not None]


@lru_cache(maxsize=2)
def _with_values(source: Classifier, packed: str) -> Classifier:
    network, values = twin(source.network), unpack(packed, source.device)
    sizes = [getattr(layer, name).numel() for layer, name in _places(network)]
    if sum(sizes) != len(values):
        raise StablettaError(f"The recipe does not fit the normalisation layers of {source.name}.")
    for (layer, name), own in zip(_places(network), values.split(sizes), strict=True):
        getattr(layer, name).data = own.view_as(getattr(layer, name)).clone()
    return source.running(network, compiled=True)

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import nn

from stabletta.core.errors import StablettaError
from stabletta.core.packing import pack, unpack
from stabletta.methods.adaptation.statistics import unlearned
from stabletta.methods.base import ModelMethod, Step
from stabletta.methods.learned.base import Learned
from stabletta.methods.table import register
from stabletta.models.classifier import Classifier
from stabletta.models.model import Model
from stabletta.models.network import Network, twin
from stabletta.models.normalisation import NORMS
from stabletta.models.passes import Passes


@register
@dataclass(frozen=True)
class FixedNorms(Learned, ModelMethod):
    """Where a model stage got to, kept as it is. So it needs no batch, and runs on the fast engines."""

    name = "fixed-norms"
    summary = "Replaces the normalisation layers' values"
    needs = ("layers", "normalisation", "one model")
    learns = False

    origin: str = ""
    values: str = ""

    @classmethod
    def of(cls, origin: str, adapted: Classifier) -> "FixedNorms":
        tensors = [getattr(layer, name) for layer, name in _places(adapted.network)]
        return cls(origin, pack(torch.cat([tensor.flatten() for tensor in tensors])))

    def start(self, model: Model) -> "_Fixed":
        return _Fixed(_with_values(model.lead, self.values))

    @property
    def order_matters(self) -> bool:
        return False

    @property
    def in_words(self) -> str:
        return f"{self.summary} by those that {self.origin} learned from your images"


@dataclass(frozen=True)
class _Fixed:
    classifier: Classifier

    def step(self, passes: Passes) -> Step:
        return unlearned(self.classifier, passes)

    def predict(self, passes: Passes) -> Step:
        return self.step(passes)

    def snapshot(self) -> dict[str, torch.Tensor]:
        return {}

    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None:
        """It remembers nothing."""


def _places(network: Network) -> list[tuple[nn.Module, str]]:
    layers = (layer for layer in network.modules() if isinstance(layer, NORMS))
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

"""CLIP and SigLIP as classifiers: the image tower, and a linear head made of embedded class names."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn
from torch.nn import functional

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.core.seeds import identify
from stabletta.models.checkpoints import read_config
from stabletta.models.classifier import Classifier
from stabletta.models.engines.base import Engine
from stabletta.models.engines.selection import EngineChoice
from stabletta.models.network import Network, Preprocessing
from stabletta.models.preprocessing import Overrides
from stabletta.models.text_tower import TextTower, categories
from stabletta.models.towers import load_towers


def holds_image_text(folder: Path) -> bool:
    """Tell whether it is CLIP or SigLIP. One that was fine-tuned with a head is an ordinary classifier."""
    config = read_config(folder)
    has_a_head = any(name.endswith("Classification") for name in config.get("architectures") or ())
    return config.get("model_type") in ("clip", "siglip") and not has_a_head


class ZeroShot(nn.Module):
    """Gives the model's own `logits_per_image`. Its features, the head's input, are the unit image embedding."""

    def __init__(self, tower: nn.Module, names: torch.Tensor, scale: float, bias: float) -> None:
        super().__init__()
        self.tower = tower
        self.head = nn.Linear(names.shape[1], len(names), device="meta")
        self.head.load_state_dict({"weight": scale * names, "bias": torch.full([len(names)], bias)}, assign=True)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.head(functional.normalize(self.tower(pixels)))


class ImageTextClassifier(Classifier):
    """A classifier over any names. Its engines run the image tower alone, so that all names can share them."""

    def __init__(
        self, tower: Classifier, text: TextTower, preprocessing: Preprocessing, labels: Labels, embeddings: torch.Tensor
    ) -> None:
        self._tower, self._text, self._preprocessing = tower, text, preprocessing
        module = ZeroShot(tower.network.model, embeddings, text.scale, text.bias)
        behaviour = _hashed(tower.network.behaviour, str(identify(embeddings.cpu().bfloat16().float()[None])))
        network = Network(module, preprocessing, module.head, behaviour).eval().requires_grad_(False)
        both = _hashed(tower.fingerprint, text.fingerprint(labels.names))
        super().__init__(tower.name, network, labels, tower.framing, tower.choice, tower.micro_batch, both)

    def with_labels(self, names: Sequence[str]) -> "ImageTextClassifier":
        """Return a classifier over other names. It costs one pass of the text tower for each name that is new."""
        labels = categories(names)
        other = type(self)(self._tower, self._text, self._preprocessing, labels, self._text.embed(labels.names))
        other.arguments = self.arguments and self.arguments | {"labels": [str(name) for name in names]}
        other.name, other.revision = self.name, self.revision
        return other

    def preprocessed_by(self, preprocessing: Preprocessing, arguments: Mapping[str, Any]) -> Self:
        """Return it unchanged, since its tower has the preprocessing inside, and all its names share that."""
        return self

    def running(self, network: Network, compiled: bool = False) -> Self:
        adapted = super().running(network)
        if compiled:
            tower = Network(
                network.get_submodule("model.tower"), self._preprocessing, None, self._tower.network.behaviour
            )
            adapted._tower, adapted.choice = self._tower.running(tower.to(self.device).eval(), compiled), self.choice
            adapted.is_changing = False
            adapted.fingerprint = _hashed(adapted._tower.fingerprint, self.fingerprint)
        return adapted

    def _build_engine(self, size: tuple[int, int]) -> Engine:
        if self.choice.backend == "eager":
            return super()._build_engine(size)
        return _ThenHead(self._tower.engine(size), self.network)


class _ThenHead:
    def __init__(self, tower: Engine, network: Network) -> None:
        self.name, self.calibration, self._tower = tower.name, tower.calibration, tower
        head, rows = network.get_submodule("model.head"), slice(None) if network.classes is None else network.classes
        self._weight, self._bias = (head.get_parameter(name)[rows] for name in ("weight", "bias"))

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        embeddings = functional.normalize(self._tower(pixels))
        return torch.cat([functional.linear(embeddings, self._weight, self._bias), embeddings], 1)


def _hashed(*fingerprints: str) -> str:
    return hashlib.sha256(" ".join(fingerprints).encode()).hexdigest()[:16]


def load_image_text(
    folder: Path, name: str, names: Sequence[str], overrides: Overrides, choice: EngineChoice, micro_batch: int | None
) -> ImageTextClassifier:
    if not names:
        raise StablettaError(f"{name} is an image-text model. Give it classes with --class-names, or labels=[...].")
    labels = categories(names)
    tower, text, preprocessing = load_towers(folder, name, overrides, choice, micro_batch)
    return ImageTextClassifier(tower, text, preprocessing, labels, text.embed_once(labels.names))

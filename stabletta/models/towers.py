"""Models that give an embedding and no classes: the two towers of CLIP or SigLIP, and backbones such as DINOv2."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from stabletta.core.errors import warn
from stabletta.core.labels import Labels
from stabletta.models.classifier import Classifier
from stabletta.models.engines.selection import EngineChoice
from stabletta.models.network import Network, Preprocessing
from stabletta.models.preprocessing import Overrides
from stabletta.models.probe import Probe
from stabletta.models.processors import has_processor, read_preprocessing
from stabletta.models.sources import allow_size, read_model
from stabletta.models.text_tower import TextTower


class ImageTower(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.vision = getattr(model, "vision_model", model)
        self.projection = getattr(model, "visual_projection", nn.Identity())

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.projection(self.vision(pixel_values=pixels).pooler_output).flatten(1)


def load_towers(
    folder: Path, name: str, overrides: Overrides, choice: EngineChoice, micro_batch: int | None
) -> tuple[Classifier, TextTower, Preprocessing]:
    """Return an image-text model's image tower, whose features are the embedding, and its text tower."""
    model = read_model("AutoModel", folder, name).eval().requires_grad_(False)
    if not (has_processor(folder) or overrides.whole or (overrides.mean and overrides.std)):
        warn(f"{name} has no preprocessor_config.json, so it gets ImageNet's mean and std. Give --mean and --std.")
    preprocessing = overrides.applied_to(read_preprocessing(folder, model.config.vision_config, name, overrides))
    allow_size(model.vision_model, preprocessing.framing.size)
    tower = _without_classes(ImageTower(model), preprocessing, name, choice, micro_batch)
    model.vision_model = model.visual_projection = None
    return tower, TextTower(model, folder), preprocessing


def load_backbone(folder: Path, name: str, choice: EngineChoice, micro_batch: int | None) -> Classifier:
    """Return a transformers vision model whose features are its pooled output. It sees the whole picture, squashed."""
    model = read_model("AutoModel", folder, name).eval().requires_grad_(False)
    own = read_preprocessing(folder, getattr(model.config, "vision_config", model.config), name, Overrides())
    size = own.framing.size
    whole = Preprocessing(size, size, own.interpolation, own.mean, own.std, bgr=own.bgr)
    return _without_classes(ImageTower(model), whole, name, choice, micro_batch)


def _without_classes(
    module: nn.Module, preprocessing: Preprocessing, name: str, choice: EngineChoice, micro_batch: int | None
) -> Classifier:
    network = Network(module, preprocessing, None, Probe.of(module, preprocessing, name).behaviour).eval()
    return Classifier(name, network, Labels(()), preprocessing.framing, choice, micro_batch)

"""Build a module, its preprocessing and its labels from each kind of model source. No remote code ever runs."""

import json
import os
import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.labels import Labels, described_labels, imagenet_labels, named_labels, names_in_order
from stabletta.models.architectures import Misfit, Size, SkipInitialisation, fit, timm_builder, torchvision_builder
from stabletta.models.checkpoints import FOLDER_WEIGHTS, read_checkpoint
from stabletta.models.heads import no_head
from stabletta.models.network import Preprocessing
from stabletta.models.preprocessing import Overrides, timm_recipe, torchvision_recipe

TORCHVISION = "torchvision/"


@dataclass(frozen=True)
class Source:
    module: nn.Module
    preprocessing: Preprocessing
    labels: Labels | None = None


def from_module(module: nn.Module, size: Size | None) -> Source:
    """timm's modules know their preprocessing; any other gets the classic ImageNet recipe."""
    config = getattr(module, "pretrained_cfg", {})
    return Source(module, timm_recipe(config, size) if "crop_pct" in config else Preprocessing())


def from_timm(folder: Path, name: str, size: Size | None) -> Source:
    """A folder as timm writes it."""
    from timm.data import infer_imagenet_subset

    config = json.loads((folder / "config.json").read_bytes())
    config = config.get("pretrained_cfg", {}) | config
    if config.get("num_classes") == 0:
        raise no_head(name)
    weights = next((folder / file for file in FOLDER_WEIGHTS if (folder / file).is_file()), None)
    if weights is None:
        raise StablettaError(f"{name} has a config.json, but no {' or '.join(FOLDER_WEIGHTS)}.")
    build, tensors = timm_builder(f"local-dir:{folder}"), read_checkpoint(weights).tensors
    try:
        module, size = fit(build, tensors, config.get("num_classes", 1000), size, name)
    except Misfit as error:
        raise StablettaError(f"{name} does not fit its config.json: {error}.") from error
    names = names_in_order(config.get("label_names") or config.get("labels") or [], config.get("num_classes", 0))
    labels = None
    if names and (descriptions := config.get("label_descriptions")):
        labels = described_labels(names, [descriptions.get(name, name) for name in names])
    elif names:
        labels = named_labels(names)
    elif subset := infer_imagenet_subset(module):
        labels = imagenet_labels(subset)
    return Source(module, from_module(module, size).preprocessing, labels)


def from_torchvision(name: str) -> Source:
    """`torchvision/resnet50.IMAGENET1K_V2`; without the part after the dot, the default weights."""
    from torchvision import models

    architecture, weights = _torchvision_weights(name)
    cached = Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
    try:
        if os.environ.get("HF_HUB_OFFLINE") == "1" and not cached.is_file():
            raise OSError("HF_HUB_OFFLINE is set")
        # torchvision publishes .pth files only. This reads tensors alone and checks the download's hash.
        weights.get_state_dict(progress=True, check_hash=True, weights_only=True)
    except OSError as error:
        raise StablettaError(
            f"Cannot download {name} ({first_line(error)}). Save {weights.url} as {cached}."
        ) from error
    with SkipInitialisation():
        module = models.get_model(architecture, weights=weights)
    return Source(module, torchvision_recipe(weights), imagenet_labels())


def from_checkpoint(path: Path, architecture: str | None, classes: int, size: Size | None, name: str) -> Source:
    """With the architecture's preprocessing. A bare name is timm's, or torchvision's if only that one fits."""
    checkpoint, misfits = read_checkpoint(path), []
    if not (architecture := architecture or checkpoint.architecture):
        raise StablettaError(f"{name} needs its architecture, such as --architecture resnet18.")
    for candidate in _candidates(architecture):
        try:
            if candidate.startswith(TORCHVISION):
                bare, weights = _torchvision_weights(candidate)
                recipe = torchvision_recipe(weights)
                build = torchvision_builder(bare, recipe.framing.size[0], checkpoint.tensors)
                module, found = fit(build, checkpoint.tensors, classes, size, name)
            else:
                module, found = fit(timm_builder(candidate), checkpoint.tensors, classes, size, name)
                recipe = from_module(module, found).preprocessing
        except Misfit as misfit:
            misfits.append(misfit)
            continue
        labels = named_labels(names_in_order(checkpoint.class_names)) if checkpoint.class_names else None
        return Source(module, Overrides(found).applied_to(recipe), labels)
    raise StablettaError(f"{name} does not fit the architecture {architecture}: {misfits[0]}.")


def _candidates(architecture: str) -> list[str]:
    if architecture.startswith((TORCHVISION, "hf-hub:", "local-dir:")):
        return [architecture]
    import timm
    from torchvision import models

    bare = architecture.removeprefix("timm/").lower()
    candidates = [bare] if timm.is_model(bare) and not re.search(r"\.(imagenet1k_|default)", bare) else []
    if bare.partition(".")[0] in models.list_models(models) and not (candidates and "." in bare):
        candidates.append(TORCHVISION + bare)
    if not candidates:
        close = get_close_matches(bare, [*timm.list_models(), *models.list_models(models)], n=1)
        raise StablettaError(f"Neither timm nor torchvision has {architecture!r}. Try {[*close, 'resnet50'][0]}.")
    return candidates


def _torchvision_weights(name: str) -> tuple[str, Any]:
    from torchvision import models

    architecture, _, version = name.removeprefix(TORCHVISION).partition(".")
    if architecture.lower() not in models.list_models(models):
        raise StablettaError(f"torchvision has no classifier {architecture!r}. Try torchvision/resnet50.IMAGENET1K_V2.")
    versions = models.get_model_weights(architecture).__members__
    if (version := version.upper() or "DEFAULT") not in versions:
        raise StablettaError(f"{architecture} has no weights {version!r}. Choose from: {', '.join(versions)}.")
    return architecture.lower(), versions[version]

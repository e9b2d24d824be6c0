"""Build a module, its preprocessing and its labels from each kind of model source. No remote code ever runs."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import nn

from stabletta.errors import StablettaError, first_line
from stabletta.models.labels import Labels, described_labels, imagenet_labels, named_labels
from stabletta.models.network import Preprocessing

TORCHVISION = "torchvision/"


@dataclass(frozen=True)
class Source:
    module: nn.Module
    preprocessing: Preprocessing
    labels: Labels | None = None


def from_module(module: nn.Module) -> Source:
    """timm's modules know their preprocessing; any other gets the classic ImageNet recipe."""
    config = getattr(module, "pretrained_cfg", {})
    return Source(module, _timm_recipe(config) if "crop_pct" in config else Preprocessing())


def from_folder(folder: Path, name: str) -> Source:
    """A timm or transformers model as the Hub stores it."""
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise StablettaError(f"{name} needs a config.json and .safetensors weights; pickled weights are not loaded.")
    config = json.loads((folder / "config.json").read_bytes())
    return _from_timm(folder, config) if "architecture" in config else _from_transformers(folder, name)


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
    return Source(models.get_model(architecture, weights=weights), _torchvision_recipe(weights), imagenet_labels())


def from_checkpoint(path: Path, architecture: str, labels: Labels | None) -> Source:
    """A safetensors file for a timm or torchvision architecture, with that architecture's preprocessing."""
    state = safetensors.torch.load_file(path)
    classes = len(labels) if labels else 1000
    if architecture.startswith(TORCHVISION):
        from torchvision import models

        name, weights = _torchvision_weights(architecture)
        module, preprocessing = models.get_model(name, num_classes=classes), _torchvision_recipe(weights)
    else:
        import timm

        module = timm.create_model(architecture.removeprefix("timm/"), num_classes=classes)
        preprocessing = _timm_recipe(module.pretrained_cfg)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise StablettaError(
            f"{path} does not fit {architecture} with {classes} classes. Check the architecture and the class names."
        ) from error
    return Source(module, preprocessing, labels)


def _from_timm(folder: Path, config: dict[str, Any]) -> Source:
    import timm
    from timm.data import infer_imagenet_subset

    module = timm.create_model(f"local-dir:{folder}", pretrained=False)
    module.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    names, descriptions = config.get("label_names"), config.get("label_descriptions")
    labels = None
    if names and descriptions:
        labels = described_labels(names, [descriptions.get(name, name) for name in names])
    elif names:
        labels = named_labels(names)
    elif subset := infer_imagenet_subset(module):
        labels = imagenet_labels(subset)
    return Source(module, _timm_recipe(module.pretrained_cfg), labels)


def _timm_recipe(config: dict[str, Any]) -> Preprocessing:
    _, height, width = config["input_size"]
    resize = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    mode = config.get("crop_mode", "center")
    return Preprocessing(
        (height, width),
        resize if mode == "squash" else max(resize),
        config["interpolation"],
        tuple(config["mean"]),
        tuple(config["std"]),
        pad_to_square=mode == "border",
    )


def _from_transformers(folder: Path, name: str) -> Source:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    module, report = transformers.AutoModelForImageClassification.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    if any(not key.endswith("num_batches_tracked") for key in report["missing_keys"]):
        raise StablettaError(f"{name} has no trained classification head.")
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    names = module.config.id2label
    labels = named_labels([names[index] for index in range(len(names))])
    return Source(module, _transformers_recipe(processor.to_dict()), labels)


def _transformers_recipe(config: dict[str, Any]) -> Preprocessing:
    def sides(size: dict[str, int]) -> int | tuple[int, int]:
        return size.get("shortest_edge") or (size["height"], size["width"])

    resize = sides(config["size"])
    size = sides(config["crop_size"]) if config.get("do_center_crop") else resize
    if config.get("crop_pct") and isinstance(resize, int):
        # ConvNeXt's processor, which ResNets share, squashes from 384 px up and crops below that.
        squashes = resize >= 384 and not config.get("do_center_crop")
        resize = (resize, resize) if squashes else int(resize / config["crop_pct"])
    mean, std = (config["image_mean"], config["image_std"]) if config.get("do_normalize") else ([0.0] * 3, [1.0] * 3)
    # The classifier's pixels are already in 0..1, so any other rescaling folds into the normalisation.
    gain = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    interpolation = Image.Resampling(int(config.get("resample", Image.Resampling.BILINEAR))).name.lower()
    if config.get("do_flip_channel_order") or config.get("include_top") or config.get("rescale_offset"):
        raise StablettaError("This model's image processor has steps that stabletta cannot reproduce; use timm's copy.")
    return Preprocessing(size, resize, interpolation, [m / gain for m in mean], [s / gain for s in std])


def _torchvision_weights(name: str) -> tuple[str, Any]:
    from torchvision import models

    architecture, _, version = name.removeprefix(TORCHVISION).partition(".")
    if architecture.lower() not in models.list_models(models):
        raise StablettaError(f"torchvision has no classifier {architecture!r}. Try torchvision/resnet50.IMAGENET1K_V2.")
    versions = models.get_model_weights(architecture).__members__
    if (version := version.upper() or "DEFAULT") not in versions:
        raise StablettaError(f"{architecture} has no weights {version!r}. Choose from: {', '.join(versions)}.")
    return architecture, versions[version]


def _torchvision_recipe(weights: Any) -> Preprocessing:
    recipe = weights.transforms()
    return Preprocessing(
        recipe.crop_size[0], recipe.resize_size[0], recipe.interpolation.value, recipe.mean, recipe.std
    )

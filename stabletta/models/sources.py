"""Build a module, its preprocessing and its labels from each kind of model source. No remote code ever runs."""

import inspect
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
from stabletta.core.storage import read_json
from stabletta.models.architectures import Misfit, Size, SkipInitialisation, fit, timm_builder, torchvision_builder
from stabletta.models.checkpoints import FOLDER_WEIGHTS, read_checkpoint, read_config
from stabletta.models.conventions import multi_label
from stabletta.models.heads import no_head
from stabletta.models.network import Preprocessing
from stabletta.models.preprocessing import Overrides, from_fields, timm_recipe, torchvision_recipe
from stabletta.models.processors import has_processor, read_preprocessing

TORCHVISION = "torchvision/"
PREPROCESSING_FORMAT = 1


@dataclass(frozen=True)
class BareModel:
    """A module as its own library builds it, with the preprocessing and the class names that belong to it."""

    module: nn.Module
    preprocessing: Preprocessing
    labels: Labels | None = None
    is_assumed: bool = False
    """Whether the preprocessing is only the usual one, since nothing states the model's own."""


def from_module(module: nn.Module, size: Size | None) -> BareModel:
    """Take a timm module's own preprocessing, and for any other the classic ImageNet recipe."""
    config = getattr(module, "pretrained_cfg", {})
    return BareModel(module, timm_recipe(config, size) if "crop_pct" in config else Preprocessing())


def from_timm(folder: Path, name: str, size: Size | None) -> BareModel:
    """Read a folder as timm writes it."""
    from timm.data import infer_imagenet_subset

    config = timm_config(folder)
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
    labels = timm_labels(config)
    if labels is None and (subset := infer_imagenet_subset(module)):
        labels = imagenet_labels(subset)
    return BareModel(module, from_module(module, size).preprocessing, labels)


def timm_config(folder: Path) -> dict[str, Any]:
    """Return a folder's configuration as one dictionary, which is empty unless timm wrote it."""
    config = read_config(folder)
    return config.get("pretrained_cfg", {}) | config if "architecture" in config else {}


def timm_labels(config: dict[str, Any]) -> Labels | None:
    names = names_in_order(config.get("label_names") or config.get("labels") or [], config.get("num_classes", 0))
    descriptions = config.get("label_descriptions")
    if names and descriptions:
        return described_labels(names, [descriptions.get(name, name) for name in names])
    return named_labels(names) if names else None


def from_torchvision(name: str) -> BareModel:
    """Load a name like `torchvision/resnet50.IMAGENET1K_V2`. Without the last part, it takes the default weights."""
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
    return BareModel(module, torchvision_recipe(weights), imagenet_labels())


def from_checkpoint(path: Path, architecture: str | None, classes: int, size: Size | None, name: str) -> BareModel:
    """Build an architecture around a file's weights. A bare name is timm's, or torchvision's if only that fits."""
    checkpoint, misfits = read_checkpoint(path), []
    architecture = architecture or checkpoint.architecture
    if not architecture:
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
        stated = _stated_beside(path)
        return BareModel(module, Overrides(found).applied_to(stated or recipe), labels, stated is None)
    raise StablettaError(f"{name} does not fit the architecture {architecture}: {misfits[0]}.")


def preprocessing_file(weights: Path) -> Path:
    """Return the file in which `export` states the preprocessing of these weights."""
    return weights.with_suffix(".preprocessing.json")


def _stated_beside(weights: Path) -> Preprocessing | None:
    file = preprocessing_file(weights)
    return (
        from_fields(read_json(file, "a preprocessing", PREPROCESSING_FORMAT)["preprocessing"])
        if file.is_file()
        else None
    )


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
    version = version.upper() or "DEFAULT"
    if version not in versions:
        raise StablettaError(f"{architecture} has no weights {version!r}. Choose from: {', '.join(versions)}.")
    return architecture.lower(), versions[version]


def from_transformers(folder: Path, name: str, overrides: Overrides) -> BareModel:
    """Read a folder as transformers writes it."""
    module = read_model("AutoModelForImageClassification", folder, name)
    names, problem = names_in_order(module.config.id2label), module.config.problem_type
    if problem == "multi_label_classification" and len(names) > 1:
        raise multi_label(name)
    if problem == "regression":
        raise StablettaError(f"{name} is a regression model, which gives a quantity and no class.")
    allow_size(module, overrides.size)
    preprocessing = read_preprocessing(folder, module.config, name, overrides)
    return BareModel(module, preprocessing, named_labels(names), not has_processor(folder))


def read_model(kind: str, folder: Path, name: str) -> Any:
    """Load a folder with the Auto class of transformers that is called `kind`."""
    import transformers

    if read_config(folder).get("model_type", "").startswith("siglip2"):
        raise StablettaError(
            f"{name} is SigLIP 2's NaFlex, which takes patches in place of a picture of one size. "
            "Use one of a fixed size, such as google/siglip2-base-patch16-224."
        )
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    module, report = getattr(transformers, kind).from_pretrained(
        folder, weights_only=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    if any(not key.endswith("num_batches_tracked") for key in report["missing_keys"]):
        raise no_head(name)
    return module


def allow_size(module: Any, size: Size | None) -> None:
    """Have a ViT resample its positions, without which it refuses any size but its own."""
    own = getattr(module.config, "image_size", None)
    if size and size != (own, own) and "interpolate_pos_encoding" in inspect.signature(module.forward).parameters:
        module.register_forward_pre_hook(_resample_positions, with_kwargs=True)


def _resample_positions(_module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args, kwargs | {"interpolate_pos_encoding": True}

"""Models and preprocessing from a folder as transformers writes it."""

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stabletta.core.errors import StablettaError, warn
from stabletta.core.labels import named_labels, names_in_order
from stabletta.models.architectures import Size
from stabletta.models.conventions import multi_label
from stabletta.models.heads import no_head
from stabletta.models.network import Preprocessing
from stabletta.models.preprocessing import Overrides, transformers_recipe
from stabletta.models.sources import Source


def from_transformers(folder: Path, name: str, overrides: Overrides) -> Source:
    module = read_model("AutoModelForImageClassification", folder, name)
    names, problem = names_in_order(module.config.id2label), module.config.problem_type
    if problem == "multi_label_classification" and len(names) > 1:
        raise multi_label(name)
    if problem == "regression":
        raise StablettaError(f"{name} is a regression model, which gives a quantity and no class.")
    allow_size(module, overrides.size)
    return Source(module, read_preprocessing(folder, module.config, name, overrides), named_labels(names))


def read_model(kind: str, folder: Path, name: str) -> Any:
    """`kind` is one of transformers' Auto classes."""
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    module, report = getattr(transformers, kind).from_pretrained(
        folder, weights_only=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    if any(not key.endswith("num_batches_tracked") for key in report["missing_keys"]):
        raise no_head(name)
    return module


def read_preprocessing(folder: Path, config: Any, name: str, overrides: Overrides) -> Preprocessing:
    import transformers

    if any(folder.glob("*processor_config.json")):
        return transformers_recipe(
            transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
        )
    # A Trainer's checkpoint has none, unless the Trainer was given the processor.
    if not (overrides.whole or (overrides.mean and overrides.std)):
        warn(f"{name} has no preprocessor_config.json, so it gets ImageNet's mean and std. Give --mean and --std.")
    side = getattr(config, "image_size", 224)
    return Preprocessing(side if isinstance(side, int) else (side[0], side[1]))


def allow_size(module: Any, size: Size | None) -> None:
    """A ViT refuses any size but its own, unless it is asked to resample its positions."""
    own = getattr(module.config, "image_size", None)
    if size and size != (own, own) and "interpolate_pos_encoding" in inspect.signature(module.forward).parameters:
        module.register_forward_pre_hook(_resample_positions, with_kwargs=True)


def _resample_positions(_module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args, kwargs | {"interpolate_pos_encoding": True}

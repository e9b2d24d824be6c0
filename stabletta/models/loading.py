"""`load`: from a name, a folder, a checkpoint or a module to a `Classifier`."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stabletta.core.choices import DEFAULT_MODEL
from stabletta.core.devices import choose_device
from stabletta.core.errors import StablettaError, first_line
from stabletta.core.labels import Labels, named_labels, names_in_order
from stabletta.imaging.images import ImageSource
from stabletta.models import sources
from stabletta.models.checkpoints import FOLDER_WEIGHTS, MODEL_SUFFIXES
from stabletta.models.classifier import Classifier
from stabletta.models.conventions import conform
from stabletta.models.engines.selection import EngineChoice
from stabletta.models.hub import DownloadProgress, fetch, revision_of
from stabletta.models.image_text import holds_image_text, load_image_text
from stabletta.models.network import Preprocessing, twin
from stabletta.models.preprocessing import Overrides
from stabletta.models.transformers_folders import from_transformers


def load(
    model: str | os.PathLike[str] | nn.Module = DEFAULT_MODEL,
    *,
    labels: Sequence[str] | None = None,
    default_labels: Sequence[str] | None = None,
    preprocessing: Preprocessing | Mapping[str, Any] | None = None,
    size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    architecture: str | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
    backend: str = "auto",
    micro_batch: int | None = None,
    calibration: Sequence[ImageSource] = (),
    progress: DownloadProgress | None = None,
    revision: str | None = None,
) -> Classifier:
    """Load a Hub id, `torchvision/NAME.WEIGHTS`, a folder, a checkpoint, an ONNX file, or a module.

    `labels` and `preprocessing` replace the model's own; `size`, `mean` and `std` replace just those parts.
    `default_labels` are for an image-text model that is given no `labels`. A module takes normalised `[B, 3, H, W]`
    and returns logits; it is left as it was. `micro_batch` is how many views exist at once. `revision` is a commit of
    a Hub model; by default the latest is taken.
    """
    choice = EngineChoice(choose_device(device), precision, backend, calibration)
    overrides = Overrides.checked(size, mean, std, preprocessing)
    if isinstance(labels, str):
        raise StablettaError(f"labels must be a list of class names, not the text {labels!r}.")
    names = None if labels is None else names_in_order(labels)
    if isinstance(model, nn.Module):
        name = type(model).__name__
        with _reading(name):
            return _classifier(
                sources.from_module(twin(model), overrides.size), name, _labels(names), overrides, choice, micro_batch
            )
    name = os.fspath(model)
    with _reading(name):
        path = None if _is_torchvisions(name) else _locate(name, architecture, progress, revision=revision)
        classifier: Classifier
        if path and path.is_file() and path.suffix.lower() == ".onnx":
            from stabletta.models.onnx_files import load_onnx

            classifier = load_onnx(path, name, _labels(names), overrides, choice, micro_batch)
        elif path and holds_image_text(path):
            if names is None:
                # A label table may spell one class in two ways.
                names = list({one.casefold(): one for one in map(str, default_labels or ())}.values())
            classifier = load_image_text(path, name, names, overrides, choice, micro_batch)
        else:
            source = _source(path, name, architecture, len(names or ()) or 1000, overrides)
            classifier = _classifier(source, name, _labels(names), overrides, choice, micro_batch)
    given = {"architecture": architecture, "labels": names, "precision": None if precision == "auto" else precision}
    classifier.arguments = overrides.arguments | {key: value for key, value in given.items() if value}
    classifier.revision = revision_of(path) if path else None
    return classifier


def is_image_text(name: str) -> bool:
    """Whether `load` makes this model's classes out of names. It reads the configuration and no weights."""
    if _is_torchvisions(name):
        return False
    with _reading(name):
        return holds_image_text(_locate(name, weights=False))


def _is_torchvisions(name: str) -> bool:
    return name.startswith(sources.TORCHVISION) and not Path(name).exists()


def _locate(
    name: str,
    architecture: str | None = None,
    progress: DownloadProgress | None = None,
    weights: bool = True,
    revision: str | None = None,
) -> Path:
    """A folder's weights, named without an architecture, stand for the folder."""
    path = Path(name).expanduser()
    if not path.exists():
        # A file on the Hub has an owner and a repository before it.
        is_local = len(path.parts) < 3 or Path(path.parts[0]).exists()
        if path.is_absolute() or name.startswith(".") or (is_local and path.suffix.lower() in MODEL_SUFFIXES):
            raise StablettaError(f"There is no model at {name}.")
        path = fetch(name, progress, weights=weights, revision=revision)
    in_a_folder = path.name in FOLDER_WEIGHTS and path.with_name("config.json").is_file()
    return path.parent if in_a_folder and not architecture else path


def _source(
    path: Path | None, name: str, architecture: str | None, classes: int, overrides: Overrides
) -> sources.Source:
    if path is None:
        return sources.from_torchvision(name)
    if path.is_file():
        return sources.from_checkpoint(path, architecture, classes, overrides.size, name)
    if not (path / "config.json").is_file():
        raise StablettaError(f"{name} has no config.json. Name a timm or transformers model, or a file of weights.")
    if "architecture" in json.loads((path / "config.json").read_bytes()):
        return sources.from_timm(path, name, overrides.size)
    return from_transformers(path, name, overrides)


def _labels(names: Sequence[str] | None) -> Labels | None:
    return None if names is None else named_labels(names)


def _classifier(
    source: sources.Source,
    name: str,
    labels: Labels | None,
    overrides: Overrides,
    choice: EngineChoice,
    micro_batch: int | None,
) -> Classifier:
    module = source.module.cpu().float().eval().requires_grad_(False)
    found = conform(
        module, overrides.applied_to(source.preprocessing), source.labels if labels is None else labels, name
    )
    return Classifier(name, found.network(), found.labels, found.preprocessing.framing, choice, micro_batch)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except StablettaError:
        raise
    except Exception as error:  # Several libraries read users' files here, each with its own exceptions.
        raise StablettaError(f"Cannot load {name} as an image classifier: {first_line(error)}") from error

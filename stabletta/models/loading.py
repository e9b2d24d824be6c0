"""`load`: from a name, a folder, a checkpoint or a module to a `Classifier`."""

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
from stabletta.models.checkpoints import FOLDER_WEIGHTS, MODEL_SUFFIXES, read_config
from stabletta.models.classifier import Classifier
from stabletta.models.conventions import conform
from stabletta.models.engines.selection import EngineChoice
from stabletta.models.hub import DownloadProgress, fetch, revision_of
from stabletta.models.image_text import holds_image_text, load_image_text
from stabletta.models.network import PARTS, Preprocessing, twin
from stabletta.models.other_formats import refuse_by_content, refuse_by_name
from stabletta.models.preprocessing import Overrides
from stabletta.models.sources import BareModel


def load(
    model: str | os.PathLike[str] | nn.Module = DEFAULT_MODEL,
    *,
    labels: Sequence[str] | None = None,
    default_labels: Sequence[str] | None = None,
    preprocessing: Preprocessing | Mapping[str, Any] | None = None,
    size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool | None = None,
    framing: str | None = None,
    architecture: str | None = None,
    output: str | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
    backend: str = "auto",
    micro_batch: int | None = None,
    calibration: Sequence[ImageSource] = (),
    progress: DownloadProgress | None = None,
    revision: str | None = None,
) -> Classifier:
    """Load an image classifier with its preprocessing and class names. No remote code or pickle is ever run.

    Args:
        model: A Hub id, `torchvision/NAME.WEIGHTS`, a folder, a checkpoint, an ONNX file, or a module. A module takes
            normalised `[B, 3, H, W]` and returns logits, and is left as it was.
        labels: The class names, in the order of the outputs. For an image-text model they make the classes.
        default_labels: The classes of an image-text model that is given no `labels`. Other models ignore them.
        preprocessing: A `Preprocessing`, or a dictionary of its fields, in place of the model's own.
        size: The input's side, or its height and width. The crop keeps its share of the picture.
        mean: One number or three, for pixels in 0..1, in place of the model's own.
        std: One number or three, as for `mean`.
        bgr: Whether the model takes blue first. `mean` and `std` are in the model's order.
        framing: How a picture gets the input's shape: `crop`, `squash`, or `pad` with black.
        architecture: A checkpoint's architecture in timm or torchvision, such as `resnet18`.
        output: The name of an ONNX file's output that holds the class scores, if that cannot be told.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` is CUDA, else MPS, else the CPU.
        precision: `fp32`, `bf16`, `fp16` or `int8`. `auto` is fp16 on CUDA, and fp32 elsewhere.
        backend: `openvino`, `torch` or `eager`. `auto` is the fastest that gives the model's own logits.
        micro_batch: How many views exist at once. The default suits the device.
        calibration: Pictures to calibrate int8 on. By default, the bundled examples.
        progress: Is called during a download with the bytes that have arrived and the bytes in all.
        revision: A commit of a model on the Hub. By default, the latest.

    Returns:
        A classifier for `predict` and the other functions. Called on `[B, 3, H, W]` in 0..1, it returns logits.

    Raises:
        StablettaError: The model cannot be found or read, is no single-label classifier, or does not fit an argument.

    Example:
        >>> classifier = stabletta.load("timm/resnet18.a1_in1k", device="cpu")
        >>> classifier(pixels).shape == (len(pixels), len(classifier.labels))
        True
    """
    choice = EngineChoice(choose_device(device), precision, backend, calibration)
    overrides = Overrides.checked(size, mean, std, preprocessing, bgr, framing)
    if isinstance(labels, str):
        raise StablettaError(f"labels must be a list of class names, not the text {labels!r}.")
    names = None if labels is None else names_in_order(labels)
    given_labels = None if names is None else named_labels(names)
    if isinstance(model, nn.Module):
        name = type(model).__name__
        with reading(name):
            bare = sources.from_module(twin(model), overrides.size)
            return _classifier(bare, name, given_labels, overrides, choice, micro_batch)
    name = os.fspath(model)
    with reading(name):
        path = None if _is_torchvisions(name) else locate_model(name, architecture, revision, progress)
        classifier: Classifier
        if path and path.is_file() and path.suffix.lower() == ".onnx":
            from stabletta.models.onnx_files import load_onnx

            classifier = load_onnx(path, name, given_labels, overrides, output, choice, micro_batch)
        elif output is not None:
            raise StablettaError(f"--output picks one of an ONNX file's outputs, and {name} is no ONNX file.")
        elif path and holds_image_text(path):
            if names is None:
                # A label table may spell one class in two ways.
                names = list({one.casefold(): one for one in map(str, default_labels or ())}.values())
            classifier = load_image_text(path, name, names, overrides, choice, micro_batch)
        else:
            bare = _bare_model(path, name, architecture, len(names or ()) or 1000, overrides)
            classifier = _classifier(bare, name, given_labels, overrides, choice, micro_batch)
    given = {"architecture": architecture, "output": output, "labels": names}
    given["precision"] = None if precision == "auto" else precision
    classifier.arguments = overrides.arguments | {key: value for key, value in given.items() if value}
    classifier.revision = revision_of(path) if path else None
    return classifier


def is_image_text(name: str) -> bool:
    """Tell whether `load` makes this model's classes out of names. It reads the configuration and no weights."""
    if _is_torchvisions(name):
        return False
    with reading(name):
        return holds_image_text(locate_model(name, weights=False))


def _is_torchvisions(name: str) -> bool:
    return name.startswith(sources.TORCHVISION) and not Path(name).exists()


def locate_model(
    name: str,
    architecture: str | None = None,
    revision: str | None = None,
    progress: DownloadProgress | None = None,
    weights: bool = True,
) -> Path:
    """Return the model's path, downloading it if need be. A folder's weights, with no architecture, stand for it."""
    path = Path(name).expanduser()
    if not (path / "config.json").is_file():
        refuse_by_name(name)
    if not path.exists():
        # A file on the Hub has an owner and a repository before it.
        is_local = len(path.parts) < 3 or Path(path.parts[0]).exists()
        if path.is_absolute() or name.startswith(".") or (is_local and path.suffix.lower() in MODEL_SUFFIXES):
            raise StablettaError(f"There is no model at {name}.")
        path = fetch(name, progress, weights=weights, revision=revision)
    if path.exists():
        refuse_by_content(path, name)
    in_a_folder = path.name in FOLDER_WEIGHTS and path.with_name("config.json").is_file()
    return path.parent if in_a_folder and not architecture else path


def _bare_model(
    path: Path | None, name: str, architecture: str | None, classes: int, overrides: Overrides
) -> BareModel:
    if path is None:
        return sources.from_torchvision(name)
    if path.is_file():
        return sources.from_checkpoint(path, architecture, classes, overrides.size, name)
    if not (path / "config.json").is_file():
        raise StablettaError(f"{name} has no config.json. Name a timm or transformers model, or a file of weights.")
    if "architecture" in read_config(path):
        return sources.from_timm(path, name, overrides.size)
    return sources.from_transformers(path, name, overrides)


def _classifier(
    bare: BareModel,
    name: str,
    labels: Labels | None,
    overrides: Overrides,
    choice: EngineChoice,
    micro_batch: int | None,
) -> Classifier:
    module = bare.module.cpu().float().eval().requires_grad_(False)
    found = conform(module, overrides.applied_to(bare.preprocessing), bare.labels if labels is None else labels, name)
    classifier = Classifier(name, found.network(), found.labels, found.preprocessing.framing, choice, micro_batch)
    return classifier.assuming(PARTS if bare.is_assumed and not overrides.pins else frozenset())


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong while a model's files are read into one line."""
    try:
        yield
    except StablettaError:
        raise
    except Exception as error:  # Several libraries read users' files here, each with its own exceptions.
        raise StablettaError(f"Cannot load {name} as an image classifier: {first_line(error)}") from error

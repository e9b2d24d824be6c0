"""`load`: from a name, a folder, a checkpoint or a module to a `Classifier`."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from stabletta.choices import DEFAULT_MODEL
from stabletta.errors import StablettaError, first_line
from stabletta.images import ImageSource
from stabletta.models import sources
from stabletta.models.classifier import Classifier
from stabletta.models.devices import choose_device
from stabletta.models.engines.selection import EngineChoice
from stabletta.models.hub import DownloadProgress, fetch
from stabletta.models.labels import Labels, named_labels, unnamed_labels
from stabletta.models.network import Network, Preprocessing, twin


def load(
    model: str | os.PathLike[str] | nn.Module = DEFAULT_MODEL,
    *,
    labels: Sequence[str] | None = None,
    preprocessing: Preprocessing | None = None,
    architecture: str | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
    backend: str = "auto",
    micro_batch: int | None = None,
    calibration: Sequence[ImageSource] = (),
    progress: DownloadProgress | None = None,
) -> Classifier:
    """Load a Hub id, `torchvision/NAME.WEIGHTS`, a folder, a safetensors file with its `architecture`, or a module.

    `labels` and `preprocessing` replace the model's own. A module takes normalised `[B, 3, H, W]` and returns logits;
    it is left as it was. `micro_batch` is how many views exist at once: 1 is sequential inference, N parallel.
    """
    choice = EngineChoice(choose_device(device), precision, backend, calibration)
    own_labels = None if labels is None else named_labels(labels)
    if isinstance(model, nn.Module):
        name, source = type(model).__name__, sources.from_module(twin(model))
    else:
        name = os.fspath(model)
        source = _find(name, architecture, own_labels, progress)
    preprocessing = preprocessing or source.preprocessing
    network = Network(source.module, preprocessing).cpu().float().eval().requires_grad_(False)
    classes = _count_classes(network, preprocessing, name)
    known = (source.labels or unnamed_labels(classes)) if own_labels is None else own_labels
    if len(known) != classes:
        raise StablettaError(f"{name} has {classes} outputs but {len(known)} class names.")
    return Classifier(name, network, known, preprocessing.framing, choice, micro_batch)


def _find(
    name: str, architecture: str | None, labels: Labels | None, progress: DownloadProgress | None
) -> sources.Source:
    path = Path(name).expanduser()
    try:
        if path.is_dir():
            return sources.from_folder(path, name)
        if path.is_file():
            if path.suffix.lower() != ".safetensors":
                raise StablettaError(f"{name} is not a .safetensors file; pickled checkpoints are not loaded.")
            if architecture is None:
                raise StablettaError(f"{name} needs its architecture, such as resnet18 or torchvision/resnet18.")
            return sources.from_checkpoint(path, architecture, labels)
        if name.startswith(sources.TORCHVISION):
            return sources.from_torchvision(name)
        if path.is_absolute() or name.startswith(".") or path.suffix == ".safetensors":
            raise StablettaError(f"There is no model at {name}.")
        return sources.from_folder(fetch(name, progress), name)
    except StablettaError:
        raise
    except Exception as error:  # Three libraries read users' files here, each with its own exceptions.
        raise StablettaError(f"Cannot load {name} as an image classifier: {first_line(error)}") from error


def _count_classes(network: Network, preprocessing: Preprocessing, name: str) -> int:
    size = preprocessing.framing.size
    try:
        with torch.no_grad():
            logits = network(torch.zeros(1, 3, *size))
    except Exception as error:  # A user's module can fail in any way.
        raise StablettaError(f"{name} fails on a {size[0]} x {size[1]} RGB input: {first_line(error)}") from error
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise StablettaError(f"{name} must return logits [images, 2 or more classes], not {list(logits.shape)}.")
    return logits.shape[1]

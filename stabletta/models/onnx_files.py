"""An `.onnx` file as a classifier. OpenVINO runs it as it is, so no method can reach into its layers."""

import ast
import hashlib
import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels, named_labels, names_in_order
from stabletta.models.checkpoints import read_config
from stabletta.models.classifier import Classifier, gives_nan
from stabletta.models.conventions import conform
from stabletta.models.engines.base import Engine
from stabletta.models.engines.onnx import OnnxGraph
from stabletta.models.engines.pytorch import EagerEngine
from stabletta.models.engines.selection import EngineChoice
from stabletta.models.network import Preprocessing
from stabletta.models.preprocessing import Overrides, from_fields
from stabletta.models.sources import read_preprocessing

_CLASS_NAMES = ("class_names", "labels", "names", "classes")


class OnnxModule(nn.Module):
    def __init__(self, graph: OnnxGraph, parameter_count: int) -> None:
        super().__init__()
        self.graph, self.parameter_count = graph, parameter_count
        # The input of the graph's head goes through this layer, where the network listens to it.
        self.head = nn.Identity()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        scores, features = self.graph(pixels)
        self.head(features)
        return scores


class OnnxClassifier(Classifier):
    @property
    def abilities(self) -> frozenset[str]:
        return super().abilities - {"layers", "gradients"}

    @cached_property
    def parameter_count(self) -> int:
        return self._module.parameter_count

    @cached_property
    def gflops(self) -> float:
        return self._module.graph.multiply_adds(self.framing.size) / 1e9

    @property
    def _module(self) -> OnnxModule:
        return next(layer for layer in self.network.modules() if isinstance(layer, OnnxModule))

    def _build_engine(self, size: tuple[int, int]) -> Engine:
        engine = EagerEngine(self.network)
        engine.name = f"openvino-onnx-{self.choice.precision}"
        return engine


def load_onnx(
    path: Path, name: str, labels: Labels | None, overrides: Overrides, choice: EngineChoice, micro_batch: int | None
) -> OnnxClassifier:
    if choice.precision == "int8":
        raise StablettaError(f"{name} is an ONNX file, which is not quantised here. Give a file that is int8 already.")
    # OpenVINO runs on the CPU, so ONNX files do, whichever device the others take.
    choice = EngineChoice(torch.device("cpu"), choice.precision.replace("auto", "fp32"))
    metadata, fingerprint, parameter_count = _inspect(path, name)
    graph = OnnxGraph(path, choice.precision, name)
    if graph.size and (overrides.size or graph.size) != graph.size:
        raise StablettaError(
            f"{name} was exported for {graph.size[0]} x {graph.size[1]} pixels, and takes no other size."
        )
    own = _preprocessing(path, metadata, graph, name, overrides)
    preprocessing = replace(overrides, size=graph.size or overrides.size).applied_to(own)
    labels = _labels(path, metadata) if labels is None else labels
    module = OnnxModule(graph, parameter_count)
    found = conform(module, preprocessing, labels, name)
    features = graph(torch.zeros(1, graph.channels, *preprocessing.framing.size))[1]
    network = replace(found, head=module.head if features.numel() else None).network()
    return OnnxClassifier(name, network, found.labels, preprocessing.framing, choice, micro_batch, fingerprint)


def _inspect(path: Path, name: str) -> tuple[dict[str, str], str, int]:
    """Return the file's metadata, a hash of its layers and weights, and how many weights it has."""
    model, digest, count = onnx.load(path, format="protobuf"), hashlib.sha256(), 0
    for node in model.graph.node:
        digest.update(node.SerializeToString())
    for initializer in model.graph.initializer:
        weights = onnx.numpy_helper.to_array(initializer)
        # OpenVINO's ReLU turns NaN into 0, so the scores would look sound.
        if weights.dtype.kind == "f" and np.isnan(weights).any():
            raise gives_nan(name)
        digest.update(weights.tobytes())
        count += weights.size
    return {entry.key: entry.value for entry in model.metadata_props}, digest.hexdigest()[:16], count


def _preprocessing(
    path: Path, metadata: dict[str, str], graph: OnnxGraph, name: str, overrides: Overrides
) -> Preprocessing:
    if "preprocessing" in metadata:
        return from_fields(json.loads(metadata["preprocessing"]))
    folder = _folder_with(path, "preprocessor_config.json")
    if (folder / "preprocessor_config.json").is_file():
        return read_preprocessing(folder, None, name, overrides)
    if graph.takes_bytes:
        return Preprocessing(mean=[0.0], std=[1 / 255])
    if metadata.get("author") == "Ultralytics":
        return Preprocessing(224, 224, mean=[0.0], std=[1.0])
    return Preprocessing()


def _labels(path: Path, metadata: dict[str, str]) -> Labels | None:
    text = next((metadata[key] for key in _CLASS_NAMES if key in metadata), None)
    names = _parsed(text) if text else read_config(_folder_with(path, "config.json")).get("id2label")
    return named_labels(names_in_order(names)) if names and isinstance(names, list | tuple | dict) else None


def _parsed(text: str) -> object:
    """Read class names, which exporters write as JSON, as a Python literal, or with commas or lines between."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError):
            continue
    return [name.strip() for name in text.strip().split("\n" if "\n" in text.strip() else ",")]


def _folder_with(path: Path, file: str) -> Path:
    """Return the folder in which to look for `file`: the graph's own or, as transformers has it, that above `onnx`."""
    is_above = path.parent.name == "onnx" and not path.with_name(file).is_file()
    return path.parent.parent if is_above else path.parent

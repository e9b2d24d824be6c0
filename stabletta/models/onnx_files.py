"""An `.onnx` file as a classifier. It runs as it is, so no method can reach into its layers."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.models.classifier import Classifier
from stabletta.models.conventions import conform
from stabletta.models.engines.base import Engine
from stabletta.models.engines.onnx import OnnxGraph, open_graph
from stabletta.models.engines.pytorch import EagerEngine
from stabletta.models.engines.selection import EngineChoice
from stabletta.models.onnx_graphs import read_onnx
from stabletta.models.onnx_metadata import stated_labels, stated_preprocessing
from stabletta.models.preprocessing import Overrides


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
        engine.name = f"{self._module.graph.engine}-{self.choice.precision}"
        return engine


def load_onnx(
    path: Path,
    name: str,
    labels: Labels | None,
    overrides: Overrides,
    output: str | None,
    choice: EngineChoice,
    micro_batch: int | None,
) -> OnnxClassifier:
    if choice.precision == "int8":
        raise StablettaError(f"{name} is an ONNX file, which is not quantised here. Give a file that is int8 already.")
    # Both runtimes use the CPU, so ONNX files do, whichever device the others take.
    choice = EngineChoice(torch.device("cpu"), choice.precision.replace("auto", "fp32"))
    file = read_onnx(path, name, output, None if labels is None else len(labels))
    graph = open_graph(file, choice.precision, name)
    if graph.size and (overrides.size or graph.size) != graph.size:
        raise StablettaError(
            f"{name} was exported for {graph.size[0]} x {graph.size[1]} pixels, and takes no other size."
        )
    own, assumed = stated_preprocessing(path, file.metadata, name, graph.takes_bytes, overrides)
    preprocessing = replace(overrides, size=graph.size or overrides.size).applied_to(own)
    module = OnnxModule(graph, file.parameter_count)
    found = conform(module, preprocessing, stated_labels(path, file, name) if labels is None else labels, name)
    features = graph(torch.zeros(1, graph.channels, *preprocessing.framing.size))[1]
    network = replace(found, head=module.head if features.numel() else None).network()
    loaded = OnnxClassifier(name, network, found.labels, preprocessing.framing, choice, micro_batch, file.fingerprint)
    loaded.rescales_itself = file.rescales_itself
    return loaded.assuming(frozenset() if overrides.pins else assumed)

"""Run a user's ONNX graph on OpenVINO, with its scores taken before any final activation, and its features."""

import math
import threading
from pathlib import Path
from typing import Any

import torch

from stabletta.core.errors import StablettaError
from stabletta.models.conventions import multi_label
from stabletta.models.engines.base import EngineError
from stabletta.models.engines.conversion import ov
from stabletta.models.engines.openvino import CORE, Requests, settings

Size = tuple[int, int]

_RESHAPING = ("Reshape", "Squeeze", "Unsqueeze", "Convert", "Identity")
_LINEAR = ("MatMul", "Convolution")


class OnnxGraph:
    """A graph that takes normalised `[B, channels, H, W]`, whatever its own layout, type and batch size."""

    def __init__(self, path: Path, precision: str, name: str) -> None:
        self._model, self._name = CORE.read_model(path), name
        try:
            self._settings = settings(precision)
        except EngineError as error:
            raise StablettaError(f"{name} cannot run in {precision}: {error}.") from error
        shapes = [one.partial_shape for one in self._model.inputs]
        if len(shapes) != 1 or shapes[0].rank.is_dynamic or len(shapes[0]) != 4:
            raise StablettaError(f"{name} must have one input, a batch of images, not {', '.join(map(str, shapes))}.")
        batch, *image = (side.get_length() if side.is_static else None for side in shapes[0])
        self._channels_last = image[0] not in (1, 3) and image[2] in (1, 3)
        channels, height, width = (image[2], image[0], image[1]) if self._channels_last else image
        if channels not in (1, 3, None):
            raise StablettaError(f"{name} takes {channels} input channels; stabletta reads RGB or grey pictures.")
        self._batch, self.channels = batch or 1, channels or 3
        self.size = (height, width) if height and width else None
        """The input's height and width, or None if they are free."""
        self.takes_bytes = self._model.input(0).element_type == ov.Type.u8
        self._compiled: dict[Size, tuple[Requests, int]] = {}
        self._lock = threading.Lock()

    def __deepcopy__(self, _memo: object) -> "OnnxGraph":
        return self

    def __call__(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return scores `[B, outputs]` and features `[B, D]`. D is 0 unless the graph ends in a linear layer."""
        size = pixels.shape[2], pixels.shape[3]
        if pixels.shape[1] != self.channels or size != (self.size or size):
            raise ValueError(f"its input has {self.channels} channels and the size {self.size or 'of any picture'}")
        with self._lock:
            if size not in self._compiled:
                model, outputs = self._prepared(size)
                self._compiled[size] = Requests(CORE.compile_model(model, "CPU", self._settings)), outputs
        run, outputs = self._compiled[size]
        padded = torch.cat([pixels, pixels[:1].expand(-len(pixels) % self._batch, -1, -1, -1)])
        padded = padded.round().to(torch.uint8) if self.takes_bytes else padded
        joined = run(padded.permute(0, 2, 3, 1) if self._channels_last else padded)[: len(pixels)]
        return joined[:, :outputs], joined[:, outputs:]

    def multiply_adds(self, size: Size) -> float:
        total = 0
        for layer in self._reshaped(size).get_ordered_ops():
            if layer.get_type_name() in (*_LINEAR, "GroupConvolution") and layer.output(0).partial_shape.is_static:
                first, weights = list(layer.input_value(0).shape), layer.input_value(1).shape
                result = layer.output(0).shape
                is_product = layer.get_type_name() == "MatMul"
                total += math.prod(result) * (first[-1] if is_product else math.prod(weights) // result[1])
        return total / self._batch

    def _reshaped(self, size: Size) -> Any:
        model = self._model.clone()
        image = [*size, self.channels] if self._channels_last else [self.channels, *size]
        model.reshape([self._batch, *image])
        return model

    def _prepared(self, size: Size) -> tuple[Any, int]:
        """Return a model of fixed shapes that gives the scores with the features appended, and the scores' count."""
        model = self._reshaped(size)
        chosen = next((one for one in model.outputs if "logits" in one.names), model.outputs[0])
        scores = chosen.node.input_value(0)
        if scores.partial_shape.is_dynamic or math.prod(scores.shape) // self._batch not in (*scores.shape, 1):
            raise StablettaError(
                f"{self._name} gives {scores.partial_shape}, not [images, classes]: it is no classifier."
            )
        outputs = math.prod(scores.shape) // self._batch
        last = _past(scores, _RESHAPING).node
        if last.get_type_name() == "Sigmoid" and outputs > 1:
            raise multi_label(self._name)
        if last.get_type_name() in ("Softmax", "LogSoftmax", "Sigmoid"):
            scores = last.input_value(0)
        head = _past(scores, (*_RESHAPING, "Add", "Multiply")).node
        is_head = head.get_type_name() in _LINEAR and math.prod(head.output(0).shape) == self._batch * outputs
        parts = [scores, head.input_value(0)] if is_head and _follows_the_input(head.input_value(0)) else [scores]
        rows = [ov.opset13.convert(ov.opset13.reshape(part, [self._batch, -1], False), ov.Type.f32) for part in parts]
        return ov.Model([ov.opset13.concat(rows, 1)], model.get_parameters()), outputs


def _past(value: Any, kinds: tuple[str, ...]) -> Any:
    """Walk back along the graph, through layers of these kinds that have only constants for their other inputs."""
    while value.node.get_type_name() in kinds:
        moving = [one for one in value.node.input_values() if _follows_the_input(one)]
        if len(moving) != 1:
            break
        value = moving[0]
    return value


def _follows_the_input(value: Any) -> bool:
    waiting, seen = [value.node], set()
    while waiting:
        node = waiting.pop()
        if node.get_type_name() == "Parameter":
            return True
        if node.name not in seen and node.get_type_name() != "ShapeOf":
            seen.add(node.name)
            waiting += [one.node for one in node.input_values()]
    return False

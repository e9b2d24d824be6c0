"""Run a user's ONNX graph, on OpenVINO or else on ONNX Runtime."""

import math
import tempfile
import threading
from pathlib import Path
from typing import Any

import onnx
import torch

from stabletta.core.errors import StablettaError, first_line
from stabletta.models.conventions import multi_label
from stabletta.models.engines.base import EngineError
from stabletta.models.engines.conversion import ov
from stabletta.models.engines.openvino import CORE, Requests, settings
from stabletta.models.onnx_graphs import OnnxFile

Size = tuple[int, int]

_RESHAPING = ("Reshape", "Squeeze", "Unsqueeze", "Convert", "Identity")
_LINEAR = ("MatMul", "Convolution")


class OnnxGraph:
    """A graph that takes normalised `[B, channels, H, W]`, whatever its own layout, type and batch size."""

    engine: str
    title: str

    def __init__(self, file: OnnxFile, name: str) -> None:
        weights = {tensor.name for tensor in file.model.graph.initializer}
        inputs = [value.type.tensor_type for value in file.model.graph.input if value.name not in weights]
        shapes = [[side.dim_value if side.dim_value > 0 else None for side in one.shape.dim] for one in inputs]
        if len(shapes) != 1 or len(shapes[0]) != 4:
            found = ", ".join(str(shape).replace("None", "?") for shape in shapes)
            raise StablettaError(f"{name} must have one input, a batch of images, not {found}.")
        batch, *image = shapes[0]
        self._channels_last = image[0] not in (1, 3) and image[2] in (1, 3)
        channels, height, width = (image[2], image[0], image[1]) if self._channels_last else image
        if channels not in (1, 3, None):
            raise StablettaError(f"{name} takes {channels} input channels; stabletta reads RGB or grey pictures.")
        self._name, self._batch, self.channels, self._type = name, batch or 1, channels or 3, inputs[0].elem_type
        self.size = (height, width) if height and width else None
        """The input's height and width, or None if they are free."""
        self.takes_bytes = self._type == onnx.TensorProto.UINT8

    def __deepcopy__(self, _memo: object) -> "OnnxGraph":
        return self

    def __call__(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return scores `[B, outputs]` and features `[B, D]`. D is 0 unless the graph ends in a linear layer."""
        size = pixels.shape[2], pixels.shape[3]
        if pixels.shape[1] != self.channels or size != (self.size or size):
            raise ValueError(f"its input has {self.channels} channels and the size {self.size or 'of any picture'}")
        padded = torch.cat([pixels, pixels[:1].expand(-len(pixels) % self._batch, -1, -1, -1)])
        padded = padded.round().to(torch.uint8) if self.takes_bytes else padded
        joined, outputs = self._run(padded.permute(0, 2, 3, 1) if self._channels_last else padded, size)
        return joined[: len(pixels), :outputs], joined[: len(pixels), outputs:]

    def multiply_adds(self, size: Size) -> float:
        """Return the work of one pass, or 0 if the runtime does not show its layers."""
        return 0

    def _run(self, inputs: torch.Tensor, size: Size) -> tuple[torch.Tensor, int]:
        """Return the scores with the features appended, and the scores' count."""
        raise NotImplementedError

    def _count_of(self, shape: list[int]) -> int:
        outputs = math.prod(shape) // self._batch
        if outputs not in (*shape, 1):
            raise StablettaError(f"{self._name} gives {shape}, not [images, classes]: it is no classifier.")
        return outputs


def open_graph(file: OnnxFile, precision: str, name: str) -> OnnxGraph:
    """OpenVINO is the faster and gives features, but it lacks some layers, such as those of scikit-learn."""
    with tempfile.TemporaryDirectory() as folder:
        path, causes = file.path or Path(folder, "model.onnx"), []
        if file.path is None:
            # One file holds at most 2 GB.
            onnx.save(file.model, path, save_as_external_data=True)
        for kind in (_OnOpenVino, _OnOnnxRuntime) if precision == "fp32" else (_OnOpenVino,):
            try:
                return kind(file, name, path, precision)
            except StablettaError:
                raise
            except Exception as error:  # Each runtime has its own exceptions.
                causes.append(f"{kind.title} says: {first_line(error).replace(str(path), name).rstrip('.')}.")
    raise StablettaError(f"{name} cannot be run. {' '.join(causes)}")


class _OnOnnxRuntime(OnnxGraph):
    engine, title = "onnxruntime", "ONNX Runtime"

    def __init__(self, file: OnnxFile, name: str, path: Path, precision: str) -> None:
        import onnxruntime

        super().__init__(file, name)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def _run(self, inputs: torch.Tensor, size: Size) -> tuple[torch.Tensor, int]:
        name, kind = self._session.get_inputs()[0].name, onnx.helper.tensor_dtype_to_np_dtype(self._type)
        parts = [self._session.run(None, {name: part.numpy().astype(kind)})[0] for part in inputs.split(self._batch)]
        outputs = self._count_of(list(parts[0].shape))
        return torch.cat([torch.from_numpy(part).float().reshape(-1, outputs) for part in parts]), outputs


class _OnOpenVino(OnnxGraph):
    engine, title = "openvino-onnx", "OpenVINO"

    def __init__(self, file: OnnxFile, name: str, path: Path, precision: str) -> None:
        super().__init__(file, name)
        try:
            self._settings = settings(precision)
        except EngineError as error:
            raise StablettaError(f"{name} cannot run in {precision}: {error}.") from error
        self._model = CORE.read_model(path, config={"ENABLE_MMAP": False})
        self._compiled: dict[Size, tuple[Requests, int]] = {}
        self._lock = threading.Lock()
        if self.size:
            self._compile(self.size)

    def _run(self, inputs: torch.Tensor, size: Size) -> tuple[torch.Tensor, int]:
        run, outputs = self._compile(size)
        return run(inputs), outputs

    def _compile(self, size: Size) -> tuple[Requests, int]:
        with self._lock:
            if size not in self._compiled:
                model, outputs = self._prepared(size)
                self._compiled[size] = Requests(CORE.compile_model(model, "CPU", self._settings)), outputs
        return self._compiled[size]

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
        """Return a model of fixed shapes, and the scores' count. They are taken before any final activation."""
        model = self._reshaped(size)
        scores = model.outputs[0].node.input_value(0)
        if scores.partial_shape.is_dynamic:
            raise EngineError(f"The shape of its output, {scores.partial_shape}, is not fixed")
        outputs = self._count_of(list(scores.shape))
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

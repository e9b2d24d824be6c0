"""Read an ONNX file with its weights, and cut it down to the one output that holds the class scores."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from stabletta.core.errors import StablettaError
from stabletta.models.classifier import gives_nan

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
_SCORING = {"Gemm", "MatMul", "Softmax", "LogSoftmax", "LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"}
_AFTER_SCORING = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Cast", "Add", "Sigmoid", "Normalizer"),
    *("QuantizeLinear", "DequantizeLinear"),
}
_NAMES_SCORES = re.compile("logit|prob|score|pred|softmax|class", re.IGNORECASE)
_NAMES_OTHERS = re.compile("embed|feat|hidden|pool|aux", re.IGNORECASE)


@dataclass(frozen=True)
class OnnxFile:
    model: onnx.ModelProto
    """It holds all its weights, and has one output."""
    path: Path | None
    """The file, if a runtime can read just this model from it."""
    fingerprint: str
    parameter_count: int
    class_names: list[str]
    """Those of its ZipMap, if it had one."""
    rescales_itself: bool

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.model.metadata_props}


@dataclass(frozen=True)
class _Output:
    name: str
    value: onnx.ValueInfoProto
    """The tensor itself or, for a ZipMap, the one that goes into it."""
    class_names: list[str]

    @property
    def shape(self) -> list[int | None]:
        return [side.dim_value or None for side in self.value.type.tensor_type.shape.dim[1:]]

    @property
    def width(self) -> int | None:
        return math.prod(self.shape) if self.shape and all(self.shape) else None  # type: ignore[arg-type]

    def __str__(self) -> str:
        return self.name + (f" ({self.width:,} values)" if self.width else "")


def read_onnx(path: Path, name: str, output: str | None, classes: int | None) -> OnnxFile:
    """`output` names the scores. Without it they are looked for, and the number of `classes` helps if it is known."""
    model = _parsed(path)
    apart = [tensor for tensor in _tensors(model.graph) if uses_external_data(tensor)]
    for tensor in apart:
        _take_in(tensor, path, name)
    fingerprint, count = _weighed(model, name)
    outputs = [_unzipped(model.graph, value) for value in model.graph.output]
    chosen = _scores_among(outputs, model.graph, name, output, classes)
    is_changed = list(model.graph.output) != [chosen.value]
    if is_changed:
        _keep_only(model.graph, chosen.value)
    return OnnxFile(
        model,
        None if apart or is_changed else path,
        fingerprint,
        count,
        chosen.class_names,
        _rescales_levels(model.graph),
    )


def weight_files(path: Path) -> list[str]:
    """Return the files in which a graph keeps its weights, relative to its folder."""
    tensors = filter(uses_external_data, _tensors(_parsed(path).graph))
    return sorted({_location(tensor, path) for tensor in tensors})


def _rescales_levels(graph: onnx.GraphProto) -> bool:
    """Tell whether the graph begins by dividing by about 255, 127.5 or a std in levels, as Keras's Rescaling does."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    pixels = {value.name for value in graph.input} - constants.keys()
    for node in (node for node in graph.node if pixels.intersection(node.input)):
        factors = [constants[name] for name in node.input if name in constants and constants[name].data_type]
        if node.op_type in ("Mul", "Div") and factors:
            sizes = np.abs(onnx.numpy_helper.to_array(factors[0]).astype(float)).clip(min=1e-9)
            divisors = sizes if node.op_type == "Div" else 1 / sizes
            return bool(((divisors > 40) & (divisors < 300)).all())
        if node.op_type in ("Transpose", "Cast", "Identity", "Sub", "Add", "Slice", "Gather", "Resize", "Reshape"):
            pixels.update(node.output)
    return False


def _parsed(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise StablettaError(f"Cannot load {path.name}: it is cut short, or is no ONNX file.") from error


def _location(tensor: TensorProto, graph: Path) -> str:
    location = PurePosixPath(ExternalDataInfo(tensor).location.replace("\\", "/"))
    if location.is_absolute() or ".." in location.parts or ":" in str(location):
        raise StablettaError(f"{graph.name} asks for weights from outside its folder, which are not read.")
    return str(location)


def _take_in(tensor: TensorProto, graph: Path, name: str) -> None:
    """Read weights from a second file. ONNX's own reader refuses links, of which the Hub's cache is made."""
    where, file = ExternalDataInfo(tensor), graph.parent / _location(tensor, graph)
    if not file.is_file():
        raise StablettaError(f"{name} keeps its weights in {where.location}, which is not beside it.")
    with file.open("rb") as weights:
        weights.seek(where.offset or 0)
        tensor.raw_data = weights.read(where.length or -1)
    if len(tensor.raw_data) < (where.length or 0):
        raise StablettaError(f"{name} keeps its weights in {where.location}, which is cut short.")
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def _inner_graphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in _inner_graphs(node):
            yield from _tensors(inner)


def _weighed(model: onnx.ModelProto, name: str) -> tuple[str, int]:
    """Return a hash of the layers and weights, and how many weights there are."""
    digest, count = hashlib.sha256(), 0
    for node in model.graph.node:
        digest.update(node.SerializeToString())
    for initializer in model.graph.initializer:
        weights = onnx.numpy_helper.to_array(initializer)
        # OpenVINO's ReLU turns NaN into 0, so the scores would look sound.
        if weights.dtype.kind == "f" and np.isnan(weights).any():
            raise gives_nan(name)
        digest.update(weights.tobytes())
        count += weights.size
    return digest.hexdigest()[:16], count


def _unzipped(graph: onnx.GraphProto, value: onnx.ValueInfoProto) -> _Output:
    """A ZipMap, as scikit-learn's and Custom Vision's graphs end in, turns the scores into a map by class."""
    makers = {output: node for node in graph.node for output in node.output}
    node = makers.get(value.name)
    while node is not None and node.op_type == "Identity":
        node = makers.get(node.input[0])
    if node is None or node.op_type != "ZipMap":
        return _Output(value.name, value, [])
    names = [text.decode() for one in node.attribute for text in one.strings]
    names += [str(number) for one in node.attribute for number in one.ints]
    return _Output(value.name, onnx.helper.make_tensor_value_info(node.input[0], TensorProto.FLOAT, None), names)


def _scores_among(
    outputs: Sequence[_Output], graph: onnx.GraphProto, name: str, wanted: str | None, classes: int | None
) -> _Output:
    listed = ", ".join(map(str, outputs))
    if wanted is not None:
        found = [one for one in outputs if one.name == wanted]
        if not found:
            raise StablettaError(f"{name} has no output {wanted!r}. Its outputs are {listed}.")
        return found[0]
    # Each sign leaves the outputs that show it, if any does. The surest come first.
    signs: list[Callable[[_Output], object]] = [
        lambda one: one.value.type.tensor_type.elem_type in _FLOATS,
        lambda one: sum(side != 1 for side in one.shape) <= 1,
        lambda one: one.name == "logits" or one.class_names,
        lambda one: classes and one.width == classes,
        lambda one: _ends_in_scoring(graph, one.value.name),
        lambda one: not any(one.value.name in _needed(graph, other.value.name) for other in left if other is not one),
        lambda one: not _NAMES_OTHERS.search(one.name),
        lambda one: _NAMES_SCORES.search(one.name),
    ]
    left = list(outputs)
    for sign in signs if len(left) > 1 else ():
        left = [one for one in left if sign(one)] or left
    if len(left) != 1:
        raise StablettaError(f"Which output of {name} holds the class scores: {listed}? Name it with --output.")
    return left[0]


def _ends_in_scoring(graph: onnx.GraphProto, value: str) -> bool:
    makers = {output: node for node in graph.node for output in node.output}
    node = makers.get(value)
    while node is not None and node.op_type in _AFTER_SCORING:
        moving = (makers[one] for one in node.input if one in makers and makers[one].op_type != "Constant")
        node = next(moving, None)
    return node is not None and node.op_type in _SCORING


def _needed(graph: onnx.GraphProto, value: str) -> set[str]:
    """Return the names of this value and of all that it is computed from. A graph lists its layers in order."""
    needed = {value}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(_inputs(node))
    return needed - {""}


def _inputs(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for inner in _inner_graphs(node):
        yield from (name for own in inner.node for name in _inputs(own))


def _keep_only(graph: onnx.GraphProto, output: onnx.ValueInfoProto) -> None:
    """Drop the other outputs, and the layers that only they need, which a runtime may not know."""
    kept = onnx.ValueInfoProto()
    kept.CopyFrom(output)
    needed = _needed(graph, kept.name)
    for at in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[at].output):
            del graph.node[at]
    del graph.output[:]
    graph.output.append(kept)

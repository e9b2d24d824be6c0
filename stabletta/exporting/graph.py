"""A recipe as one ONNX graph, from the model's usual crop or a whole photo to probabilities and `sure`."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

import stabletta
from stabletta.core.errors import StablettaError, first_line
from stabletta.core.paths import example_photos
from stabletta.exporting.cutting import cut_in_graph
from stabletta.imaging.framing import Batch, Framing
from stabletta.imaging.images import load_image, to_tensor
from stabletta.inference.pipeline import Pipeline
from stabletta.inference.recipe import Recipe
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.methods.learned.restraint import Restraint
from stabletta.models.model import Model
from stabletta.models.passes import Passes
from stabletta.models.preprocessing import from_fields

METADATA_FORMAT = 1
_OPSET = 17
_TOLERANCE = 2e-3
_OUTPUTS = ["probabilities", "sure"]
_SCRIPT = Path(__file__).with_name("standalone.py")


def graph_files(
    recipe: Recipe, model: Model, name: str, metadata_name: str, whole_photo: bool
) -> tuple[list[bytes], list[str]]:
    """Return the graph, its metadata and its script, which knows the two by these names, and sentences about them."""
    import onnx

    graph, photos = _Graph(recipe, model), list(map(load_image, example_photos()[:3]))
    pixels = Batch.cut(photos, [graph.usual]).pixels(graph.usual)
    # Tracing can freeze a size or a branch, so the graph is checked on other sizes than it was traced with.
    if whole_photo:
        traced, probe = _WholePhoto(graph), to_tensor(photos[1]).permute(1, 2, 0)[7:].contiguous()
        exported = _traced(traced, to_tensor(photos[0]).permute(1, 2, 0), "photo", {"photo": {0: "height", 1: "width"}})
        # Pillow's rounding is left out of this check, which is of the tracing.
        expected = traced(probe)[0]
    else:
        exported = _traced(graph, pixels[:2], "pixels", {one: {0: "batch"} for one in ("pixels", *_OUTPUTS)})
        probe, expected = pixels, graph(pixels)[0]
    written = onnx.load_from_string(exported)
    for output, shape in zip(written.graph.output, ([len(recipe.class_names)], []), strict=True):
        described = [1 if whole_photo else "batch", *shape]
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, output.type.tensor_type.elem_type, described))
    metadata = _metadata(recipe, "photo" if whole_photo else "pixels")
    written.producer_name, written.producer_version = "stabletta", stabletta.__version__
    onnx.helper.set_model_props(written, {key: json.dumps(value) for key, value in metadata.items()})
    content = written.SerializeToString()
    _require_agreement(content, probe, expected)
    script = _SCRIPT.read_text().replace('"MODEL"', ascii(name)).replace('"METADATA"', ascii(metadata_name))
    files = [content, json.dumps(metadata, indent=1).encode(), script.encode()]
    given = (
        "photo, uint8 [H, W, 3]" if whole_photo else "pixels, float32 [B, 3, {}, {}] in 0..1".format(*graph.usual.size)
    )
    told = [f"It takes {given}, and gives {len(recipe.class_names):,} probabilities and sure for each picture."]
    if _calibration(recipe).threshold is None:
        told.append(
            "This recipe marks nothing sure, so that output is always false. Its report says what would change that."
        )
    return files, told


class _FloatBatch(Batch):
    """Holds floats as they are, where a batch holds eight bits."""

    def pixels(self, framing: Framing, device: torch.device | None = None) -> torch.Tensor:
        return self.crops[framing]


class _Graph(nn.Module):
    """The recipe's own pipeline, on PyTorch's plain layers so that it can be traced.

    It runs on the CPU, since a GPU's convolutions round to TF32 and would then disagree with the written graph.
    """

    def __init__(self, recipe: Recipe, model: Model) -> None:
        super().__init__()
        subject = recipe.chain.subject(model).eager_on(torch.device("cpu"))
        self.usual, self._pipeline = subject.lead.framing, Pipeline(subject, recipe.chain)
        # Weights that the tracer does not know as parameters are written once for each view.
        blank = Passes(_FloatBatch({self.usual: torch.zeros(1, 3, *self.usual.size)}, [0]))
        step = self._pipeline(blank).step
        adapted = [own.classifier() for own in step.own] if step else []
        self.networks = nn.ModuleList(one.network for one in (*subject.members, *adapted, self._pipeline.standing))

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self._pipeline(Passes(_FloatBatch({self.usual: pixels}, [0] * len(pixels)))).outputs
        probabilities = outputs.logits.softmax(-1)
        return probabilities, outputs.extras.get("sure", probabilities[:, 0] < 0)


class _WholePhoto(nn.Module):
    def __init__(self, graph: _Graph) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, photo: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.graph.forward(cut_in_graph(photo, self.graph.usual)[None] / 255)


def _traced(graph: nn.Module, example: torch.Tensor, name: str, free: dict[str, dict[int, str]]) -> bytes:
    names: dict[str, Any] = {"input_names": [name], "output_names": _OUTPUTS}
    file: Any = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                graph.eval(), (example,), file, opset_version=_OPSET, dynamic_axes=free, dynamo=False, **names
            )
    except Exception as error:  # Tracing fails in many ways.
        raise StablettaError(f"This recipe's model or views cannot be written as ONNX: {first_line(error)}") from error
    return bytes(file.getvalue())


def _require_agreement(exported: bytes, given: torch.Tensor, expected: torch.Tensor) -> None:
    """Run the graph where its users will."""
    import onnxruntime

    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    probabilities = session.run(None, {session.get_inputs()[0].name: given.numpy()})[0]
    if not (torch.from_numpy(probabilities) - expected).abs().max() <= _TOLERANCE:
        raise StablettaError("The traced graph does not give the recipe's answers, so nothing was written.")


def _calibration(recipe: Recipe) -> Calibrated:
    return next((stage for stage in recipe.chain.methods if isinstance(stage, Calibrated)), Calibrated())


def _metadata(recipe: Recipe, given: str) -> dict[str, Any]:
    # Where classes lack labels, a program that read the threshold in place of `sure` would pass wrong answers.
    is_wary = any(isinstance(one, Restraint) and one.wary for one in recipe.chain.methods)
    threshold, own = None if is_wary else _calibration(recipe).threshold, recipe.members[0].preprocessing
    # The normalisation and the order of the channels are inside the graph.
    preprocessing = {key: own[key] for key in ("size", "resize", "interpolation", "pad_to_square", "cover")}
    preprocessing |= {"mean": [0, 0, 0], "std": [1, 1, 1]}
    border = from_fields(own).framing.border
    found = {"format": METADATA_FORMAT, "input": given, "class_names": recipe.class_names, "threshold": threshold}
    return found | {"preprocessing": preprocessing, "border": border, "steps": recipe.steps}

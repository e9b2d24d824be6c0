"""A recipe as one ONNX graph, from the model's usual crop to calibrated probabilities."""

import io
import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

import stabletta
from stabletta.core.errors import StablettaError, first_line, warn
from stabletta.core.paths import example_photos
from stabletta.core.storage import write_bytes
from stabletta.imaging.framing import Batch, Framing
from stabletta.imaging.images import load_image
from stabletta.inference.pipeline import Pipeline
from stabletta.inference.recipe import Recipe
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.methods.learned.restraint import Restraint
from stabletta.models.loading import load
from stabletta.models.model import Model
from stabletta.models.passes import Passes

_OPSET = 17
_TOLERANCE = 2e-3


def export(recipe: Recipe | str | os.PathLike[str], path: str | os.PathLike[str], model: Model | None = None) -> None:
    """Write a recipe as one ONNX graph, which runs without stabletta.

    Its input is `pixels`, float32 `[B, 3, H, W]` in 0..1, and its output is `probabilities`, `[B, C]`. Its metadata
    holds the class names, the preprocessing and the threshold of a sure answer.

    Args:
        recipe: A recipe from `tune`, or its file.
        path: The file to write. Its name must end in `.onnx`.
        model: The recipe's model, if it is loaded already.

    Raises:
        StablettaError: The recipe needs a whole set of images, its model cannot be traced, or the graph's answers
            differ from the recipe's. Nothing is written then.

    Example:
        >>> stabletta.export("recipe.json", "model.onnx")
        >>> import onnx
        >>> [output.name for output in onnx.load("model.onnx").graph.output]
        ['probabilities']
    """
    import onnx

    recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
    require_exportable(recipe, Path(path))
    model = model or recipe.model()
    recipe.require_fits(model)
    graph = _Graph(recipe, model)
    pixels = Batch.cut(map(load_image, example_photos()[:3]), [graph.usual]).pixels(graph.usual)
    exported = onnx.load_from_string(_traced(graph, pixels[:2]))
    exported.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(recipe.class_names)
    exported.producer_name, exported.producer_version = "stabletta", stabletta.__version__
    onnx.helper.set_model_props(exported, {key: json.dumps(value) for key, value in _metadata(recipe).items()})
    content = exported.SerializeToString()
    _require_agreement(content, pixels, graph(pixels))
    write_bytes(Path(path), content)


def require_exportable(recipe: Recipe, path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise StablettaError(f"export writes an ONNX graph, so its name must end in .onnx, which {path} does not.")
    waiting = next((stage for stage in recipe.chain.set_stages if stage.reach != "image"), None)
    if waiting:
        raise StablettaError(
            f"{waiting.name} needs the whole set of images, so this recipe cannot be exported. "
            "Run tune with --per-image, which leaves such stages out."
        )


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
        self.networks = nn.ModuleList(one.network for one in (*subject.members, *adapted))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._pipeline(Passes(_FloatBatch({self.usual: pixels}, [0] * len(pixels)))).outputs.logits.softmax(-1)


def _traced(graph: _Graph, example: torch.Tensor) -> bytes:
    free = {"pixels": {0: "batch"}, "probabilities": {0: "batch"}}
    names: dict[str, Any] = {"input_names": ["pixels"], "output_names": ["probabilities"]}
    file: Any = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                graph.eval(), (example,), file, opset_version=_OPSET, dynamic_axes=free, dynamo=False, **names
            )
    except Exception as error:  # Tracing fails in many ways.
        raise StablettaError(f"This recipe's model or views cannot be written as ONNX: {first_line(error)}") from error
    return bytes(file.getvalue())


def _require_agreement(exported: bytes, pixels: torch.Tensor, expected: torch.Tensor) -> None:
    """Run the graph on another number of images than was traced, since tracing can freeze a size or a branch."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "graph.onnx")
        file.write_bytes(exported)
        difference = load(file, device="cpu", precision="fp32")(pixels).softmax(-1) - expected
    if not difference.abs().max() <= _TOLERANCE:
        raise StablettaError("The traced graph does not give the recipe's answers, so nothing was written.")


def _metadata(recipe: Recipe) -> dict[str, Any]:
    calibrated = next((stage for stage in recipe.chain.methods if isinstance(stage, Calibrated)), Calibrated())
    threshold = calibrated.threshold
    if threshold is not None and any(isinstance(one, Restraint) and one.wary for one in recipe.chain.methods):
        threshold = None
        warn("Confidence alone cannot tell this recipe's sure answers, as classes lack labels, so it has no threshold.")
    # The normalisation is inside the graph.
    preprocessing = {**recipe.members[0].preprocessing, "mean": [0, 0, 0], "std": [1, 1, 1]}
    found = {"class_names": recipe.class_names, "threshold": threshold, "preprocessing": preprocessing}
    return found | {"steps": recipe.steps}

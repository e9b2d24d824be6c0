"""`export`: a recipe as files for other code."""

import json
from pathlib import Path

from stabletta.core.errors import StablettaError
from stabletta.core.overwriting import require_safe
from stabletta.core.paths import PathLike
from stabletta.core.storage import write_bytes
from stabletta.exporting.graph import graph_files
from stabletta.exporting.weights import WEIGHT_SUFFIXES, about_bare, weight_file
from stabletta.inference.preprocessing.conventions import in_words
from stabletta.inference.recipe import Recipe
from stabletta.models.model import Model
from stabletta.models.preprocessing import as_fields
from stabletta.models.sources import PREPROCESSING_FORMAT, preprocessing_file


def export(
    recipe: Recipe | PathLike, path: PathLike, model: Model | None = None, *, whole_photo: bool = False
) -> list[str]:
    """Write a recipe as an ONNX graph or as weights, which run without stabletta.

    A graph holds the whole recipe. Its input is `pixels`, float32 `[B, 3, H, W]` in 0..1, and its outputs are
    `probabilities` and `sure`. Its metadata and a script that runs it are written beside it. Weights have the keys of
    the model's own file, and hold as much of the recipe as one network can. The class names and the
    preprocessing are written beside them.

    Args:
        recipe: A recipe from `tune`, or its file.
        path: The file to write. Its name ends in `.onnx`, `.safetensors`, `.pth` or `.pt`.
        model: The recipe's model, if it is loaded already.
        whole_photo: Put the resize and the crop into the graph. Its input is then `photo`, uint8 `[H, W, 3]`.

    Returns:
        Sentences that say what was written and, for weights, what they leave out and what they then score.

    Raises:
        StablettaError: The recipe or its model does not fit this kind of file, or a file of yours is in the way.
            Nothing is written then.

    Example:
        >>> told = stabletta.export("recipe.json", "model.onnx")
        >>> import onnx
        >>> [output.name for output in onnx.load("model.onnx").graph.output]
        ['probabilities', 'sure']
    """
    recipe, path = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe), Path(path)
    require_exportable(recipe, path, whole_photo)
    model = recipe.model(model)
    outputs = outputs_of(path)
    require_safe(list(outputs.items()), [Path(member.name).expanduser() for member in model.members])
    own, *beside = outputs
    if path.suffix.lower() == ".onnx":
        contents, told = graph_files(recipe, model, own.name, beside[0].name, whole_photo)
    else:
        weights, notes = weight_file(recipe, model, path.suffix.lower())
        names = "".join(f"{name}\n" for name in recipe.class_names)
        stated = {"format": PREPROCESSING_FORMAT, "preprocessing": as_fields(model.lead.preprocessing)}
        contents = [weights, names.encode(), json.dumps(stated, indent=1).encode()]
        told = [f"Like your model, it takes {in_words(model.lead.preprocessing)}.", *about_bare(recipe), *notes]
    for place, content in zip(outputs, contents, strict=True):
        write_bytes(place, content)
    return [f"Wrote {own}, with {' and '.join(file.name for file in beside)} beside it.", *told]


def outputs_of(path: Path) -> dict[Path, str]:
    """Return each file that an export to this path writes, with its kind."""
    if path.suffix.lower() == ".onnx":
        metadata, script = path.with_suffix(".metadata.json"), path.with_name(f"{path.stem}_predict.py")
        return {path: "an exported model", metadata: "a model's metadata", script: "a script"}
    names, preprocessing = path.with_suffix(".classes.txt"), preprocessing_file(path)
    return {path: "exported weights", names: "a list of classes", preprocessing: "a model's metadata"}


def require_exportable(recipe: Recipe, path: Path, whole_photo: bool) -> None:
    """Refuse what can be told without the model."""
    if path.suffix.lower() in WEIGHT_SUFFIXES:
        if whole_photo:
            raise StablettaError("--whole-photo goes with an .onnx file. Weights cannot hold a resize.")
        return
    if path.suffix.lower() != ".onnx":
        raise StablettaError(f"An export's name ends in .onnx, .safetensors, .pth or .pt, which {path} does not.")
    waiting = next((stage for stage in recipe.chain.set_stages if stage.reach != "image"), None)
    if waiting:
        raise StablettaError(
            f"{waiting.name} needs the whole set of images, so this recipe cannot become a graph. "
            "Run tune with --per-image, which leaves such stages out."
        )

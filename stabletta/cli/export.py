from pathlib import Path
from typing import Annotated

from typer import Option

from stabletta.cli.model_flags import ModelFlags
from stabletta.core.overwriting import require_safe
from stabletta.core.text import printable


def export(
    recipe: Annotated[Path, Option(help="A file from tune.")],
    out: Annotated[Path, Option(help="The file to write: an .onnx graph, or weights as .safetensors, .pth or .pt.")],
    whole_photo: Annotated[
        bool, Option("--whole-photo", help="Put the resize and crop inside the graph, which then takes any photo.")
    ] = False,
    model: Annotated[str | None, Option(help="Where the recipe's model is now, if it has moved.")] = None,
    small: Annotated[str | None, Option(help="The same for the small model of a duo.")] = None,
    *,
    flags: ModelFlags,
) -> None:
    """Write a recipe as an ONNX graph, or as weights for your own code. Neither needs stabletta."""
    from stabletta.exporting import export as exporting
    from stabletta.inference.recipe import Recipe

    loaded = Recipe.load(recipe)
    exporting.require_exportable(loaded, out, whole_photo)
    require_safe(list(exporting.outputs_of(out).items()), [recipe, *filter(None, [flags.class_names])])
    for line in exporting.export(loaded, out, loaded.model(model, small, **flags.arguments()), whole_photo=whole_photo):
        print(printable(line))

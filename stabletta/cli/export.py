from pathlib import Path
from typing import Annotated

from typer import Option

from stabletta.cli.command import Writes
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.terminal import say


def export(
    recipe: Annotated[Path, Option(help="A file from tune.")],
    out: Annotated[Path, Option(help="The .onnx file to write."), Writes("an exported model")],
    model: Annotated[str | None, Option(help="Where the recipe's model is now, if it has moved.")] = None,
    small: Annotated[str | None, Option(help="The same for the small model of a duo.")] = None,
    *,
    flags: ModelFlags,
) -> None:
    """Write a recipe as one ONNX graph, which runs without stabletta."""
    from stabletta.inference.recipe import Recipe
    from stabletta.tuning import export as exporting

    loaded = Recipe.load(recipe)
    exporting.require_exportable(loaded, out)
    exporting.export(loaded, out, loaded.model(model, small, **flags.arguments()))
    height, width = loaded.members[0].preprocessing["size"]
    say(f"Wrote {out}: from float32 [B, 3, {height}, {width}] in 0..1 to {len(loaded.class_names):,} probabilities.")

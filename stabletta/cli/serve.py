from pathlib import Path
from typing import Annotated

from typer import Option

from stabletta.cli import options
from stabletta.cli.model_flags import ModelFlags
from stabletta.core import choices


def serve(
    model: Annotated[
        str | None, Option(help="The models to offer, with commas between; the first is the default.")
    ] = None,
    recipe: Annotated[
        Path | None, Option(help="A file from tune. The app opens on its model, and leads with its answer.")
    ] = None,
    host: Annotated[str | None, Option(help="The address to listen on. Default: this machine only.")] = None,
    port: Annotated[int | None, Option(min=1, max=65535, help="Default: 7860, or the next free one.")] = None,
    stream: Annotated[Path | None, Option(help="A labelled folder for the Adapt tab to offer.")] = None,
    teacher: Annotated[
        str | None, Option(help=f"The Label tab's image-text model, or none. Default: {choices.SIGLIP}.")
    ] = None,
    features: options.Features = None,
    browser: Annotated[bool, Option("--open", help="Open the app in a browser.")] = False,
    *,
    flags: ModelFlags,
) -> None:
    """Run the app."""
    from stabletta.ui.app import launch
    from stabletta.ui.host import Host

    offered = Host.configured(options.listed(model), stream, flags.arguments(), recipe, teacher, features)
    launch(offered, host, port, browser)

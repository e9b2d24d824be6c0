from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stabletta.cli import options
from stabletta.cli.command import Writes
from stabletta.cli.terminal import progress_bar, say
from stabletta.core.errors import StablettaError
from stabletta.core.text import printable


def corrupt(
    files: Annotated[list[Path], Argument(help="Images, or folders or archives, whose class folders are kept.")],
    corruption: Annotated[str, Option(help="Names, or the groups test, held-out and all.")],
    out: Annotated[Path, Option(help="Gets CORRUPTION/SEVERITY/NAME.JPEG, as in ImageNet-C."), Writes()],
    severity: Annotated[str, Option(help="Like 3,5 or 1-5.")] = "1-5",
    keep_size: Annotated[bool, Option("--keep-size", help="Skip ImageNet-C's resize and 224 px crop.")] = False,
    allow_truncated: Annotated[bool, Option("--allow-truncated", help="Take what there is of cut-off files.")] = False,
    seed: options.Seed = 0,
    frost_textures: options.FrostTextures = None,
    device: options.Device = "auto",
) -> None:
    """Write corrupted copies of images in the layout of ImageNet-C."""
    from stabletta.core.devices import choose_device
    from stabletta.data.corrupted_copies import Export, destinations
    from stabletta.imaging.conditions import conditions

    wanted = conditions(options.listed(corruption), options.integers(severity))
    export = Export(out, wanted, keep_size, seed, frost_textures, choose_device(device), allow_truncated)
    failures: list[StablettaError] = []
    named = destinations(files, out)
    export.require_own_targets(named)
    with progress_bar("Corrupting", len(named)) as bar:
        for failure in export.write(named):
            bar.update(1)
            if failure is not None:
                failures.append(failure)
                say(f"Error: {failure}")
    print(f"Wrote {(len(named) - len(failures)) * len(wanted)} images under {printable(out)}.")
    raise typer.Exit(bool(failures))

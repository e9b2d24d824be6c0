import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from stabletta.cli import options
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.terminal import print_tables, progress_bar
from stabletta.core import choices
from stabletta.core.errors import StablettaError


def bench(
    model: options.Models = choices.DEFAULT_MODEL,
    n: options.N = 32,
    rounds: Annotated[int, Option(min=1, help="Timed calls of each path, each round on another photo.")] = 7,
    random_weights: Annotated[bool, Option("--random-weights", help="--model names timm architectures.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a path.")] = False,
    files: Annotated[
        Path | None, Option(help="Instead time stable, auto and a recipe on this folder's photos, against bare passes.")
    ] = None,
    *,
    flags: ModelFlags,
) -> None:
    """Time N views of one image on each of our paths, beside plain PyTorch and ttach."""
    import timm

    from stabletta.core.devices import device_name
    from stabletta.reporting.tables import TextTable
    from stabletta.studies.bench import Bench, random_model

    for name in options.listed(model):
        if random_weights and not timm.is_model(name.removeprefix("timm/")):
            raise StablettaError(f"timm has no architecture {name!r}. --random-weights takes names like resnet50.")
        if files is not None:
            _from_files(random_model(name) if random_weights else name, files, flags, n, rounds, as_json)
            continue
        with progress_bar("Compiling and timing", rounds) as bar:
            race = Bench(random_model(name) if random_weights else name, flags.arguments(), n)
            rows = race.run(rounds, bar.update)
        machine = device_name(race.reference.device)
        if as_json:
            print("\n".join(json.dumps({"model": name, "n": n, "device": machine, **row}) for row in rows))
            continue
        headings = ["Path", "Median ms", "Range", "Speed-up", "Peak MB", "Same top-1", "Largest gap"]
        cells = [
            [
                row["path"],
                f"{1000 * row['median']:.1f}",
                f"{1000 * row['fastest']:.1f}–{1000 * row['slowest']:.1f}",
                f"{row['ratio']:.2f}×",
                f"+{row['peak_bytes'] / 2**20:.0f}",
                *([f"{row['same_top1']:.0%}", f"{row['largest_gap']:.4f}"] if "same_top1" in row else ["other views"]),
            ]
            for row in rows
        ]
        title = f"{name} · {n} views · {machine} · {rounds} rounds · speed-up over the faster of the loop and ttach"
        print_tables([TextTable(title, headings, cells)])


def _from_files(model: Any, folder: Path, flags: ModelFlags, n: int, rounds: int, as_json: bool) -> None:
    from stabletta.core.devices import device_name
    from stabletta.imaging.images import list_images
    from stabletta.models.loading import load
    from stabletta.reporting.tables import TextTable
    from stabletta.studies.overhead import overheads

    files = [folder / name for name in list_images(folder)]
    if not files:
        raise StablettaError(f"{folder} holds no images.")
    classifier = load(model, **flags.arguments())
    with progress_bar("Compiling and timing", 1) as bar:
        rows = list(overheads(classifier, files, n, rounds, bar.update))
    machine = device_name(classifier.device)
    if as_json:
        print("\n".join(json.dumps({"model": classifier.name, "device": machine, **row}) for row in rows))
        return
    headings = ["Method", "Passes", "Photos a second", "Time over the bare passes'", "Range"]
    cells = [
        [
            row["job"],
            str(row["passes"]),
            f"{row['photos_per_second']:.1f}",
            f"{row['over_bare']:.2f}×",
            "{:.2f}–{:.2f}".format(*row["range"]),
        ]
        for row in rows
    ]
    title = f"{classifier.name} · from files to answers · {rows[0]['path']} · {machine} · {rounds} rounds"
    print_tables([TextTable(title, headings, cells)])

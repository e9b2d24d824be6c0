import json
from typing import Annotated

from typer import Option

from stabletta import choices
from stabletta.cli import options
from stabletta.cli.terminal import print_tables, progress_bar
from stabletta.errors import StablettaError


def bench(
    model: options.Models = choices.DEFAULT_MODEL,
    n: options.N = 32,
    rounds: Annotated[int, Option(min=1, help="Timed calls of each path, each round on another photo.")] = 7,
    random_weights: Annotated[bool, Option("--random-weights", help="--model names timm architectures.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a path.")] = False,
    device: options.Device = "auto",
) -> None:
    """Time N views of one image on each of our paths, beside plain PyTorch and ttach."""
    import timm

    from stabletta.benchmark import Bench, random_model
    from stabletta.evaluation.tables import TextTable
    from stabletta.models.devices import device_name

    for name in options.listed(model):
        if random_weights and not timm.is_model(name.removeprefix("timm/")):
            raise StablettaError(f"timm has no architecture {name!r}. --random-weights takes names like resnet50.")
        with progress_bar("Compiling and timing", rounds) as bar:
            race = Bench(random_model(name) if random_weights else name, device, n)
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

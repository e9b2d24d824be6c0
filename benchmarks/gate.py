"""The gate against each member, equal weights and the mixed temperatures, for both shipped pairs.

python benchmarks/gate.py PHOTOS --keep FOLDER [--limit 128] [--narrow FOLDER]

FOLDER keeps the models' logits, so that a second run needs no pass. --narrow adds clean sets of few classes.
"""

import argparse
import warnings
from functools import cache, partial
from pathlib import Path

import torch

import stabletta
from stabletta.core import seeds
from stabletta.core.choices import RESNET18, RESNET50, VIT
from stabletta.data.conditions import Data
from stabletta.data.dataset import in_pieces
from stabletta.data.loader import Loader, Request
from stabletta.imaging.conditions import CLEAN, Condition, conditions
from stabletta.methods.set_stage.gate import Gate
from stabletta.models.gate import STREAM_WINDOW
from stabletta.models.temperatures import Temperatures, duo_logits

MODELS = {"ViT-B/16": VIT, "ResNet-50": RESNET50, "ResNet-18": RESNET18}
PAIRS = [("ViT-B/16", "ResNet-50"), ("ResNet-50", "ResNet-18")]
COLUMNS = ("large", "small", "1 and 1", "mixed", "gate", "window")
NARROW_IMAGES = 400
load = cache(lambda title: stabletta.load(MODELS[title]))


def logits_under(condition: Condition, photos: Path, limit: int, keep: Path) -> dict[str, torch.Tensor]:
    """Each model's logits for a seeded sample, and the `targets`."""
    file = keep / f"{photos.name}-{limit}-{str(condition).replace(' ', '')}.pt"
    if not file.is_file():
        dataset = Data(photos).dataset()
        rows = seeds.generator("gate").permutation(len(dataset))[:limit].tolist()
        loader = Loader(dataset, [load(title).framing for title in MODELS])
        batches = [loader[Request(piece, condition)].batch for piece in in_pieces(rows, 16)]
        found = {"targets": torch.from_numpy(dataset.targets(load("ResNet-18").labels)[rows])}
        for title in MODELS:
            found[title] = torch.cat([load(title)(batch.pixels(load(title).framing)).cpu() for batch in batches])
        keep.mkdir(parents=True, exist_ok=True)
        torch.save(found, file)
    return torch.load(file)


def scores(pair: tuple[str, str], found: dict[str, torch.Tensor]) -> list[float]:
    """Top-1 for each of `COLUMNS`."""
    large, small = (found[title] for title in pair)
    members = torch.stack([large, small], 1)
    equal = stabletta.Outputs(members.mean(1), members[:, 0, :0], {"members": members})
    batches = [equal[start : start + 16] for start in range(0, len(equal), 16)]
    gated = [torch.cat(list(Gate(window).stream(batches))) for window in (0, STREAM_WINDOW)]
    logits = [large, small, equal.logits, duo_logits(large, small, mixed(pair)), *gated]
    return [100 * float((one.argmax(1) == found["targets"]).float().mean()) for one in logits]


@cache
def mixed(pair: tuple[str, str]) -> Temperatures:
    return stabletta.load_duo(*map(load, pair), fit="mixed").temperatures


def of_few_classes(found: dict[str, torch.Tensor], count: int) -> list[dict[str, torch.Tensor]]:
    parts = (torch.isin(found["targets"], classes) for classes in found["targets"].unique().split(count))
    return [{name: values[rows] for name, values in found.items()} for rows in parts]


def show(title: str, values: torch.Tensor, form: str = "8.1f") -> None:
    print(f"  {title:38}" + "".join(format(value, form) for value in values.tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=128)
    parser.add_argument("--narrow", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", stabletta.StablettaWarning)
    under = partial(logits_under, photos=arguments.photos, limit=arguments.limit, keep=arguments.keep)
    groups = {"clean": [under(CLEAN)], "15 corruptions at severity 5": list(map(under, conditions(["test"], [5])))}
    if arguments.narrow:
        narrow = logits_under(CLEAN, arguments.narrow, NARROW_IMAGES, arguments.keep)
        groups |= {f"sets of {count}, by classes": of_few_classes(narrow, count) for count in (20, 5, 1)}
    for pair in PAIRS:
        print(f"{' + '.join(pair):40}" + "".join(f"{column:>8}" for column in COLUMNS))
        for title, sets in groups.items():
            table = torch.tensor([scores(pair, found) for found in sets])
            show(title, table.mean(0))
            if len(sets) > 1:
                show("  at worst, against the better member", (table - table[:, :2].amax(1, True)).amin(0), "+8.1f")


if __name__ == "__main__":
    main()

"""Tune on labels that could fool it, and score the recipe on the images that are left.

python benchmarks/tuning_traps.py DATA [--classes K] [--per-class N | --counts N,N,...] [--copies N] [--splits 5]
    [--only-labelled-classes] [--model M --architecture A --class-names FILE]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

import stabletta
from stabletta.cli.model_flags import ModelFlags
from stabletta.core import seeds
from stabletta.core.choices import RESNET18

WELL_REPRESENTED = 20


def altered(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Turn by up to 5 degrees, crop to 85%, and change the brightness by up to 10%, as augmenting exports do."""
    left, top = random.uniform(0, 0.15, 2) * picture.size
    turned = picture.convert("RGB").rotate(random.uniform(-5, 5), Image.Resampling.BILINEAR)
    cropped = turned.crop((left, top, left + 0.85 * picture.width, top + 0.85 * picture.height))
    return ImageEnhance.Brightness(cropped).enhance(random.uniform(0.9, 1.1))


def fill(folder: Path, arguments: argparse.Namespace, random: np.random.Generator) -> set[Path]:
    """Put the labelled images in class folders, and return their originals. `--counts` go by the folders' names."""
    classes = sorted(arguments.data.iterdir())
    counts = arguments.counts or [arguments.per_class] * len(classes)
    taken = set()
    for at in random.permutation(len(classes))[: arguments.classes]:
        (folder / classes[at].name).mkdir()
        for file in random.permutation(sorted(classes[at].iterdir()))[: counts[at]]:
            taken.add(file)
            if not arguments.copies:
                shutil.copyfile(file, folder / classes[at].name / file.name)
            for _ in range(arguments.copies):
                altered(Image.open(file), random).save(folder / classes[at].name / f"{random.bytes(8).hex()}.jpg")
    return taken


def figures(recipe: stabletta.Recipe, files: list[Path], labelled: dict[str, int]) -> dict[str, float]:
    """Score the files. `labelled` has the number of pictures that each class was tuned on."""
    answers, names = stabletta.predict(files, recipe=recipe), np.array([file.parent.name for file in files])
    targets = np.array([answers[0].labels.find(name) for name in names])
    right, was_right = (
        np.array([one.index for one in own]) == targets for own in (answers, [a.plain for a in answers])
    )
    sure, seen = np.array([one.sure for one in answers]), np.isin(names, list(labelled))
    large = [name for name, count in labelled.items() if count >= WELL_REPRESENTED and name in names]
    found = {
        "claimed": recipe.measured["top1"],
        "fresh": right[seen].mean(),
        "plain": was_right[seen].mean(),
        "sure": sure[seen].mean(),
        "wrong when sure": (sure & ~right)[seen].sum() / max(sure[seen].sum(), 1),
        "worst class": min((right.astype(int) - was_right)[names == name].mean() for name in set(names[seen])),
    }
    if large:
        found["most wrong and sure"] = max((sure & ~right)[names == name].mean() for name in large)
    if not seen.all():
        found["others against plain"] = (right.astype(int) - was_right)[~seen].mean()
        found["others wrong and sure"] = (sure & ~right)[~seen].mean()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="one folder for each class")
    parser.add_argument("--model", default=RESNET18)
    parser.add_argument("--architecture")
    parser.add_argument("--class-names", type=Path)
    parser.add_argument("--classes", type=int, help="how many classes get labels; by default all")
    parser.add_argument("--per-class", type=int, default=20)
    parser.add_argument("--counts", type=lambda text: list(map(int, text.split(","))))
    parser.add_argument("--copies", type=int, default=0, help="tune on so many altered copies of each picture")
    parser.add_argument("--only-labelled-classes", action="store_true")
    parser.add_argument("--splits", type=int, default=5)
    arguments = parser.parse_args()
    model = stabletta.load(arguments.model, **ModelFlags(arguments.architecture, arguments.class_names).arguments())
    for seed in range(arguments.splits):
        with tempfile.TemporaryDirectory() as folder:
            taken = fill(Path(folder), arguments, seeds.generator("traps", seed))
            recipe = stabletta.tune(folder, model, minutes=0, only_labelled_classes=arguments.only_labelled_classes)
        names, counts = np.unique([file.parent.name for file in taken], return_counts=True)
        found = figures(recipe, sorted(set(arguments.data.glob("*/*")) - taken), dict(zip(names, counts, strict=True)))
        line = ", ".join(f"{name} {100 * value:.1f}" for name, value in found.items())
        print(
            f"{recipe.measured['different_images']} of {len(taken)} pictures, {line}: {recipe.chain.name}", flush=True
        )


if __name__ == "__main__":
    main()

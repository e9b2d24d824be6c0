"""Teach a model on the first half of each class's files, with their labels hidden, and score it on the second half.

python benchmarks/teaching.py FOLDER=MODEL... --labels 0 100 [--checks N] [--classes N] [--budget 1] --keep FOLDER

A MODEL is a ResNet-18 in MODEL.safetensors, with its classes in MODEL.txt. `label` chooses the labels in rounds of 20.
With --classes, the first half holds only so many of the classes. --keep gets the halves, the recipes and the exports.
"""

import argparse
import csv
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import stabletta
from stabletta.core import seeds


def halves(data: Path, folder: Path, classes: int | None) -> tuple[dict[str, str], list[Path]]:
    """Link the first half into a flat folder, under names that tell nothing. Return its truth, and the second half."""
    names, truth, second = sorted(path.name for path in data.iterdir()), {}, []
    taught = seeds.generator("classes").permutation(names)[:classes]
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        files = sorted((data / name).iterdir())
        second += files[len(files) // 2 :]
        for file in files[: len(files) // 2] if name in taught else ():
            link = folder / f"{seeds.address(name, file.name):x}{file.suffix}"
            truth[link.name] = name
            if not link.exists():
                link.symlink_to(file.resolve())
    return truth, second


def write_labels(folder: Path, model: object, truth: dict[str, str], count: int, checks: int, table: Path) -> None:
    result, labels = stabletta.label(folder, model, ask=20), {}
    for _ in range(count // 20):
        labels |= {file: truth[file] for file in result.to_learn}
        result = result.with_labels(labels, ask=20)
    labels |= {file: truth[file] for file in result.with_labels({}, check=checks).to_check}
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("file", "label"), *labels.items()])


def report(data: Path, name: str, count: int, arguments: argparse.Namespace) -> None:
    folder = arguments.keep / f"{data.name}-{arguments.classes or 'all'}"
    truth, second = halves(data, folder, arguments.classes)
    stem, classes = f"{folder}-{count}-{arguments.checks}", Path(f"{name}.txt").read_text().splitlines()
    model = stabletta.load(f"{name}.safetensors", architecture="resnet18", labels=classes)
    command = ["tune", folder, "--model", f"{name}.safetensors", "--architecture", "resnet18"]
    command += ["--class-names", f"{name}.txt", "--budget", arguments.budget, "--minutes", arguments.minutes]
    if count or arguments.checks:
        write_labels(folder, model, truth, count, arguments.checks, Path(f"{stem}.csv"))
        command += ["--labels", f"{stem}.csv"]
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "stabletta", *map(str, command), "--out", f"{stem}.json"], check=True, stdout=sys.stderr
    )
    minutes, recipe = (time.perf_counter() - began) / 60, stabletta.Recipe.load(f"{stem}.json")
    answers, right = stabletta.predict(second, recipe=recipe), np.array([file.parent.name for file in second])
    found = {"plain": [one.plain.label for one in answers], "recipe": [one.label for one in answers]}
    if recipe.chain.name.removeprefix("taught+") != "plain+calibrated+familiar":
        found["bare"] = [one.label for one in stabletta.predict(second, recipe.bare(model), "plain")]
    groups = {"": np.isin(right, list(truth.values()))}
    groups |= {" other classes:": ~groups[""]} if arguments.classes else {}
    line = f"{data}, {len(truth)} pictures, {count} labels, {arguments.checks} checks:"
    for title, rows in groups.items():
        line += title + "".join(f" {key} {100 * (own == right)[rows].mean():.1f}," for key, own in found.items())
    if recipe.measured["top1"] is not None:
        sure = np.array([one.sure for one in answers])
        wrong = (found["recipe"] != right)[sure].sum() / max(sure.sum(), 1)
        line += f" claimed {100 * recipe.measured['top1']:.1f}, sure {sure.mean():.0%}, of those wrong {wrong:.1%},"
    print(f"{line} {minutes:.1f} min, {recipe.chain.name}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--labels", type=int, nargs="+", default=[0])
    parser.add_argument("--checks", type=int, default=0)
    parser.add_argument("--classes", type=int)
    parser.add_argument("--budget", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--keep", type=Path, required=True)
    chosen = parser.parse_args()
    for task, model_name in (one.split("=") for one in chosen.tasks):
        for labels in chosen.labels:
            report(Path(task), model_name, labels, chosen)

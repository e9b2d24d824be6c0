"""Tune without training on a random half of some labelled images and score the recipe on the other.

python benchmarks/tuning.py DATA [--splits 5] [--clips FOLDER] [--time] [--only-labelled-classes]
    [--model M --architecture A --class-names FILE]
"""

import argparse
import csv
import statistics
import tempfile
import time
from pathlib import Path

import stabletta
from stabletta.cli.model_flags import ModelFlags
from stabletta.core import seeds
from stabletta.core.choices import RESNET18
from stabletta.core.paths import scratch_cache
from stabletta.data.conditions import Data
from stabletta.models.classifier import Classifier
from stabletta.video.reading import read_frames


def halves(data: Path, seed: int, folder: Path) -> list[Path]:
    """Two folders of links, each with its table of labels."""
    dataset = Data(data).dataset()
    order = seeds.generator("halves", seed).permutation(len(dataset)).tolist()
    for name, rows in (("tune", order[: len(order) // 2]), ("score", order[len(order) // 2 :])):
        (folder / name).mkdir()
        with (folder / name / "labels.csv").open("w", newline="") as file:
            for row in rows:
                (link := folder / name / f"image{row}.jpg").symlink_to((data / dataset.names[row]).resolve())
                csv.writer(file).writerow([link.name, dataset.classes[row]])
    return [folder / "tune", folder / "score"]


def print_times(data: Path, model: Classifier) -> None:
    def seconds(job: object, *arguments: object, **options: object) -> float:
        started = time.perf_counter()
        job(data, model, *arguments, **options)
        return time.perf_counter() - started

    def plain() -> float:
        with scratch_cache("store"):
            return seconds(stabletta.evaluate, "plain")

    before = plain()
    with scratch_cache("store"):
        first, second = seconds(stabletta.tune, minutes=0), seconds(stabletta.tune, minutes=0, max_error=0.1)
    after = plain()
    print(f"plain {before:.1f} s, tune {first:.1f} s, tune again {second:.1f} s, plain {after:.1f} s")
    costs = first / min(before, after), second / min(before, after)
    print("tune takes as long as {:.1f} plain evaluations, and {:.1f} when its passes are stored".format(*costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=RESNET18)
    parser.add_argument("--architecture")
    parser.add_argument("--class-names", type=Path)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--clips", type=Path, help="videos of other things, none of which should be sure")
    parser.add_argument("--only-labelled-classes", action="store_true")
    parser.add_argument("--time", action="store_true", help="time one search against a plain evaluation instead")
    arguments = parser.parse_args()
    model = stabletta.load(arguments.model, **ModelFlags(arguments.architecture, arguments.class_names).arguments())
    if arguments.time:
        with tempfile.TemporaryDirectory() as folder:
            print_times(halves(arguments.data, 0, Path(folder))[0], model)
        return
    gains = []
    for seed in range(arguments.splits):
        with tempfile.TemporaryDirectory() as folder:
            first, second = halves(arguments.data, seed, Path(folder))
            recipe = stabletta.tune(first, model, minutes=0, only_labelled_classes=arguments.only_labelled_classes)
            plain, run = stabletta.evaluate(second, model, recipe=recipe).runs
        gains.append(gain := 100 * (run["top1"] - plain["top1"]))
        low, high = (100 * end for end in recipe.measured["interval"])
        line = f"plain {100 * plain['top1']:.1f}, gain {gain:+.1f}, reported [{low:+.1f}, {high:+.1f}]"
        line += f", ECE {plain['ece']:.3f} to {run['ece']:.3f}"
        line += f", sure {run['sure_share']:.0%}, of those wrong {run['sure_error'] or 0:.1%}"
        if arguments.clips:
            frames = (frame.image for clip in sorted(arguments.clips.glob("*.mp4")) for frame in read_frames(clip))
            unsure = statistics.fmean(not one.sure for one in stabletta.predict(frames, model, recipe=recipe))
            line += f", frames not sure {unsure:.1%}"
        print(f"{line}: {recipe.chain.name}", flush=True)
    print(f"Mean gain {statistics.fmean(gains):+.1f}")


if __name__ == "__main__":
    main()

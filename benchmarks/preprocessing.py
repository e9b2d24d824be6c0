"""Make a model want each usual preprocessing in turn, and see what the search finds with labels and without.

python benchmarks/preprocessing.py FOLDER=MODEL... [--wants A,B] [--shapes A,B] [--fit-on FOLDER] [--score 400]

A MODEL is a name for `load`, or a ResNet-18 in MODEL.safetensors with its classes in MODEL.txt. Other values and orders
are undone by a layer in front of it. For other framings, its last layer is fitted anew on the class folders --fit-on.
Each choice is scored on a sample of the whole folder, whatever the shape of the part that the search saw.
"""

import argparse
import copy
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import stabletta
from stabletta.core import seeds
from stabletta.data.conditions import Data
from stabletta.imaging.framing import Batch
from stabletta.inference.preprocessing.conventions import as_flags
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.preprocessing.search import search
from stabletta.inference.preprocessing.trial import Trial
from stabletta.models.network import PARTS
from stabletta.models.preprocessing import framed

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
WANTS = {
    "usual": IMAGENET,
    "-1..1": {"mean": (0.5,) * 3, "std": (0.5,) * 3},
    "0..1": {"mean": (0,) * 3, "std": (1,) * 3},
    "0..255": {"mean": (0,) * 3, "std": (1 / 255,) * 3},
    "bgr": IMAGENET | {"bgr": True},
    "0..1-bgr": {"mean": (0,) * 3, "std": (1,) * 3, "bgr": True},
    "caffe": {"mean": IMAGENET["mean"][::-1], "std": (1 / 255,) * 3, "bgr": True},
}
FRAMINGS = ("squash", "pad")
SHAPES = ("labels", "none", "lopsided", "one-class")


class Undoing(torch.nn.Module):
    """Takes pixels as `wanted` prepares them, and hands the network its own."""

    def __init__(self, network, wanted):
        super().__init__()
        self.network, self.bgr = network, wanted.bgr
        self.register_buffer("mean", torch.tensor(wanted.mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(wanted.std, dtype=torch.float32).view(3, 1, 1))

    def forward(self, prepared):
        pixels = prepared * self.std + self.mean
        return self.network(pixels.flip(1) if self.bgr else pixels)


def refitted(model, wanted, folder):
    data, network = Data(folder).dataset(), copy.deepcopy(model.network)
    crops = Batch.cut(map(stabletta.load_image, data.contents(range(len(data)))), [wanted.framing])
    features = model.outputs(crops.pixels(wanted.framing)).features.numpy()
    fit = LogisticRegression(C=5000 / len(data), max_iter=1000).fit(features, data.targets(model.labels))
    head = network.model.get_submodule(network.head_name)
    head.weight.data, head.bias.data = (torch.tensor(own).float() for own in (fit.coef_, fit.intercept_))
    return network


def shaped(data, shape):
    """Return a part of the data. A lopsided one has five classes, each half as large as the one before, and copies."""
    if shape == "labels":
        return data
    names, classes = seeds.generator("classes").permutation(data.class_names), np.array(data.classes)
    rows = {"none": range(len(data)), "one-class": np.flatnonzero(classes == names[0])}.get(shape)
    if rows is None:
        parts = [np.flatnonzero(classes == name)[: 48 >> at] for at, name in enumerate(names[:5])]
        rows = np.concatenate([*parts, parts[0]])
    return replace(data.subset(list(rows)), classes=[""] * len(rows))


def report(folder, name, arguments):
    if Path(f"{name}.txt").is_file():
        classes = Path(f"{name}.txt").read_text().splitlines()
        model = stabletta.load(f"{name}.safetensors", architecture="resnet18", labels=classes)
    else:
        model = stabletta.load(name)
    data, assumed = Data(folder).dataset(), replace(model.preprocessing, **IMAGENET)
    scored = data.subset(seeds.generator("scored").permutation(len(data))[: arguments.score].tolist())
    print(f"\n{name} on {folder}: top-1 with the right preprocessing, with the assumed, and with what was found")
    print(
        f"{'it wants':10}{'right':>7}{'assumed':>8}"
        + "".join(f"{shape:>10}" for shape in arguments.shapes)
        + "  seconds"
    )
    for wants in arguments.wants:
        wanted = framed(assumed, wants) if wants in FRAMINGS else replace(assumed, **WANTS[wants])
        network = refitted(model, wanted, arguments.fit_on) if wants in FRAMINGS else model.network
        subject = stabletta.load(Undoing(network, wanted), labels=model.labels.names, preprocessing=assumed)
        subject, began = subject.assuming(PARTS), subject.engine() and time.perf_counter()
        samples = (Pictures.of_dataset(shaped(data, shape), model.labels) for shape in arguments.shapes)
        found = [search(subject, subject.preprocessing, sample).preprocessing for sample in samples]
        seconds, compared = (time.perf_counter() - began) / len(found), [wanted, assumed, *found]
        pictures = zip(
            map(stabletta.load_image, scored.contents(range(len(scored)))),
            scored.targets(model.labels).tolist(),
            strict=True,
        )
        trial = Trial(subject, pictures, {one.framing for one in compared})
        trial.extend_to(len(scored))
        scores = [100 * float((trial.logits(one).argmax(1) == trial.targets).float().mean()) for one in compared]
        others = {as_flags(one) for one in found if one not in (wanted, assumed)}
        row = f"{wants:10}{scores[0]:7.1f}{scores[1]:8.1f}" + "".join(f"{score:10.1f}" for score in scores[2:])
        print(f"{row}{seconds:9.0f}" + "".join(f"  ({flags})" for flags in others if arguments.explain), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="+", metavar="FOLDER=MODEL")
    parser.add_argument("--wants", type=lambda text: text.split(","), default=list(WANTS))
    parser.add_argument("--shapes", type=lambda text: text.split(","), default=list(SHAPES))
    parser.add_argument("--fit-on", type=Path)
    parser.add_argument("--score", type=int, default=400)
    parser.add_argument("--explain", action="store_true", help="Name each choice that is neither right nor assumed.")
    arguments = parser.parse_args()
    for task in arguments.tasks:
        folder, _, name = task.partition("=")
        report(Path(folder), name, arguments)


if __name__ == "__main__":
    main()

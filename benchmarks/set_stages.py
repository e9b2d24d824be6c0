"""What `class-mix` costs rare classes, and the set stages' memory on 100,000 images.

python benchmarks/set_stages.py rare NARROW BROAD [--model M]
python benchmarks/set_stages.py memory
"""

import argparse
import resource
import time
from collections.abc import Iterator
from pathlib import Path

import torch

import stabletta
from stabletta.core import seeds
from stabletta.core.choices import RESNET18
from stabletta.data.conditions import Data
from stabletta.inference.set_stages import finish
from stabletta.methods.chain import Chain

RARE = 100


def rare(narrow: Path, broad: Path, name: str) -> None:
    """The narrow set, with a few photos of other classes among it."""
    model, files, targets = stabletta.load(name), [], []
    for folder, most in ((narrow, None), (broad, RARE)):
        dataset, known = Data(folder).dataset(), set(targets)
        own = dataset.targets(model.labels).tolist()
        rows = [row for row in seeds.generator("rare").permutation(len(own)) if own[row] not in known][:most]
        files, targets = files + [folder / dataset.names[row] for row in rows], targets + [own[row] for row in rows]
    answers = stabletta.predict(files, model, "class-mix")
    right = torch.tensor([[one.plain.index, one.index] for one in answers]) == torch.tensor(targets)[:, None]
    for title, rows in (("Common classes", right[:-RARE]), ("Rare classes", right[-RARE:])):
        print("{}, {} images: plain {:.1%}, class-mix {:.1%}".format(title, len(rows), *rows.float().mean(0)))


def memory() -> None:
    """Random outputs of a ResNet-18's shape."""

    def batches() -> Iterator[stabletta.Outputs]:
        random = torch.Generator().manual_seed(0)
        return (stabletta.Outputs.of(torch.randn(16, 1512, generator=random), 1000) for _ in range(100_000 // 16))

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for name in ("centre", "class-mix", "neighbours"):
        started, count = time.perf_counter(), sum(map(len, finish(Chain.parse(name), batches())))
        peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        print(
            f"{name}: {count:,} images in {time.perf_counter() - started:.0f} s; peak so far +{peak:.0f} MB", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rare", "memory"])
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--model", default=RESNET18)
    arguments = parser.parse_args()
    rare(*arguments.folders, arguments.model) if arguments.what == "rare" else memory()

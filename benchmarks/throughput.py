"""The rate of `eval --method plain`, from files to scores, against the bare engine's. The two take turns.

python benchmarks/throughput.py DATA [--model M] [--precision P]
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import torch

import stabletta
from stabletta.core.choices import RESNET18
from stabletta.models.classifier import Classifier


def bare_rate(classifier: Classifier, batch_size: int, images: int) -> float:
    engine, pixels = classifier.engine(), torch.rand(batch_size, 3, *classifier.framing.size, device=classifier.device)
    engine(pixels).cpu()
    batches, started = max(1, images // batch_size), time.perf_counter()
    for _ in range(batches):
        logits = engine(pixels)
    logits.cpu()
    return batches * batch_size / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=RESNET18)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--limit", type=int, default=320)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model, batch_size = arguments.model, arguments.batch_size
    classifier = stabletta.load(model, precision=arguments.precision)
    shares = []
    for _ in range(arguments.rounds):
        (run,) = stabletta.evaluate(
            arguments.data, classifier, "plain", batch_size=batch_size, limit=arguments.limit
        ).runs
        bare = bare_rate(classifier, batch_size, run["images"])
        shares.append(run["images_per_second"] / bare)
        print(f"eval {run['images_per_second']:.1f} images a second; {run['engine']} alone {bare:.1f}")
    print(f"eval reaches {statistics.median(shares):.0%} of the engine's rate")


if __name__ == "__main__":
    os.environ["STABLETTA_STORE_GB"] = "0"  # Each round must run its passes.
    main()

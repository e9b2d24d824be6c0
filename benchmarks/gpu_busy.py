"""How busy `eval` keeps an NVIDIA GPU, by the driver's own count. It needs the nvidia-ml-py package.

python benchmarks/gpu_busy.py DATA [--model M] [--method NAME,...]
"""

import argparse
import os
import statistics
import threading
import time
from pathlib import Path

import torch

import stabletta
from stabletta.core.choices import RESNET50
from stabletta.models.classifier import Classifier


def measure(data: Path, classifier: Classifier, method: str, seeds: int) -> None:
    """From the first batch to the last, so without loading the model or writing the report."""
    batches, samples, done = [], [], threading.Event()

    def sample() -> None:
        while not done.wait(0.05):
            samples.append((time.perf_counter(), torch.cuda.utilization()))

    def note(_: float, earlier: bool) -> None:
        batches.extend([] if earlier else [time.perf_counter()])

    threading.Thread(target=sample, daemon=True).start()
    runs = stabletta.evaluate(data, classifier, method, seed=range(seeds), partner="batch", progress=note).runs
    done.set()
    busy = statistics.fmean(share for at, share in samples if batches[0] <= at <= batches[-1])
    rate = runs[0]["images"] * seeds / (batches[-1] - batches[0])
    print(f"{classifier.name}, {runs[-1]['method']}: {busy:.0f}% busy, {rate:,.0f} images a second", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=RESNET50)
    parser.add_argument("--method", default="stable,plain")
    parser.add_argument("--seeds", type=int, default=5, help="rounds through the data")
    arguments = parser.parse_args()
    for model in arguments.model.split(","):
        classifier = stabletta.load(model, device="cuda")
        for method in arguments.method.split(","):
            measure(arguments.data, classifier, method, arguments.seeds)


if __name__ == "__main__":
    os.environ["STABLETTA_STORE_GB"] = "0"  # Each round must run its passes.
    main()

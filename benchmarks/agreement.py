"""How many answers change when a model runs in a lower precision.

python benchmarks/agreement.py PHOTOS [--model M] [--precision bf16]
"""

import argparse
from pathlib import Path

import stabletta
from stabletta.core.choices import RESNET18
from stabletta.imaging.images import list_images

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default=RESNET18)
    parser.add_argument("--precision", default="bf16")
    arguments = parser.parse_args()
    files = [arguments.photos / name for name in list_images(arguments.photos)]
    models = (stabletta.load(arguments.model, precision=precision) for precision in ("fp32", arguments.precision))
    pairs = list(zip(*(stabletta.predict(files, model, "plain") for model in models), strict=True))
    changed = sum(exact.index != fast.index for exact, fast in pairs)
    gap = max(abs(exact.confidence - fast.confidence) for exact, fast in pairs)
    print(f"{arguments.model} on {pairs[0][1].engine}: {changed} of {len(pairs):,} answers change.")
    print(f"The confidence moves by up to {100 * gap:.1f} points.")

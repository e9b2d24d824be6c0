"""Export a recipe in both forms of graph, and compare each one's script with `predict --recipe` on a folder.

python benchmarks/exported.py RECIPE FOLDER [--every 3]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import stabletta

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=3, help="take one picture in so many")
    arguments = parser.parse_args()
    recipe, files = stabletta.Recipe.load(arguments.recipe), sorted(arguments.folder.glob("*/*"))[:: arguments.every]
    ours = stabletta.predict(files, recipe=recipe)
    for whole_photo in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            stabletta.export(recipe, Path(folder, "model.onnx"), whole_photo=whole_photo)
            printed = subprocess.check_output([sys.executable, Path(folder, "model_predict.py"), *files])
        pairs = zip(map(json.loads, printed.splitlines()), ours, strict=True)
        labels, flags = np.sum([(row["label"] == one.label, row["sure"] == one.sure) for row, one in pairs], 0)
        sure = sum(bool(one.sure) for one in ours)
        given = "photo" if whole_photo else "pixels"
        print(f"{given}: of {len(files)}, {sure} sure: {labels} same labels, {flags} same flags")

"""A second `stabletta predict photo.jpg` against a ten-line timm script, imports included. The two take turns.

python benchmarks/start.py [--rounds 5]
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

from stabletta.core.choices import DEFAULT_MODEL
from stabletta.core.paths import EXAMPLES

SCRIPT = """
import sys, timm, torch
from PIL import Image

model = timm.create_model(sys.argv[1].removeprefix("timm/"), pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.no_grad():
    probabilities = model(transform(Image.open(sys.argv[2]).convert("RGB"))[None]).softmax(-1)[0]
index = int(probabilities.argmax())
print(timm.data.ImageNetInfo().index_to_description(index), float(probabilities[index]))
"""


def seconds(arguments: list[str], **variables: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | variables)
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    photo = str(EXAMPLES / "cat.jpg")
    commands = ["-m", "stabletta", "predict", photo], ["-c", SCRIPT, DEFAULT_MODEL, photo]
    for command in commands:
        seconds(command)
    # Offline, so that the script does not pay for asking the Hub whether its copy is current.
    rounds = [
        [seconds(command, HF_HUB_OFFLINE="1", STABLETTA_STORE_GB="0") for command in commands]
        for _ in range(parser.parse_args().rounds)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratios = [one / other for one, other in rounds]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"stabletta {ours:.1f} s, timm {theirs:.1f} s: {statistics.median(ratios):.2f} times as long ({spread})")

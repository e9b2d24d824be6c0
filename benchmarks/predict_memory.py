"""Peak memory of `predict --out` at one and at ten times the length, with tiny untrained models.

python benchmarks/predict_memory.py [CASE ...]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import safetensors.torch
import timm
from PIL import Image

SIDE = 32
CASES = {
    "video": (21_000, 4_000, []),
    "causal-video": (21_000, 1_000, ["--lookahead", "0"]),
    "sequence": (21_000, 1_000, ["--sequence"]),
    "causal-sequence": (21_000, 1_000, ["--lookahead", "0"]),
    "folder": (10, 10_000, ["--method", "plain"]),
}
"""Classes, the shorter length, and options."""
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)).resize((SIDE, SIDE))


def write_model(folder: Path, classes: int) -> Path:
    arguments = {"channels": [8, 8, 16, 16], "stem_width": 8}
    model = timm.create_model("resnet10t", num_classes=classes, **arguments)
    config = {"architecture": "resnet10t", "num_classes": classes, "model_args": arguments}
    config["pretrained_cfg"] = {"input_size": [3, SIDE, SIDE], "num_classes": classes}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return folder


def write_clip(folder: Path, frames: int) -> Path:
    """One shot that never stops moving, at 24 frames a second."""
    with av.open(str(folder / "clip.mp4"), "w") as file:
        stream = file.add_stream("mpeg4", 24, width=SIDE, height=SIDE, pix_fmt="yuv420p")
        for number in range(frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(PICTURE, number, 1))))
        file.mux(stream.encode(None))
    return folder / "clip.mp4"


def write_photos(folder: Path, count: int) -> Path:
    PICTURE.save(folder / "photo.jpg")
    for number in range(count):
        (link := folder / "photos" / f"camera{number // 1000}" / f"IMG_{number}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        link.symlink_to(folder / "photo.jpg")
    return folder / "photos"


def peak_megabytes(case: str, times: int) -> float:
    classes, length, options = CASES[case]
    with tempfile.TemporaryDirectory() as scratch:
        source = (write_clip if "video" in case else write_photos)(Path(scratch), length * times)
        command = ["predict", source, "--model", write_model(Path(scratch), classes), "--out", f"{scratch}/out.csv"]
        process = subprocess.Popen([sys.executable, "-m", "stabletta", *command, *options], stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"predict failed on {case}.")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        short, long = (peak_megabytes(name, times) for times in (1, 10))
        print(f"{name}: {short:.0f} MB at {CASES[name][1]:,}, {long:.0f} MB at ten times that.", flush=True)

"""Check this machine against every speed target, and write the table: `make speed`. On a GPU, the CUDA tests run first.

python benchmarks/speed.py [--out results/speed.md] [--photos FOLDER] [--precision int8] [--pretrained]
    [--rows views,files,teacher,training]

By default it needs no download and no data: the weights are random, and the photos are cut from the bundled examples.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import timm
import torch
import training
from PIL import Image

import stabletta
from stabletta.core.choices import RESNET50
from stabletta.core.devices import choose_device, device_name, synchronize
from stabletta.core.paths import example_photos
from stabletta.core.processes import Processes
from stabletta.core.storage import write_bytes
from stabletta.data.dataset import Dataset
from stabletta.imaging.framing import Batch
from stabletta.imaging.images import list_images
from stabletta.inference.driver import Driver
from stabletta.labelling.survey import survey
from stabletta.models.classifier import Classifier
from stabletta.studies.bench import random_model
from stabletta.studies.overhead import overheads
from stabletta.ui.work.example_clips import pan_and_zoom

DEVICE = choose_device()
ON_GPU = DEVICE.type == "cuda"
# A GPU needs more work before its time stands out from that of starting.
SCALE = 32 if ON_GPU else 1
VIEWS, ROUNDS = 32, 3
TEACHERS = "vit_base_patch16_siglip_224", "vit_small_patch14_dinov2"

Row = tuple[str, str, str]
"""What is measured, the ratio, and its target on a GPU."""


def seconds(work: Callable[[], object]) -> float:
    synchronize(DEVICE)
    started = time.perf_counter()
    work()
    synchronize(DEVICE)
    return time.perf_counter() - started


def ratio(slow: Callable[[], object], fast: Callable[[], object]) -> float:
    """The median over rounds in which the two take turns, after one that warms them up."""
    return float(np.median([seconds(slow) / seconds(fast) for _ in range(ROUNDS + 1)][1:]))


def made_photos(folder: Path, count: int, size: tuple[int, int]) -> list[Path]:
    """Noise gives a 12-megapixel file about 3 MB, as a phone's has."""
    folder.mkdir()
    photos, random = list(map(stabletta.load_image, example_photos())), np.random.default_rng(0)
    for number in range(count):
        picture = next(pan_and_zoom(photos[number % len(photos)], 1, number, side=512)).resize(size)
        noisy = np.asarray(picture) + 4 * random.standard_normal((*size[::-1], 1), np.float32)
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=92)
    return sorted(folder.iterdir())


@dataclass
class Machine:
    photos: list[Path]
    scratch: Path
    precision: str
    pretrained: bool

    @cached_property
    def model(self) -> Classifier:
        return stabletta.load(RESNET50 if self.pretrained else random_model("resnet50"), precision=self.precision)

    def some(self, count: int) -> list[Path]:
        return [self.photos[at % len(self.photos)] for at in range(count)]

    def crops(self, count: int) -> torch.Tensor:
        return Batch.cut(map(stabletta.load_image, self.some(count)), [self.model.framing]).crops[self.model.framing]

    def through_workers(self, files: list[Path], networks: list[Classifier]) -> None:
        """One pass of each network on each file, with the workers that the commands use."""
        survey(Dataset.of_files(list(map(str, files))), networks, Driver(DEVICE), Processes(), lambda share: None)

    @torch.no_grad()
    def views(self) -> Iterator[Row]:
        files, ready = self.some(2 * SCALE), self.crops(VIEWS).contiguous().to(DEVICE) / 255
        found = ratio(
            lambda: [self.model.network(view[None]) for _ in files for view in ready],
            lambda: stabletta.predict(files, self.model, "stable", n=VIEWS),
        )
        yield f"{VIEWS} views of ResNet-50 from files, against a PyTorch loop", f"{found:.2f} times as fast", "5"

    def files(self) -> Iterator[Row]:
        phone = made_photos(self.scratch / "phone", 16, (4032, 3024))
        for title, files in (("photos", self.photos), ("12-megapixel JPEGs", phone)):
            for row in overheads(self.model, files, VIEWS, 2 * ROUNDS - 1, lambda share: None):
                yield (
                    f"`{row['job']}` on {title}, against the bare passes",
                    f"{row['over_bare']:.2f} times as long",
                    "1.2",
                )
        files, ready = self.some(64 * SCALE), self.crops(64).contiguous().to(DEVICE) / 255
        found = ratio(
            lambda: self.through_workers(files, [self.model]),
            lambda: [self.model.engine()(ready) for _ in range(SCALE)],
        )
        yield "One pass with the commands' workers, against the bare passes", f"{found:.2f} times as long", "1.2"

    @torch.no_grad()
    def teacher(self) -> Iterator[Row]:
        networks = [stabletta.load(timm.create_model(name, num_classes=2, img_size=224), size=224) for name in TEACHERS]
        files = self.some(8 * SCALE)

        def loop() -> None:
            for picture in map(stabletta.load_image, files):
                for one in networks:
                    one.network(one.framing.cut(picture)[None].to(DEVICE) / 255).cpu()

        found = ratio(loop, lambda: self.through_workers(files, networks))
        title = f"The teacher's two architectures on {networks[0].engine().name}, against a PyTorch loop"
        yield title, f"{found:.2f} times as fast", ""

    def training(self) -> Iterator[Row]:
        model, count = stabletta.load(timm.create_model("resnet18", num_classes=6)), 512 if ON_GPU else 64
        half, head = training.Half(self.crops(count), torch.arange(count) % 6), torch.randn(6, 513) / 10
        theirs = seconds(lambda: training.plain_loop(model, head, half, 8, whole=False))
        found = theirs / seconds(lambda: training.ours(model, head, half, 8))
        yield f"Training ResNet-18 on {count} pictures, against a PyTorch loop", f"{found:.2f} times as fast", "3"


def cuda_tests() -> str:
    command = [sys.executable, "-m", "pytest", "-q", "tests/test_cuda.py"]
    status = subprocess.call(command, cwd=Path(__file__).parents[1], stdout=sys.stderr)
    return f"The CUDA tests {'FAILED' if status else 'passed'}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--pretrained", action="store_true", help="take ResNet-50's real weights")
    parser.add_argument("--rows", default="views,files,teacher,training")
    chosen, lines = parser.parse_args(), []

    def write(line: str) -> None:
        """Each row is saved as it comes, so that a later failure loses none."""
        print(line, flush=True)
        lines.append(line)
        if chosen.out:
            write_bytes(chosen.out, "\n".join([*lines, ""]).encode())

    tests = cuda_tests() if ON_GPU else ""
    os.environ["STABLETTA_STORE_GB"] = "0"
    with tempfile.TemporaryDirectory() as scratch:
        if chosen.photos:
            photos = [chosen.photos / name for name in list_images(chosen.photos)]
        else:
            photos = made_photos(Path(scratch, "photos"), 64, (500, 375))
        machine = Machine(photos, Path(scratch), chosen.precision, chosen.pretrained)
        write(f"{device_name(DEVICE)}, {machine.model.engine().name}. {tests}".strip() + "\n")
        write("| What | Ratio |" + " Target |" * ON_GPU + "\n|---|--:|" + "--:|" * ON_GPU)
        for name in chosen.rows.split(","):
            for what, found, target in getattr(machine, name)():
                write(f"| {what} | {found} |" + f" {target} |" * ON_GPU)
    sys.exit("FAILED" in tests)


if __name__ == "__main__":
    main()

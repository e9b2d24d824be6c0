"""Compare the corruptions with the PyPI package imagecorruptions-imaug. docs/corruptions.md has the set-up.

DATA is a folder of photos with a labels.csv of `file,label`, where the label is an ImageNet WordNet id.
"""

import argparse
import csv
import math
import time
from pathlib import Path
from statistics import median

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from timm.data import ImageNetInfo
from torch import Tensor
from torchvision.transforms.functional import center_crop, normalize, resize

from stabletta.imaging.corruptions import corrupt
from stabletta.imaging.corruptions.catalogue import NAMES, SEVERITIES, expand
from stabletta.imaging.images import load_image

MODEL = "timm/resnet18.a1_in1k"
# The oracle's frost uses other textures, and its elastic_transform is another corruption.
NOT_COMPARABLE = ("frost", "elastic_transform")
DISTORTION_TOLERANCE = 0.15


def read_photos(data: Path, count: int) -> tuple[NDArray, list[str]]:
    """The first photos as `[B, 224, 224, 3]` uint8, and their labels."""
    with (data / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))[:count]
    photos = [np.asarray(center_crop(resize(load_image(data / row["file"]), [256]), [224])) for row in rows]
    return np.stack(photos), [row["label"] for row in rows]


def to_pixels(photos: NDArray) -> Tensor:
    return torch.from_numpy(photos).permute(0, 3, 1, 2).contiguous() / 255


def oracle(photos: NDArray, name: str, severity: int) -> NDArray:
    import imagecorruptions

    return np.stack([imagecorruptions.corrupt(photo, severity, name) for photo in photos])


def distortion(arguments: argparse.Namespace) -> None:
    """Mean absolute change, as a ratio to the oracle's."""
    photos, _ = read_photos(arguments.data, arguments.images)
    pixels = to_pixels(photos)
    print(f"{'':18}" + "".join(f"{severity:7}" for severity in arguments.severity))
    misses = []
    for name in expand(arguments.corruption):
        ratios = []
        for severity in arguments.severity:
            ours = (corrupt(pixels, name, severity, jpeg=False) - pixels).abs().mean()
            ratios.append(float(ours / (to_pixels(oracle(photos, name, severity)) - pixels).abs().mean()))
            if abs(ratios[-1] - 1) > DISTORTION_TOLERANCE and name not in NOT_COMPARABLE:
                misses.append(f"{name} {severity}")
        print(f"{name:18}" + "".join(f"{ratio:7.3f}" for ratio in ratios), flush=True)
    print(f"Further than {DISTORTION_TOLERANCE:.0%} from the oracle: {', '.join(misses) or 'none'}")


@torch.inference_mode()
def accuracy(arguments: argparse.Namespace) -> None:
    """Top-1 accuracy under both generators, with the standard error of the paired difference."""
    photos, labels = read_photos(arguments.data, arguments.images)
    pixels = to_pixels(photos)
    wnids = ImageNetInfo().label_names()
    targets = torch.tensor([wnids.index(label) for label in labels])
    model = timm.create_model(f"hf-hub:{MODEL}", pretrained=True).eval().to(memory_format=torch.channels_last)

    def hits(images: Tensor) -> Tensor:
        images = normalize(images, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        batches = images.contiguous(memory_format=torch.channels_last).split(8)
        return (torch.cat([model(batch).argmax(1) for batch in batches]) == targets).float()

    def report(title: str, ours: Tensor, theirs: Tensor) -> None:
        error = (ours - theirs).std() / math.sqrt(len(ours))
        print(f"{title:22}{ours.mean():8.1%}{theirs.mean():8.1%}{error:8.1%}", flush=True)

    print(f"{MODEL}, {len(photos)} photos, clean: {hits(pixels).mean():.1%}")
    print(f"{'':22}{'ours':>8}{'oracle':>8}{'error':>8}")
    comparable = []
    for name in expand(arguments.corruption):
        for severity in arguments.severity:
            ours = hits(corrupt(pixels, name, severity, jpeg=False))
            theirs = hits(to_pixels(oracle(photos, name, severity)))
            report(f"{name} {severity}", ours, theirs)
            if name not in NOT_COMPARABLE:
                comparable.append(torch.stack([ours, theirs]))
    if comparable:
        report("mean of comparable", *torch.stack(comparable).mean(0))


def speed(arguments: argparse.Namespace) -> None:
    """Milliseconds per image, the median of interleaved rounds. The oracle has no final JPEG step."""
    photos, _ = read_photos(arguments.data, arguments.images)
    pixels = to_pixels(photos).to(arguments.device)
    # Reading one value back waits for the device.
    contenders = {
        "oracle": lambda count, *case: oracle(photos[:count], *case),
        "ours": lambda count, *case: corrupt(pixels[:count], *case, jpeg=False)[0, 0, 0, 0].item(),
        "with JPEG": lambda count, *case: corrupt(pixels[:count], *case)[0, 0, 0, 0].item(),
    }
    if arguments.no_oracle:
        del contenders["oracle"]

    def seconds(name: str, severity: int) -> NDArray:
        rounds: dict[str, list[float]] = {contender: [] for contender in contenders}
        for run in contenders.values():
            run(1, name, severity)  # The oracle compiles, and we fill tables.
        for _ in range(arguments.rounds):
            for contender, run in contenders.items():
                start = time.perf_counter()
                run(len(photos), name, severity)
                rounds[contender].append(time.perf_counter() - start)
        return np.array([median(times) for times in rounds.values()])

    def report(title: str, times: NDArray) -> None:
        ratios = [] if arguments.no_oracle else [f"{times[0] / ours:9.1f}×" for ours in times[1:]]
        print(f"{title:18}" + "".join(f"{1000 * each / len(photos):10.2f}" for each in times), *ratios, flush=True)

    print(f"{'':18}" + "".join(f"{contender:>10}" for contender in contenders))
    total = np.zeros(len(contenders))
    for name in expand(arguments.corruption):
        times = np.mean([seconds(name, severity) for severity in arguments.severity], axis=0)
        report(name, times)
        total += times
    report("total", total)


def contact_sheet(arguments: argparse.Namespace) -> None:
    """One photo under every corruption and severity."""
    photo = to_pixels(read_photos(arguments.data, arguments.images)[0][-1:])
    names = expand(arguments.corruption)
    cases = [(name, severity) for name in names for severity in arguments.severity]
    columns = 2 * len(arguments.severity)
    sheet = Image.new("RGB", (224 * columns, 240 * math.ceil(len(cases) / columns)), "white")
    for index, (name, severity) in enumerate(cases):
        left, top = 224 * (index % columns), 240 * (index // columns)
        tile = corrupt(photo, name, severity)[0].mul(255).round().byte().permute(1, 2, 0)
        sheet.paste(Image.fromarray(tile.numpy()), (left, top + 16))
        ImageDraw.Draw(sheet).text((left + 2, top + 2), f"{name} {severity}", "black")
    sheet.save(arguments.out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for run, images, severities in (
        (distortion, 8, SEVERITIES),
        (accuracy, 96, [3]),
        (speed, 32, [3]),
        (contact_sheet, 1, SEVERITIES),
    ):
        command = commands.add_parser(run.__name__.replace("_", "-"), help=run.__doc__)
        command.set_defaults(run=run)
        command.add_argument("data", type=Path, metavar="DATA")
        command.add_argument("--images", type=int, default=images, help="how many photos to read")
        command.add_argument("--corruption", nargs="+", default=NAMES)
        command.add_argument("--severity", nargs="+", type=int, choices=SEVERITIES, default=severities)
        if run is speed:
            command.add_argument("--rounds", type=int, default=3)
            command.add_argument("--device", default="cpu")
            command.add_argument("--no-oracle", action="store_true")
        if run is contact_sheet:
            command.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    np.random.seed(0)  # The oracle draws from the global generator.
    arguments.run(arguments)


if __name__ == "__main__":
    main()

"""Options that several commands share, and the reading of their values."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from stabletta import choices
from stabletta.errors import StablettaError

Value = TypeVar("Value")

Data = Annotated[Path, Argument(help="Class folders, a flat folder with --labels, a zip, or tar or parquet shards.")]
OutFolder = Annotated[Path, Option("--out", help="The result folder. The same command resumes it.")]
Labels = Annotated[
    Path | None, Option(help="A file,label table, Kaggle's solution file, or the devkit's ground truth.")
]
Model = Annotated[str, Option(help="A Hub id, torchvision/NAME.WEIGHTS, a folder, or a safetensors file.")]
Models = Annotated[str, Option("--model", help="Hub ids, torchvision/NAME.WEIGHTS or folders, with commas between.")]
Small = Annotated[str | None, Option(help="The small model of a duo; --model is then the large one.")]
Architecture = Annotated[str | None, Option(help="For a safetensors file: a timm name, or torchvision/NAME.")]
ClassNames = Annotated[Path | None, Option(help="The model's class names, one per line.")]
Temperatures = Annotated[str | None, Option(help="A file from calibrate, or LARGE,SMALL. Default: those shipped.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, Option(help=f"{', '.join(choices.PRECISIONS)}.")]
Backend = Annotated[str, Option(help=f"{', '.join(choices.BACKENDS)}.")]
Calibration = Annotated[Path | None, Option(help="A folder of images to calibrate int8 on. Default: the examples.")]
MicroBatch = Annotated[int | None, Option(help="How many views exist at once: 1 is sequential, N is parallel.")]
Workers = Annotated[int | None, Option(min=0, help="Processes that decode images.")]
BatchSize = Annotated[int, Option(help="How many images are batch-mates.")]
Limit = Annotated[int | None, Option(min=1, help="Take a seeded sample of at most this many images.")]
Seed = Annotated[int, Option(min=0, help="Fixes every random draw.")]
N = Annotated[int, Option("-n", help="Views per image.")]
K = Annotated[int, Option("-k", help="The logits that NSS keeps in each view.")]
Orders = Annotated[str, Option("--order", help="shuffled, sorted, bursts:L or groups, with commas between.")]
PartnerImage = Annotated[Path | None, Option(help="Your own reference partner.")]
EarlyStop = Annotated[bool, Option("--early-stop", help="Make no more views once the vote is settled.")]
FrostTextures = Annotated[Path | None, Option(help="A folder of frost photos, in place of generated textures.")]
ImagenetC = Annotated[Path | None, Option(help="Take corrupted images from this ImageNet-C tree.")]
Hidden = Annotated[int, Option(min=1, help="The width of JointTempNet's hidden layer.")]
Optimizer = Annotated[str, Option(help="TENT's optimiser: adam or sgd.")]
Rate = Annotated[float | None, Option(help="TENT's learning rate for the only model, or the large one.")]
SmallRate = Annotated[float | None, Option(help="TENT's learning rate for the small model.")]
Steps = Annotated[int, Option(min=1, help="TENT's updates per batch.")]


def listed(text: str | None) -> list[str]:
    """The distinct values of `a, b,c`."""
    parts = [part.strip() for part in (text or "").split(",") if part.strip()]
    if text is not None and not parts:
        raise StablettaError(f"An option was given {text!r}, which holds no value.")
    return list(dict.fromkeys(parts))


def read_each(text: str | None, read: Callable[[str], Value], what: str) -> list[Value]:
    parts = listed(text)
    try:
        return [read(part) for part in parts]
    except ValueError as error:
        raise StablettaError(f"Cannot read {text!r} as {what}, with commas between.") from error


def integers(text: str | None) -> list[int]:
    """Whole numbers, and ranges such as `1-5`."""

    def span(part: str) -> range:
        first, dash, last = part[1:].partition("-")
        values = range(int(part[0] + first), int(last if dash else part) + 1)
        if not 0 < len(values) <= choices.MAX_VIEWS:
            raise ValueError
        return values

    return list(dict.fromkeys(value for values in read_each(text, span, "whole numbers") for value in values))


def weight_ranges(text: str | None) -> list[tuple[float, float]]:
    def weight_range(part: str) -> tuple[float, float]:
        low, high = part.split("-")
        return float(low), float(high)

    return read_each(text, weight_range, "ranges like 0.7-1")


def temperature_source(text: str | None, fit: str | None, small: str | None) -> str | tuple[float, float] | None:
    if (text or fit) and not small:
        raise StablettaError("Temperatures belong to a duo: add --small MODEL.")
    if text is None or "," not in text or Path(text).is_file():
        return text and str(Path(text).resolve())
    try:
        first, second = map(float, text.split(","))
    except ValueError as error:
        raise StablettaError(f"--temperatures takes a file or two numbers like 0.9,1.1, not {text!r}.") from error
    return first, second


def loading(
    precision: str, architecture: str | None, class_names: Path | None, calibration: Path | None
) -> dict[str, Any]:
    """Those arguments of `load` that can change logits."""
    from stabletta.data.tables import read_text
    from stabletta.images import list_images

    arguments: dict[str, Any] = {"precision": precision}
    if architecture is not None:
        arguments["architecture"] = architecture
    if class_names is not None:
        arguments["labels"] = [" ".join(line.split()) for line in read_text(class_names).splitlines() if line.strip()]
    if calibration is not None:
        arguments["calibration"] = [calibration / name for name in list_images(calibration)]
        if not arguments["calibration"]:
            raise StablettaError(f"{calibration} holds no images to calibrate on.")
    return arguments

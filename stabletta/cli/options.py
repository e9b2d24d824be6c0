"""Options that several commands share, and the reading of their values."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from stabletta.core import choices
from stabletta.core.errors import StablettaError

CHAINS = "One of the methods below, or a chain such as tent+scales+centre(strength=0.5)."

Value = TypeVar("Value")

Data = Annotated[Path, Argument(help="Class folders, a flat folder with --labels, a zip, or tar or parquet shards.")]
OutFolder = Annotated[Path, Option("--out", help="The result folder. The same command resumes it.")]
Labels = Annotated[
    Path | None, Option(help="A file,label table, Kaggle's solution file, or the devkit's ground truth.")
]
Model = Annotated[str, Option(help="A Hub id, torchvision/NAME.WEIGHTS, a folder, a checkpoint or an ONNX file.")]
Models = Annotated[
    str, Option("--model", help="Hub ids, torchvision/NAME.WEIGHTS, folders or files, with commas between.")
]
Small = Annotated[str | None, Option(help="The small model of a duo; --model is then the large one.")]
Temperatures = Annotated[
    str | None, Option(help="A file from calibrate, or LARGE,SMALL. Default: shipped, or the gate.")
]
ModelOrRecipes = Annotated[
    str | None,
    Option(
        help="A Hub id, torchvision/NAME.WEIGHTS, a folder, a checkpoint or an ONNX file. "
        f"Default: the recipe's, or {choices.DEFAULT_MODEL}."
    ),
]
Teacher = Annotated[str, Option(help="An image-text model such as CLIP or SigLIP, or none, which works offline.")]
Descriptions = Annotated[Path | None, Option(help="Words for the teacher, in lines like A17: a cracked solar cell.")]
Features = Annotated[
    str | None,
    Option(help=f"A vision model that tells what looks alike, or none. Default: {choices.DINOV2} beside a teacher."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Workers = Annotated[int | None, Option(min=0, help="Processes that decode images.")]
BatchSize = Annotated[int, Option(help="How many images are batch-mates.")]
Limit = Annotated[int | None, Option(min=1, help="Take a seeded sample of at most this many images.")]
Seed = Annotated[int, Option(min=0, help="Fixes every random draw.")]
N = Annotated[int, Option("-n", help="Views per image.")]
K = Annotated[int, Option("-k", help="The logits that NSS keeps in each view.")]
Orders = Annotated[
    str, Option("--order", help="shuffled, sorted, bursts:L, dirichlet:A or groups, with commas between.")
]
PartnerImage = Annotated[Path | None, Option(help="Your own reference partner.")]
FrostTextures = Annotated[Path | None, Option(help="A folder of frost photos, in place of generated textures.")]
ImagenetC = Annotated[Path | None, Option(help="Take corrupted images from this ImageNet-C tree.")]
Hidden = Annotated[int, Option(min=1, help="The width of JointTempNet's hidden layer.")]
Groups = Annotated[str | None, Option(help="Known bursts: the word folder, or a file,group table.")]
BurstGap = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Photos form bursts. A longer gap, or another folder or camera, starts one."),
]
AllowTruncated = Annotated[
    bool, Option("--allow-truncated", help="Classify what is there of an image that is cut short.")
]


def listed(text: str | None) -> list[str]:
    """Return the distinct values of `a, b,c`."""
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
    """Read whole numbers, and ranges such as `1-5`."""

    def span(part: str) -> range:
        first, dash, last = part[1:].partition("-")
        values = range(int(part[0] + first), int(last if dash else part) + 1)
        if not 0 < len(values) <= choices.MAX_VIEWS:
            raise ValueError
        return values

    return list(dict.fromkeys(value for values in read_each(text, span, "whole numbers") for value in values))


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

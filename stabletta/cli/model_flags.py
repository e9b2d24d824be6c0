"""The flags of every command that loads a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from stabletta.cli.options import Device
from stabletta.core import choices
from stabletta.core.errors import StablettaError


@dataclass(frozen=True)
class ModelFlags:
    """A command that has an argument of this type gets each field as a flag."""

    architecture: Annotated[str | None, Option(help="For a checkpoint: a timm name, or torchvision/NAME.")] = None
    class_names: Annotated[
        Path | None,
        Option(help="The model's class names, as lines, JSON or YAML. For an image-text model, any you like."),
    ] = None
    size: Annotated[str | None, Option(help="The input size, like 224 or 192x256. Default: the model's.")] = None
    mean: Annotated[str | None, Option(help="The normalisation's mean, like 0.5 or 0.485,0.456,0.406.")] = None
    std: Annotated[str | None, Option(help="Its standard deviation, in the same form.")] = None
    bgr: Annotated[
        bool | None, Option("--bgr/--rgb", help="The order of the model's channels, and of --mean and --std.")
    ] = None
    framing: Annotated[
        str | None, Option(help=f"How a picture gets the input's shape: {', '.join(choices.FRAMINGS)}.")
    ] = None
    output: Annotated[str | None, Option(help="For an ONNX file: the output that holds the class scores.")] = None
    device: Device = "auto"
    precision: Annotated[str, Option(help=f"{', '.join(choices.PRECISIONS)}.")] = "auto"
    backend: Annotated[str, Option(help=f"{', '.join(choices.BACKENDS)}.")] = "auto"
    calibration: Annotated[
        Path | None, Option(help="A folder of images to calibrate int8 on. Default: the examples.")
    ] = None
    micro_batch: Annotated[int | None, Option(help="How many views exist at once: 1 is sequential, N is parallel.")] = (
        None
    )

    def arguments(self) -> dict[str, Any]:
        """Return all the arguments for `load`."""
        return self.loading() | self.machine()

    def machine(self) -> dict[str, Any]:
        """Return the arguments that leave results alone."""
        return {"device": self.device, "backend": self.backend, "micro_batch": self.micro_batch}

    def loading(self) -> dict[str, Any]:
        """Return the arguments that can change logits, if they were given."""
        from stabletta.core.class_names import class_names_in
        from stabletta.data.table_files import read_text
        from stabletta.imaging.images import list_images

        arguments: dict[str, Any] = {"precision": self.precision, "architecture": self.architecture}
        arguments |= {"bgr": self.bgr, "framing": self.framing, "output": self.output}
        arguments["size"] = _numbers("--size", self.size and self.size.lower().replace("x", ",").replace("×", ","), int)
        arguments |= {"mean": _numbers("--mean", self.mean, float), "std": _numbers("--std", self.std, float)}
        if self.class_names is not None:
            arguments["labels"] = class_names_in(read_text(self.class_names), self.class_names)
        if self.calibration is not None:
            arguments["calibration"] = [self.calibration / name for name in list_images(self.calibration)]
            if not arguments["calibration"]:
                raise StablettaError(f"{self.calibration} holds no images to calibrate on.")
        return {name: value for name, value in arguments.items() if value is not None}


def _numbers(flag: str, text: str | None, kind: type) -> Any:
    """Read one number, or a tuple. People paste these from code, with brackets and spaces."""
    if text is None:
        return None
    try:
        values = tuple(map(kind, text.strip("[]() ").replace(",", " ").split()))
    except ValueError as error:
        raise StablettaError(f"{flag} takes one number, or several with commas between, not {text!r}.") from error
    return values[0] if len(values) == 1 else values

"""Pick the engine for a device, a precision and an input size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

import torch

from stabletta.core.choices import BACKENDS, PRECISIONS
from stabletta.core.errors import StablettaError, first_line, require_choice, warn
from stabletta.core.paths import example_photos
from stabletta.imaging.framing import Batch, Framing
from stabletta.imaging.images import ImageSource, load_image
from stabletta.models.engines.base import Engine, probe_pixels, require_agreement
from stabletta.models.engines.pytorch import EagerEngine, GraphEngine, TorchEngine, waits_for_device
from stabletta.models.network import Network

MAX_CALIBRATION_IMAGES = 256


@dataclass(frozen=True)
class EngineChoice:
    device: torch.device
    precision: str = "auto"
    backend: str = "auto"
    calibration: Sequence[ImageSource] = ()
    """The pictures to calibrate int8 on; by default the bundled examples."""

    def __post_init__(self) -> None:
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("backend", self.backend, BACKENDS)
        if self.backend == "eager" and self.precision not in ("auto", "fp32"):
            raise StablettaError("The eager backend runs in fp32 only.")
        if (self.precision == "int8" or self.backend == "openvino") and not self.can_use_openvino:
            raise StablettaError("int8 and the openvino backend need OpenVINO installed, and the device cpu.")

    @property
    def can_use_openvino(self) -> bool:
        return self.device.type == "cpu" and self.backend in ("auto", "openvino") and find_spec("openvino") is not None


def build_engine(
    network: Network, identity: str, usual: Framing, size: tuple[int, int], choice: EngineChoice
) -> Engine:
    """Return the fastest engine that reproduces the network's logits. Each one that cannot gives a notice.

    `identity` stands for all that the network computes, in the key of the cache on disk.
    """
    eager = EagerEngine(network)
    if choice.backend == "eager":
        return eager
    # On a CPU, int8 is faster but changes some answers, so it is never chosen unasked.
    precision = choice.precision if choice.precision != "auto" else "fp16" if choice.device.type == "cuda" else "fp32"
    if choice.can_use_openvino:
        try:
            from stabletta.models.engines.openvino import OpenVinoEngine

            return OpenVinoEngine(network, identity, size, precision, partial(_calibration_crops, choice, usual))
        except StablettaError:
            raise
        except Exception as error:  # Converters fail in many ways.
            warn(f"OpenVINO cannot run this model ({first_line(error)}), so it runs on PyTorch.")
            precision = precision.replace("int8", "fp32")

    probe = probe_pixels(size).to(choice.device)
    try:
        tuned = TorchEngine(network, choice.device, precision, probe)
        require_agreement(tuned(probe), eager(probe), precision)
    except RuntimeError as error:
        warn(f"This model cannot be tuned ({first_line(error)}), so it runs as it is, in fp32.")
        return eager
    if choice.device.type == "cuda" and not waits_for_device(tuned, probe):
        return GraphEngine(tuned)
    return tuned


def _calibration_crops(choice: EngineChoice, usual: Framing, size: tuple[int, int]) -> torch.Tensor:
    framings = [usual if size == usual.size else replace(usual, size=size, resize=max(size))]
    if not choice.calibration:
        # The examples are few, so close-ups of them add variety.
        framings += [Framing(size, round(1.6 * max(size)), anchor=(at, at), flip=True) for at in (0.1, 0.5, 0.9)]
    sources = choice.calibration or example_photos()
    step = -(-len(sources) // MAX_CALIBRATION_IMAGES)
    return torch.cat(list(Batch.cut(map(load_image, sources[::step]), framings).crops.values()))

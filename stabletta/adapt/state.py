"""What adaptation has learned, as a small value apart from the model."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from stabletta.adapt.settings import TentSettings
from stabletta.duo.calibration import ModelStamp
from stabletta.errors import StablettaError
from stabletta.tensor_files import read_tensors, write_tensors

FORMAT = 1


@dataclass(frozen=True)
class AdaptationState:
    """Normalisation parameters, the stream's BatchNorm statistics, and the optimiser's and guard's memory."""

    models: tuple[ModelStamp, ...]
    settings: TentSettings
    tensors: Mapping[str, torch.Tensor]

    def save(self, path: str | os.PathLike[str]) -> None:
        header = {"models": [asdict(model) for model in self.models], "settings": asdict(self.settings)}
        write_tensors(Path(path), self.tensors, {"format": FORMAT, **header})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "AdaptationState":
        tensors, header = read_tensors(Path(path), "an adaptation state", FORMAT)
        try:
            return cls(
                tuple(ModelStamp(**model) for model in header["models"]), TentSettings(**header["settings"]), tensors
            )
        except (KeyError, TypeError) as error:
            raise StablettaError(f"{path} is not an adaptation state.") from error

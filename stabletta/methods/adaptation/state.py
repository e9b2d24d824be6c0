"""What adaptation has learned, as a small value apart from the model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from stabletta.core.errors import StablettaError
from stabletta.core.tensor_files import read_tensors, write_tensors
from stabletta.methods import table
from stabletta.methods.adaptation.learning import Learning
from stabletta.methods.base import Adapter, ModelMethod
from stabletta.models.calibration import ModelStamp
from stabletta.models.model import Model

FORMAT = 2


@dataclass(frozen=True)
class AdaptationState:
    """Normalisation parameters, the stream's BatchNorm statistics, and the optimiser's and guard's memory."""

    models: tuple[ModelStamp, ...]
    settings: ModelMethod
    """The method that made it."""
    tensors: Mapping[str, torch.Tensor]

    @classmethod
    def of(cls, model: Model, method: ModelMethod, adapter: Adapter) -> "AdaptationState":
        tensors = {name: value.cpu() for name, value in adapter.snapshot().items()}
        return cls(tuple(map(ModelStamp.of, model.members)), method, tensors)

    def resume(self, model: Model, method: ModelMethod) -> Adapter:
        if len(self.models) != len(model.members) or not all(map(ModelStamp.matches, self.models, model.members)):
            made_for = " + ".join(one.name for one in self.models)
            raise StablettaError(f"This adaptation state was made for other weights ({made_for}) than {model.name}.")
        if type(method) is not type(self.settings):
            raise StablettaError(f"This adaptation state goes with the method {self.settings.name}, not {method.name}.")
        if isinstance(method, Learning):
            method.require_continues(self.settings, len(model.members))
        adapter = method.start(model)
        adapter.restore(self.tensors)
        return adapter

    def save(self, path: str | os.PathLike[str]) -> None:
        header = {"format": FORMAT, "models": [model.stored for model in self.models], **table.store(self.settings)}
        write_tensors(Path(path), self.tensors, header)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "AdaptationState":
        tensors, header = read_tensors(Path(path), "an adaptation state", FORMAT)
        try:
            method = table.restore(_migrated(header))
            if not isinstance(method, ModelMethod):
                raise TypeError
            return cls(tuple(map(ModelStamp.read, header["models"])), method, tensors)
        except (KeyError, TypeError) as error:
            raise StablettaError(f"{path} is not an adaptation state.") from error


def _migrated(header: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew one method, and did not name it."""
    return header | {"method": "tent"} if header["format"] == 1 else header

"""What adaptation has learned is a small value, which is kept apart from the model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from stabletta.core.errors import StablettaError
from stabletta.core.tensor_files import read_tensors, write_tensors
from stabletta.methods import table
from stabletta.methods.adaptation.learning import Learning
from stabletta.methods.base import Adapter, ModelMethod
from stabletta.models.calibration import ModelStamp
from stabletta.models.model import Model

FORMAT = 3


@dataclass(frozen=True)
class AdaptationState:
    """A state holds what a model stage has learned from a stream, so that it can answer one image or go on exactly.

    For the built-in methods, that is the normalisation layers' scales and shifts, the stream's BatchNorm statistics,
    and the memory of the optimiser and the guard. Take one from `Tent.state` or from `AdaptationState.load`, and give
    it to `Tent` or `predict` as `state`.

    Args:
        models: The name and the fingerprint of the weights of each member of the model.
        settings: The method that made the state, with its settings.
        tensors: The snapshot of the method's adapter.
        format: The format that the snapshot was taken in. An older one is migrated when it is resumed.

    Example:
        >>> tent = stabletta.Tent(model)
        >>> step = tent.step(pixels)
        >>> tent.state.save("fog.safetensors")
        >>> state = stabletta.AdaptationState.load("fog.safetensors")
        >>> stabletta.predict("photo.jpg", model, state=state).method
        'tent'
    """

    models: tuple[ModelStamp, ...]
    settings: ModelMethod
    tensors: Mapping[str, torch.Tensor]
    format: int = FORMAT

    @classmethod
    def of(cls, model: Model, method: ModelMethod, adapter: Adapter) -> "AdaptationState":
        """Return the present state of an adapter that `method` started on `model`."""
        tensors = {name: value.cpu() for name, value in adapter.snapshot().items()}
        return cls(tuple(map(ModelStamp.of, model.members)), method, tensors)

    def resume(self, model: Model, method: ModelMethod) -> Adapter:
        """Return an adapter of `method` on `model` that goes on from this state.

        Raises:
            StablettaError: The state was made for other weights, by another method, or with another optimiser or
                other adapting members.
        """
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
        """Write the state to a safetensors file, with its format and a checksum."""
        header = {"format": self.format, "models": [model.stored for model in self.models]}
        write_tensors(Path(path), self.tensors, header | table.store(self.settings))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "AdaptationState":
        """Read a state of this or any earlier format.

        Raises:
            StablettaError: The file is missing, damaged, no adaptation state, or from a newer stabletta.
        """
        tensors, header = read_tensors(Path(path), "an adaptation state", FORMAT)
        if header["format"] == 1:
            # Format 1 knew one method, and did not name it.
            header |= {"format": 2, "method": "tent"}
        try:
            method = table.restore(header)
            if not isinstance(method, ModelMethod):
                raise TypeError
            return cls(tuple(map(ModelStamp.read, header["models"])), method, tensors, header["format"])
        except (KeyError, TypeError) as error:
            raise StablettaError(f"{path} is not an adaptation state.") from error

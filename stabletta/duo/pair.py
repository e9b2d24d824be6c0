"""Two classifiers and their temperatures, as one model."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from stabletta.choices import RESNET50, VIT
from stabletta.duo.calibration import Calibration, ModelStamp, shipped_calibration
from stabletta.duo.temperatures import Temperatures, duo_logits
from stabletta.errors import StablettaError, require_choice, warn
from stabletta.models.classifier import Classifier
from stabletta.models.labels import Labels
from stabletta.models.loading import load
from stabletta.passes import Passes

TemperatureSource = str | os.PathLike[str] | tuple[float, float] | Calibration | None


@dataclass(frozen=True)
class Duo:
    """Made by `stabletta.load_duo`."""

    large: Classifier
    small: Classifier
    calibration: Calibration
    fit: str
    corruption: str = "clean"
    """Whose temperatures the oracle takes."""

    def __post_init__(self) -> None:
        require_choice("fit for this pair", self.fit, self.calibration.choices)

    @property
    def name(self) -> str:
        return f"{self.large.name} + {self.small.name}"

    @property
    def labels(self) -> Labels:
        return self.large.labels

    @property
    def temperatures(self) -> Temperatures:
        """The fixed pair; under JointTempNet, the pair that it started from."""
        if self.fit == "network" and self.calibration.network is not None:
            return self.calibration.network.start
        name = self.corruption if self.fit == "oracle" else self.fit
        if name not in self.calibration.fits:
            raise StablettaError(f"There are no oracle temperatures for {name}. Fit them with calibrate --fit oracle.")
        return self.calibration.fits[name]

    def image_temperatures(self, passes: Passes) -> torch.Tensor | None:
        """JointTempNet's `[B, 2]`, if this pair has one. It stays on the CPU: it is tiny."""
        if self.calibration.network is None:
            return None
        features = [passes.with_features(member)[1].cpu() for member in (self.large, self.small)]
        return self.calibration.network(*features).to(self.large.device)

    def logits(self, passes: Passes) -> torch.Tensor:
        if self.fit == "network" and (temperatures := self.image_temperatures(passes)) is not None:
            return duo_logits(passes.with_features(self.large)[0], passes.with_features(self.small)[0], temperatures)
        return duo_logits(passes.plain(self.large), passes.plain(self.small), self.temperatures)


Model = Classifier | Duo


def members(model: Model) -> list[Classifier]:
    return [model.large, model.small] if isinstance(model, Duo) else [model]


def load_duo(
    large: str | Classifier = VIT,
    small: str | Classifier = RESNET50,
    temperatures: TemperatureSource = None,
    *,
    fit: str | None = None,
    **options: Any,
) -> Duo:
    """Pair two models with the same labels. `options` go to `load`.

    `temperatures` is a file from `stabletta calibrate` or two numbers; by default, those shipped for this pair.
    `fit` picks among a file's: `clean`, `mixed` or `network`.
    """
    first, second = (model if isinstance(model, Classifier) else load(model, **options) for model in (large, small))
    require_compatible(first, second)
    calibration = _calibration(first, second, temperatures)
    return Duo(first, second, calibration, fit or calibration.default)


def require_compatible(large: Classifier, small: Classifier) -> None:
    problem = None
    if len(large.labels) != len(small.labels):
        problem = f"{large.name} has {len(large.labels)} classes and {small.name} has {len(small.labels)}"
    for index, (one, other) in enumerate(zip(large.labels.names, small.labels.names, strict=False)):
        if problem is None and one.casefold() != other.casefold():
            problem = f"class {index} is {one!r} in {large.name} and {other!r} in {small.name}"
    if problem:
        raise StablettaError(f"A duo needs the same labels in the same order, but {problem}.")
    if large.device != small.device:
        raise StablettaError(f"A duo needs both models on one device, not {large.device} and {small.device}.")


def _calibration(large: Classifier, small: Classifier, source: TemperatureSource) -> Calibration:
    if source is None:
        if shipped := shipped_calibration(large, small):
            return shipped
        warn(
            f"No temperatures are fitted for {large.name} with {small.name}, so both are 1. "
            "`stabletta calibrate` fits them."
        )
        source = (1.0, 1.0)
    if isinstance(source, tuple | list):
        if len(source) != 2:
            raise StablettaError(f"A duo takes two temperatures, not {len(source)}.")
        return Calibration(ModelStamp.of(large), ModelStamp.of(small), {"given": Temperatures(*source)}, "given")
    found = source if isinstance(source, Calibration) else Calibration.load(Path(source))
    if not (found.large.matches(large) and found.small.matches(small)):
        raise StablettaError(
            f"These temperatures were fitted for the weights of {found.large.name} (large) with {found.small.name} "
            f"(small), not {large.name} with {small.name}."
        )
    return found

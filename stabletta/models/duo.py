"""Two classifiers and their temperatures, as one model."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from stabletta.core.choices import GATE, RESNET50, VIT
from stabletta.core.errors import StablettaError, require_choice
from stabletta.core.labels import Labels, numbered_labels
from stabletta.imaging.framing import Framing
from stabletta.models.calibration import Calibration, ModelStamp, shipped_calibration
from stabletta.models.classifier import Classifier
from stabletta.models.image_text import ImageTextClassifier
from stabletta.models.loading import is_image_text, load
from stabletta.models.network import fingerprint
from stabletta.models.outputs import Outputs
from stabletta.models.temperatures import HIGHEST, Temperatures, duo_logits

TemperatureSource = str | os.PathLike[str] | tuple[float, float] | Calibration | None

_OWN_TO_A_FILE = ("architecture", "size", "mean", "std", "bgr", "framing", "output")
# By which member is the teacher. Until the gate has judged it, a teacher may know nothing of the classes.
_UNFITTED = {None: Temperatures(), 0: Temperatures(HIGHEST, 0.5), 1: Temperatures(0.5, HIGHEST)}


@dataclass(frozen=True)
class Duo:
    """A large and a small classifier as one model. `stabletta.load_duo` makes it."""

    large: Classifier
    small: Classifier
    calibration: Calibration
    fit: str
    corruption: str = "clean"
    """The corruption whose temperatures the oracle takes."""

    def __post_init__(self) -> None:
        require_choice("fit for this pair", self.fit, [*self.calibration.choices, GATE])

    @property
    def name(self) -> str:
        return f"{self.large.name} + {self.small.name}"

    @property
    def labels(self) -> Labels:
        return self.large.labels

    @property
    def temperatures(self) -> Temperatures:
        """The fixed pair. JointTempNet started from it, and the gate falls back on it where it cannot judge."""
        fit = self.calibration.default if self.fit == GATE else self.fit
        if fit == GATE:
            return _UNFITTED[self.teacher]
        if fit == "network" and self.calibration.network is not None:
            return self.calibration.network.start
        name = self.corruption if fit == "oracle" else fit
        if name not in self.calibration.fits:
            raise StablettaError(f"There are no oracle temperatures for {name}. Fit them with calibrate --fit oracle.")
        return self.calibration.fits[name]

    @property
    def teacher(self) -> int | None:
        """Which member knows the classes by their names alone, if just one does."""
        by_name = [isinstance(member, ImageTextClassifier) for member in self.members]
        return by_name.index(True) if sum(by_name) == 1 else None

    @property
    def is_gated(self) -> bool:
        return self.fit == GATE

    @property
    def device(self) -> torch.device:
        return self.large.device

    @property
    def is_pair(self) -> bool:
        return True

    @property
    def lead(self) -> Classifier:
        return self.large

    @property
    def abilities(self) -> frozenset[str]:
        return self.large.abilities | self.small.abilities

    @property
    def parameter_count(self) -> int:
        return self.large.parameter_count + self.small.parameter_count

    @property
    def gflops(self) -> float:
        return self.large.gflops + self.small.gflops

    @property
    def members(self) -> tuple[Classifier, ...]:
        return self.large, self.small

    @property
    def details(self) -> dict[str, Any]:
        return {"fit": self.fit, "temperatures": self.temperatures.stored}

    @property
    def stamp(self) -> dict[str, Any]:
        stamp = {key: value + self.small.stamp[key] for key, value in self.large.stamp.items()}
        stamp["temperatures"] = {name: fit.stored for name, fit in self.calibration.fits.items()}
        network = self.calibration.network
        return stamp | {"default fit": self.fit, "JointTempNet": network and fingerprint(network)}

    def image_temperatures(self, own: Sequence[Outputs]) -> torch.Tensor | None:
        """Return JointTempNet's `[B, 2]`, if this pair has one. It stays on the CPU: it is tiny."""
        if self.calibration.network is None:
            return None
        return self.calibration.network(*(outputs.features.cpu() for outputs in own)).to(self.device)

    def identity(self) -> str:
        return f"{self.large.identity()} {self.small.identity()} {self.stamp} {self.corruption}"

    def framings(self, more: Callable[[Classifier], Sequence[Framing]] = lambda classifier: ()) -> list[Framing]:
        return list(dict.fromkeys([self.large.framing, self.small.framing, *more(self.large), *more(self.small)]))

    def combine(self, own: Sequence[Outputs], adapted: bool = False) -> Outputs:
        """Join the members' outputs. JointTempNet has never seen adapted features, so those get the fixed pair."""
        each = self.image_temperatures(own) if self.fit == "network" and not adapted else None
        logits = duo_logits(own[0].logits, own[1].logits, self.temperatures if each is None else each)
        # At unit length, so that neither member's features outweigh the other's.
        return Outputs(logits, torch.cat([functional.normalize(outputs.features, dim=-1) for outputs in own], -1))

    def with_fixed_temperatures(self) -> "Duo":
        """Return the pair under its two fixed temperatures alone, or at 1 and 1 if it has none."""
        fixed = self.temperatures if self.calibration.fits else Temperatures()
        return load_duo(self.large, self.small, (fixed.large, fixed.small))

    def eager_on(self, device: torch.device) -> "Duo":
        return replace(self, large=self.large.eager_on(device), small=self.small.eager_on(device))

    def with_members(self, members: Sequence[Classifier]) -> "Duo":
        return replace(self, large=members[0], small=members[1])

    def restricted(self, classes: Sequence[int]) -> "Duo":
        return replace(self, large=self.large.restricted(classes), small=self.small.restricted(classes))

    def fitted(self, fit: str | None, corruption: str) -> "Duo":
        return replace(self, fit=fit or self.fit, corruption=corruption)


def load_duo(
    large: str | Classifier = VIT,
    small: str | Classifier = RESNET50,
    temperatures: TemperatureSource = None,
    *,
    fit: str | None = None,
    **options: Any,
) -> Duo:
    """Pair a large and a small model that have the same classes. The duo can be used wherever a model can.

    Args:
        large: A name or a file for `load`, or a loaded classifier. It gives the plain answer.
        small: The same for the small model.
        temperatures: A file from `stabletta calibrate`, or two numbers. By default they are those shipped for this
            pair. Without any, the gate weighs the two.
        fit: Which of a file's temperatures to use: `clean`, `mixed` or `network`. `gate` needs no file.
        **options: Arguments of `load`, for both models.

    Returns:
        The duo.

    Raises:
        StablettaError: The models' classes or devices differ, or the temperatures were fitted for other weights.

    Example:
        >>> duo = stabletta.load_duo(model, model, (0.9, 1.2))
        >>> stabletta.predict("photo.jpg", duo).method
        'duo'
    """
    first, second = _load_pair((large, options), (small, options))
    require_compatible(first, second)
    calibration = _calibration(first, second, temperatures)
    return Duo(first, second, calibration, fit or calibration.default)


def load_model(
    model: str | nn.Module,
    small: str | None,
    temperatures: TemperatureSource = None,
    fit: str | None = None,
    **options: Any,
) -> Classifier | Duo:
    """Load one model, or a duo if there is a `small` one.

    What describes a checkpoint file reaches the small model only if it is one, and then
    does not reach an image-text large one.
    """
    if small is None:
        return load(model, **options)
    general = {name: value for name, value in options.items() if name not in _OWN_TO_A_FILE}
    is_file = Path(small).is_file()
    pair = (model, general if is_file and _takes_names(model) else options), (small, options if is_file else general)
    return load_duo(*_load_pair(*pair), temperatures, fit=fit)


def _load_pair(*pair: tuple[Any, dict[str, Any]]) -> tuple[Classifier, Classifier]:
    """Load each model with its options. An image-text model that is given no labels takes the other's."""
    loaded: dict[int, Classifier] = {}
    for position in sorted((0, 1), key=lambda position: _takes_names(pair[position][0])):
        model, options = pair[position]
        other = loaded.get(1 - position)
        if other and other.labels != numbered_labels(len(other.labels)):
            options = options | {"default_labels": other.labels.names}
        loaded[position] = model if isinstance(model, Classifier) else load(model, **options)
    return loaded[0], loaded[1]


def _takes_names(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and is_image_text(os.fspath(model))


def require_compatible(large: Classifier, small: Classifier) -> None:
    problem = None
    if len(large.labels) != len(small.labels):
        problem = f"{large.name} has {len(large.labels)} classes and {small.name} has {len(small.labels)}"
    for index, (one, other) in enumerate(zip(large.labels.names, small.labels.names, strict=False)):
        if problem is None and not large.labels.spellings(index) & small.labels.spellings(index):
            problem = f"class {index} is {one!r} in {large.name} and {other!r} in {small.name}"
    if problem:
        raise StablettaError(f"A duo needs the same labels in the same order, but {problem}.")
    if large.device != small.device:
        raise StablettaError(f"A duo needs both models on one device, not {large.device} and {small.device}.")


def _calibration(large: Classifier, small: Classifier, source: TemperatureSource) -> Calibration:
    if source is None:
        return shipped_calibration(large, small) or Calibration(ModelStamp.of(large), ModelStamp.of(small), {}, GATE)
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

"""The interface that one classifier and a duo share, so that no caller asks which it has."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn

from stabletta.core.choices import DEFAULT_MODEL
from stabletta.core.labels import Labels
from stabletta.imaging.framing import Framing
from stabletta.models.classifier import Classifier
from stabletta.models.loading import load
from stabletta.models.outputs import Outputs


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def labels(self) -> Labels: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def is_pair(self) -> bool: ...

    @property
    def is_gated(self) -> bool:
        """Whether it is a duo that the gate weighs."""

    @property
    def teacher(self) -> int | None:
        """Which member of a duo knows the classes by their names alone, if just one does."""

    @property
    def lead(self) -> Classifier:
        """The classifier that gives the plain answer."""

    @property
    def members(self) -> tuple[Classifier, ...]:
        """The classifiers that it is made of, for the code that adapts them or names them in a file."""

    @property
    def abilities(self) -> frozenset[str]:
        """Which needs of a method it can meet: `features`, `layers` to reach into, `normalisation` and `gradients`."""

    @property
    def parameter_count(self) -> int: ...

    @property
    def gflops(self) -> float: ...

    @property
    def details(self) -> dict[str, Any]:
        """What a result says about how the members were combined."""

    @property
    def stamp(self) -> dict[str, Any]:
        """All that its answers depend on, as JSON values."""

    def identity(self) -> str:
        """Return all that decides its outputs for given pixels."""

    def framings(self, more: Callable[[Classifier], Sequence[Framing]] = ...) -> list[Framing]:
        """Return the usual crop of each classifier, the lead's first, and then what `more` asks for each."""

    def combine(self, own: Sequence[Outputs], adapted: bool = False) -> Outputs:
        """Join the members' own outputs. `adapted` says that the members are no longer as they were loaded."""

    def eager_on(self, device: torch.device) -> "Model":
        """Return a copy that runs on this device, on PyTorch's plain layers, which can be traced and need no tuning."""

    def with_members(self, members: Sequence[Classifier]) -> Any:
        """Return the same kind of model, made of these classifiers in place of its own."""

    def restricted(self, classes: Sequence[int]) -> "Model":
        """Return the same model, choosing only among `classes`; its index i is `classes[i]` here."""

    def fitted(self, fit: str | None, corruption: str) -> "Model":
        """Return the same model under one of its sets of temperatures, if it has any."""


ModelSource = str | os.PathLike[str] | nn.Module | Model
"""What `load` takes, or a model that is loaded already."""


def as_model(model: ModelSource | None) -> Model:
    """Load a model, unless it is loaded already. The latest published models are kept, as their weights are fixed."""
    model = DEFAULT_MODEL if model is None else model
    if isinstance(model, str) and not Path(model).expanduser().exists():
        return _load_published(model)
    return load(model) if isinstance(model, str | os.PathLike | nn.Module) else model


@lru_cache(maxsize=2)
def _load_published(name: str) -> Classifier:
    return load(name)

"""What the host of the app offers, and the loaded models, which all visitors share read-only."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from stabletta.choices import PRECISIONS, RESNET18, RESNET50, VIT
from stabletta.data.conditions import Data
from stabletta.duo.pair import Duo, Model, load_duo
from stabletta.errors import require_choice
from stabletta.models.classifier import Classifier
from stabletta.models.devices import choose_device
from stabletta.models.hub import DownloadProgress, fetch
from stabletta.models.loading import load

Function = TypeVar("Function", bound=Callable[..., Any])

ZERO_GPU = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "true")
_TITLES = {RESNET50: "ResNet-50", RESNET18: "ResNet-18", VIT: "ViT-B/16"}
_LOADED: dict[tuple[str, str, str], Classifier] = {}
_LOCKS: dict[tuple[str, str, str], threading.Lock] = {}


@dataclass(frozen=True)
class Host:
    models: tuple[str, ...] = (RESNET50, RESNET18, VIT)
    """The first is the default. Visitors can name no other."""
    stream: Path | None = None
    """A labelled folder for the Adapt tab."""
    device: str = "auto"
    precision: str = "auto"

    @classmethod
    def configured(
        cls, models: Sequence[str] = (), stream: Path | None = None, device: str = "auto", precision: str = "auto"
    ) -> "Host":
        """A Space has no command line, so STABLETTA_MODELS and STABLETTA_STREAM can stand in."""
        models = models or [name.strip() for name in os.environ.get("STABLETTA_MODELS", "").split(",") if name.strip()]
        if stream is None and os.environ.get("STABLETTA_STREAM"):
            stream = Path(os.environ["STABLETTA_STREAM"])
        if stream is not None:
            Data(stream).dataset()
        require_choice("precision", precision, PRECISIONS)
        if not ZERO_GPU:
            choose_device(device)
        return cls(tuple(models) or cls.models, stream, device, precision)

    @property
    def pairs(self) -> dict[str, tuple[str, str]]:
        """By title. A host's own models are paired in the order given, the large one first."""
        known = [pair for pair in ((VIT, RESNET50), (RESNET50, RESNET18)) if set(pair) <= set(self.models)]
        pairs = known or list(zip(self.models, self.models[1:], strict=False))
        return {" + ".join(map(title, pair)): pair for pair in pairs}

    @property
    def lightest(self) -> str:
        return RESNET18 if RESNET18 in self.models else self.models[0]

    @property
    def model_choices(self) -> list[tuple[str, str]]:
        return [(title(name), name) for name in self.models]

    def classifier(self, name: str) -> Classifier:
        require_choice("model", name, self.models)
        key = (name, self.device, self.precision)
        with _LOCKS.setdefault(key, threading.Lock()):
            if key not in _LOADED:
                # A ZeroGPU worker may live for one call, too short for tuning to pay.
                engine = {"backend": "eager"} if ZERO_GPU else {"precision": self.precision}
                _LOADED[key] = load(name, device=self.device, **engine)  # type: ignore[arg-type]
            return _LOADED[key]

    def duo(self, pair: str) -> Duo:
        require_choice("pair", pair, self.pairs)
        return load_duo(*map(self.classifier, self.pairs[pair]))  # type: ignore[arg-type]

    def model(self, subject: str) -> Model:
        """By a model's name or a pair's title."""
        return self.duo(subject) if subject in self.pairs else self.classifier(subject)

    def download(self, name: str, progress: DownloadProgress) -> None:
        """Ahead of the model work, so that a visitor sees progress and no GPU time is spent on it."""
        for model in self.pairs.get(name, [name]):
            require_choice("model", model, self.models)
            if not model.startswith("torchvision/") and not Path(model).expanduser().exists():
                fetch(model, progress)


def title(model: str) -> str:
    return _TITLES.get(model, Path(model).name)


def on_gpu(seconds: int) -> Callable[[Function], Function]:
    """On ZeroGPU, only such a function gets a GPU, and only such functions touch models."""
    if not ZERO_GPU:
        return lambda function: function
    import spaces

    return spaces.GPU(duration=seconds)

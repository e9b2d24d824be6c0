"""A loaded model with everything that belongs to it: preprocessing, labels, device and engines."""

import copy
import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Protocol, Self

import torch

from stabletta.core.errors import StablettaError, require_range, warn
from stabletta.core.labels import Labels
from stabletta.imaging.framing import Framing
from stabletta.models.engines.base import Engine
from stabletta.models.engines.patience import Building, must_not_wait
from stabletta.models.engines.pytorch import EagerEngine
from stabletta.models.engines.selection import EngineChoice, build_engine
from stabletta.models.feature_crop import FeatureWindows
from stabletta.models.network import Network, Preprocessing, fingerprint, twin
from stabletta.models.normalisation import NORMS, batch_norms, on_each_batch
from stabletta.models.outputs import Outputs

_MICRO_BATCH = {"cpu": 16, "mps": 32, "cuda": 256}
_MOST_VARIANTS = 3


class Pixels(Protocol):
    """A `[B, 3, H, W]` tensor in 0..1, or something that makes slices of one on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> torch.Tensor: ...


class Classifier:
    """Made by `stabletta.load`. Its weights never change, so threads and visitors can share it."""

    def __init__(
        self,
        name: str,
        network: Network,
        labels: Labels,
        framing: Framing,
        choice: EngineChoice,
        micro_batch: int | None = None,
        known_fingerprint: str | None = None,
    ) -> None:
        if micro_batch is not None:
            require_range("The micro-batch", micro_batch, 1)
        self.name = name
        self.labels = labels
        self.framing = framing
        self.device = choice.device
        self.micro_batch = micro_batch or _MICRO_BATCH[self.device.type]
        self.fingerprint = known_fingerprint or fingerprint(network.model)
        self.network = network.to(self.device)
        self.choice = choice
        self.arguments: dict[str, Any] | None = None
        """JSON values with which `load(name, **arguments)` makes it again. None for a module or a changed copy."""
        self.revision: str | None = None
        """The commit of a model from the Hub."""
        self.is_changing = False
        """Whether it is a twin in the middle of adapting, which its fingerprint does not describe."""
        self.as_loaded = network.preprocessing
        """The preprocessing that it had before any other was found for it."""
        self.assumed: frozenset[str] = frozenset()
        """The parts of its preprocessing that nothing states, and that pictures may correct."""
        self.rescales_itself = False
        """Whether its first layers are seen to expect 0..255."""
        self._variants: dict[Preprocessing, Self] = {}
        self._engines: dict[tuple[int, int], Engine] = {}
        self._in_background: dict[tuple[int, int], Building] = {}
        self._lock, self._building = threading.Lock(), threading.Lock()

    def __repr__(self) -> str:
        return f"Classifier({self.name!r}, {len(self.labels)} classes, on {self.device})"

    def __call__(self, pixels: Pixels) -> torch.Tensor:
        """Return logits `[B, C]` on the model's device, for RGB pixels in 0..1."""
        return self.outputs(pixels).logits

    def outputs(self, pixels: Pixels) -> Outputs:
        return self._in_pieces(lambda piece: self.engine((piece.shape[2], piece.shape[3]))(piece), pixels)

    @torch.no_grad()
    def with_batch_statistics(self, pixels: torch.Tensor) -> Outputs:
        """Run with BatchNorm on the statistics of these very pixels, which therefore go through in one piece."""
        with self._lock:  # The layers' modes are set on the way through.
            joined = self._batch_statistics.with_features(pixels.to(self.device, memory_format=self.layout))
        return self._checked(joined)

    def windows(self, pixels: Pixels) -> Outputs:
        """Return `[windows, B, ...]` for `feature-crop`, from one PyTorch pass."""
        return self._in_pieces(self._feature_crop, pixels).map(lambda values: values.transpose(0, 1))

    def engine(self, size: tuple[int, int] | None = None) -> Engine:
        """Return the engine for an input size, which is built on first use. See `not_waiting` for an exception."""
        size = size or self.framing.size
        if size not in self._engines and "layers" in self.abilities and must_not_wait(self.choice.precision == "int8"):
            if size not in self._in_background:
                self._in_background[size] = Building(partial(self.engine, size))
            if not self._in_background[size].is_over():
                return EagerEngine(self.network)
        # Compiling one engine must not hold up those that are ready.
        if size not in self._engines:
            with self._building:
                if size not in self._engines:
                    self._engines[size] = self._build_engine(size)
        return self._engines[size]

    @property
    def awaits_quantising(self) -> bool:
        """Whether its first pass is still to load an int8 engine, or to make one."""
        return self.choice.precision == "int8" and self.framing.size not in self._engines

    def identity(self, size: tuple[int, int] | None = None) -> str:
        """Return all that decides its outputs for pixels of this size: weights, normalisation, classes and engine."""
        engine = self.engine(size)
        return f"{self._computation} {engine.name} {engine.calibration}"

    def running(self, network: Network, compiled: bool = False) -> Self:
        """Return this classifier with an adapted twin in its network's place.

        Unless the twin has stopped changing, it lives too briefly to be `compiled`.
        """
        adapted = self._with(network)
        if compiled:
            adapted.fingerprint = fingerprint(network.model)
        else:
            adapted.choice, adapted.is_changing = EngineChoice(self.device, backend="eager"), True
        return adapted

    def grown(self, names: Sequence[str]) -> Self:
        """Return the same classifier with more classes, none of which it ever answers."""
        if not names:
            return self
        network = twin(self.network)
        network.added += len(names)
        grown = self._with(network)
        grown.labels, grown.arguments = self.labels.grown(names), self.arguments
        return grown

    @property
    def preprocessing(self) -> Preprocessing:
        return self.network.preprocessing

    @property
    def is_grey(self) -> bool:
        return self.network.is_grey

    def assuming(self, parts: frozenset[str]) -> Self:
        """Return the same classifier, with the same engines, of whose preprocessing just these parts may change."""
        other = self.named(self.name)
        other.assumed = parts - {"order"} if self.is_grey else parts
        return other

    def preprocessed_by(self, preprocessing: Preprocessing, arguments: Mapping[str, Any]) -> Self:
        """Return the same model with another preprocessing, which `load` gives it with these `arguments` added."""
        if preprocessing == self.preprocessing:
            return self
        # The latest few are kept, so that a loop over single photos compiles it once.
        other = self._variants.get(preprocessing)
        if other is None:
            network = twin(self.network)
            network.preprocess_with(preprocessing)
            other = self._with(network.to(self.device))
            other.framing = preprocessing.framing
            other.arguments = None if self.arguments is None else {**self.arguments, **arguments}
            self._variants = dict([*self._variants.items(), (preprocessing, other)][-_MOST_VARIANTS:])
        return other

    def named(self, name: str) -> Self:
        """Return the same classifier, with the same engines, under another name."""
        other = copy.copy(self)
        other.name, other._variants = name, {}
        return other

    def eager_on(self, device: torch.device) -> Self:
        if "layers" not in self.abilities:
            raise StablettaError(
                f"{self.name} is a graph already, and cannot be put inside another. Tune its PyTorch weights."
            )
        moved = self._with(twin(self.network).to(device))
        moved.device, moved.choice = device, EngineChoice(device, backend="eager")
        if device.type != "cpu":
            moved.micro_batch = _MICRO_BATCH[device.type]
        return moved

    @property
    def abilities(self) -> frozenset[str]:
        has = {"features": self.network.has_features, "layers": True, "gradients": True}
        has["normalisation"] = any(isinstance(layer, NORMS) for layer in self.network.modules())
        return frozenset(name for name, offered in has.items() if offered)

    @property
    def is_pair(self) -> bool:
        return False

    @property
    def is_gated(self) -> bool:
        return False

    @property
    def teacher(self) -> int | None:
        return None

    @property
    def lead(self) -> "Classifier":
        return self

    @property
    def members(self) -> tuple["Classifier", ...]:
        return (self,)

    @property
    def details(self) -> dict[str, Any]:
        return {}

    @property
    def stamp(self) -> dict[str, Any]:
        mean, std = (values.flatten().tolist() for values in (self.network.mean, self.network.std))
        order = ", BGR" * self.preprocessing.bgr
        return {"weights": [self.fingerprint], "preprocessing": [f"({self.framing!r}, {mean}, {std}{order})"]}

    def with_members(self, members: Sequence["Classifier"]) -> "Classifier":
        return members[0]

    def framings(self, more: Callable[["Classifier"], Sequence[Framing]] = lambda classifier: ()) -> list[Framing]:
        return list(dict.fromkeys([self.framing, *more(self)]))

    def combine(self, own: Sequence[Outputs], adapted: bool = False) -> Outputs:
        return own[0]

    def fitted(self, fit: str | None, corruption: str) -> "Classifier":
        return self

    def restricted(self, classes: Sequence[int]) -> "Classifier":
        network, chosen = twin(self.network), torch.tensor(classes, device=self.device)
        network.classes = chosen if network.classes is None else network.classes[chosen]
        restricted = self._with(network)
        restricted.labels = self.labels.subset(classes)
        return restricted

    @cached_property
    def resizable(self) -> bool:
        """Whether the model takes inputs larger than its own size."""
        height, width = self.framing.size
        return self.takes((height * 9 // 7, width * 9 // 7))

    def takes(self, size: tuple[int, int]) -> bool:
        """Tell whether the model runs on inputs of this height and width."""
        try:
            with torch.no_grad():
                logits = self.network(torch.zeros(1, 3, *size, device=self.device))
        except (RuntimeError, ValueError, AssertionError):
            return False
        return logits.shape == (1, len(self.labels))

    @cached_property
    def layout(self) -> torch.memory_format:
        """Channels-last is faster, but fails in a model that calls `view` on a convolution's output."""
        if self.has_batch_norm and self.device.type != "mps":
            with suppress(RuntimeError), torch.no_grad():
                self.network(self._blank().repeat(2, 1, 1, 1).to(memory_format=torch.channels_last))
                return torch.channels_last
        return torch.contiguous_format

    @cached_property
    def has_batch_norm(self) -> bool:
        return bool(batch_norms(self.network))

    @cached_property
    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.network.parameters())

    @cached_property
    def gflops(self) -> float:
        """Billions of multiply-adds in one pass, the convention of torchvision and the papers."""
        from stabletta.models.operations import multiply_adds  # Slow to import, and predicting needs none of it.

        return multiply_adds(self.network, self._blank()) / 1e9

    @cached_property
    def _feature_crop(self) -> FeatureWindows:
        return FeatureWindows(self.network, self._blank())

    @cached_property
    def _batch_statistics(self) -> Network:
        return on_each_batch(self.network)

    def _blank(self) -> torch.Tensor:
        return torch.zeros(1, 3, *self.framing.size, device=self.device)

    @torch.no_grad()
    def _in_pieces(self, run: Callable[[torch.Tensor], torch.Tensor], pixels: Pixels) -> Outputs:
        results, start = [], 0
        while start < len(pixels):
            count = min(self.micro_batch, len(pixels) - start)
            try:
                # The last slice is open, so that a traced graph takes any batch.
                stop = start + count if start + count < len(pixels) else None
                results.append(run(pixels[start:stop].to(self.device, torch.float32)))
                start += count
            except torch.OutOfMemoryError:
                if count == 1:
                    raise
                self.micro_batch = count // 2
                warn(f"The device ran out of memory, so the micro-batch is now {self.micro_batch}.")
        return self._checked(torch.cat(results))

    def _checked(self, joined: torch.Tensor) -> Outputs:
        """Refuse scores that are not finite. Looking would stall a GPU, so there it waits until they are read."""
        outputs = Outputs.of(joined, len(self.labels))
        return outputs if joined.is_cuda or torch.jit.is_tracing() else require_finite(outputs, self.name)

    def _with(self, network: Network) -> Self:
        """Return a copy without the engines and twins that were made from this one's network."""
        other = copy.copy(self)
        other.network, other._engines, other._variants, other.arguments = network, {}, {}, None
        other._in_background = {}
        for name in ("_feature_crop", "_batch_statistics", "_computation"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def _computation(self) -> str:
        """A hash of the weights, the layers, what they make of a fixed input, the normalisation and the classes."""
        constants = [buffer.tolist() for buffer in self.network.buffers(recurse=False)]
        width = len(self.labels), self.network.has_features
        described = f"{self.fingerprint} {self.network!r} {self.network.behaviour} {constants} {width}"
        return hashlib.sha256(described.encode()).hexdigest()

    def _build_engine(self, size: tuple[int, int]) -> Engine:
        return build_engine(self.network, self._computation, self.framing, size, self.choice)


def gives_nan(name: str) -> StablettaError:
    return StablettaError(f"{name} gives NaN or infinite scores: its weights are damaged, or overflow this precision.")


def require_finite(outputs: Outputs, name: str) -> Outputs:
    """Refuse NaN and infinite scores. A class that a model rules out may be at minus infinity, but not all."""
    scores = outputs.logits if outputs.logits.shape[-1] else outputs.features  # A tower has no classes.
    if not scores.amax(-1).isfinite().all():
        raise gives_nan(name)
    return outputs

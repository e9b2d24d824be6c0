"""A loaded model with everything that belongs to it: preprocessing, labels, device and engines."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Protocol

import torch
from torch.utils.flop_counter import FlopCounterMode

from stabletta.errors import require_range, warn
from stabletta.framing import Framing
from stabletta.models.engines.base import Engine
from stabletta.models.engines.selection import EngineChoice, build_engine
from stabletta.models.feature_crop import FeatureCrop
from stabletta.models.labels import Labels
from stabletta.models.network import FeatureTap, Network, batch_norms, fingerprint, twin, use_batch_statistics

_MICRO_BATCH = {"cpu": 16, "mps": 32, "cuda": 256}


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
    ) -> None:
        if micro_batch is not None:
            require_range("The micro-batch", micro_batch, 1)
        self.name = name
        self.labels = labels
        self.framing = framing
        self.device = choice.device
        self.micro_batch = micro_batch or _MICRO_BATCH[self.device.type]
        self.fingerprint = fingerprint(network.model)
        self.network = network.to(self.device)
        self._choice = choice
        self._engines: dict[tuple[tuple[int, int], bool], Engine] = {}
        self._lock, self._building = threading.Lock(), threading.Lock()

    def __repr__(self) -> str:
        return f"Classifier({self.name!r}, {len(self.labels)} classes, on {self.device})"

    def __call__(self, pixels: Pixels) -> torch.Tensor:
        """Logits `[B, C]` on the model's device, for RGB pixels in 0..1."""
        return self._in_pieces(lambda piece: self.engine((piece.shape[2], piece.shape[3]))(piece), pixels)

    def with_features(self, pixels: Pixels) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits `[B, C]` and penultimate features `[B, D]`, from one pass."""
        engine = self.engine(features=True)
        with self._lock:  # The tap keeps the features between its hook and its return.
            both = self._in_pieces(engine, pixels)
        return both[:, : len(self.labels)], both[:, len(self.labels) :]

    @torch.no_grad()
    def with_batch_statistics(self, pixels: torch.Tensor) -> torch.Tensor:
        """Logits with BatchNorm on the statistics of these very pixels, which therefore go through in one piece."""
        with self._lock:  # The layers' modes are set on the way through.
            return self._batch_statistics(pixels.to(self.device, memory_format=self.layout))

    def window_logits(self, pixels: Pixels) -> torch.Tensor:
        """Logits `[windows, B, C]` for `feature-crop`, from one PyTorch pass."""
        return self._in_pieces(self._feature_crop, pixels).transpose(0, 1)

    def engine(self, size: tuple[int, int] | None = None, features: bool = False) -> Engine:
        """The engine for an input size, built on first use. With `features`, it appends them to the logits."""
        key = size or self.framing.size, features
        # Compiling one engine must not hold up those that are ready.
        if key not in self._engines:
            with self._building:
                if key not in self._engines:
                    network = FeatureTap(self.network, self._blank()) if features else self.network
                    constants = [buffer.tolist() for buffer in self.network.buffers(recurse=False)]
                    weights = f"{self.fingerprint} {constants}"
                    self._engines[key] = build_engine(network, weights, self.framing, key[0], self._choice)
        return self._engines[key]

    def restricted(self, classes: Sequence[int]) -> "Classifier":
        """The same model, choosing only among `classes`; its index i is `classes[i]` here."""
        network = twin(self.network)
        network.classes = torch.tensor(classes)
        return Classifier(self.name, network, self.labels.subset(classes), self.framing, self._choice, self.micro_batch)

    @cached_property
    def resizable(self) -> bool:
        """Whether the model takes inputs larger than its own size."""
        height, width = self.framing.size
        try:
            with torch.no_grad():
                logits = self.network(torch.zeros(1, 3, height * 9 // 7, width * 9 // 7, device=self.device))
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
        # With gradients on and the plain kernel, attention runs as matrix products, which the counter sees.
        plain_attention = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
        with torch.enable_grad(), plain_attention, FlopCounterMode(display=False) as counter:
            self.network(self._blank().requires_grad_())
        return counter.get_total_flops() / 2e9

    @cached_property
    def _feature_crop(self) -> FeatureCrop:
        return FeatureCrop(self.network, self._blank())

    @cached_property
    def _batch_statistics(self) -> Network:
        return use_batch_statistics(twin(self.network))

    def _blank(self) -> torch.Tensor:
        return torch.zeros(1, 3, *self.framing.size, device=self.device)

    @torch.no_grad()
    def _in_pieces(self, run: Callable[[torch.Tensor], torch.Tensor], pixels: Pixels) -> torch.Tensor:
        results, start = [], 0
        while start < len(pixels):
            count = min(self.micro_batch, len(pixels) - start)
            try:
                results.append(run(pixels[start : start + count].to(self.device, torch.float32)))
                start += count
            except torch.OutOfMemoryError:
                if count == 1:
                    raise
                self.micro_batch = count // 2
                warn(f"The device ran out of memory, so the micro-batch is now {self.micro_batch}.")
        return torch.cat(results)


def engines_of(classifiers: Sequence[Classifier], features: bool = False) -> str:
    """How a result names the path that these models ran on."""
    return " + ".join(dict.fromkeys(classifier.engine(features=features).name for classifier in classifiers))

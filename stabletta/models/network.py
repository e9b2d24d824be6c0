"""A model as a PyTorch module that takes 0..1 pixels and returns logits, and read-only copies of it."""

import copy
import hashlib
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn

from stabletta.imaging.framing import Framing

Module = TypeVar("Module", bound=nn.Module)

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# Threads share a network, so what its head saw is kept for each thread.
_TAP = threading.local()


@dataclass(frozen=True)
class Preprocessing:
    """How a model wants its input. The default is torchvision's classic ImageNet recipe."""

    size: int | tuple[int, int] = 224
    resize: int | tuple[int, int] | None = None
    """The short side, or an exact height and width, before the centre crop. By default `size` / 0.875."""
    interpolation: str = "bilinear"
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    pad_to_square: bool = False
    cover: bool = False
    """With a height and width for `resize`: keep the picture's proportions, and cover them."""

    @property
    def framing(self) -> Framing:
        size = (self.size, self.size) if isinstance(self.size, int) else self.size
        red, green, blue = (round(255 * value) for value in self.mean)
        border = (red, green, blue) if self.pad_to_square else None
        resize = self.resize or round(max(size) / 0.875)
        return Framing(size, resize, self.interpolation, border=border, cover=self.cover)


class Network(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor
    classes: torch.Tensor | None

    def __init__(
        self, model: nn.Module, preprocessing: Preprocessing, head: nn.Module | None = None, behaviour: str = ""
    ) -> None:
        """`head` is the layer of `model` whose input is its pooled features; twins go on listening to it.

        `behaviour` is a hash of its output for a fixed input, which tells apart other code with the same weights.
        """
        super().__init__()
        self.model, self.behaviour = model, behaviour
        self.has_features = head is not None
        if head is not None:
            head.register_forward_pre_hook(_keep_input)
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(preprocessing.std).view(1, -1, 1, 1))
        self.register_buffer("classes", None)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.model((pixels - self.mean) / self.std)
        logits = output if isinstance(output, torch.Tensor) else output["logits"]
        return logits if self.classes is None else logits[:, self.classes]

    def with_features(self, pixels: torch.Tensor) -> torch.Tensor:
        """`[B, C + D]`: the logits, then the input of the head."""
        seen: list[torch.Tensor] = []
        _TAP.seen = seen
        try:
            logits = self(pixels)
        finally:
            _TAP.seen = None
        if not seen:
            return logits
        return torch.cat([logits, seen[-1].flatten(2).mean(2) if seen[-1].ndim == 4 else seen[-1].flatten(1)], 1)


def twin(module: Module) -> Module:
    """A copy that shares the weights' memory but has its own layers, modes and hooks, so the original never changes."""
    shared: dict[int, object] = {id(buffer): buffer.detach() for buffer in module.buffers()}
    shared |= {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in module.parameters()}
    return copy.deepcopy(module, shared)


def fingerprint(module: nn.Module) -> str:
    """A hash of the weights without their names or order, which change between library versions."""
    tensors = [value for value in module.state_dict().values() if isinstance(value, torch.Tensor)]
    raw = (tensor.cpu().reshape(-1).view(torch.uint8).numpy().data for tensor in tensors if tensor.is_floating_point())
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        digests = sorted(threads.map(lambda data: hashlib.sha256(data).digest(), raw))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def last_called(network: nn.Module, kinds: tuple[type[nn.Module], ...], pixels: torch.Tensor) -> str | None:
    """The name of the last layer of these kinds that a forward pass goes through."""
    probe, called = twin(network), []
    for name, layer in probe.named_modules():
        if isinstance(layer, kinds):
            layer.register_forward_hook(lambda *_, name=name: called.append(name))
    with torch.no_grad():
        probe(pixels)
    return called[-1] if called else None


class WithFeatures(nn.Module):
    """`Network.with_features` as a module, which is what a tracer takes."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network.with_features(pixels)


def _keep_input(_head: nn.Module, inputs: tuple[torch.Tensor]) -> None:
    if (seen := getattr(_TAP, "seen", None)) is not None:
        seen.append(inputs[0])

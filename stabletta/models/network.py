"""A model as a PyTorch module that takes 0..1 pixels and returns logits, and read-only copies of it."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from stabletta.errors import StablettaError
from stabletta.framing import Framing

Module = TypeVar("Module", bound=nn.Module)

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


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

    @property
    def framing(self) -> Framing:
        size = (self.size, self.size) if isinstance(self.size, int) else self.size
        red, green, blue = (round(255 * value) for value in self.mean)
        border = (red, green, blue) if self.pad_to_square else None
        return Framing(size, self.resize or round(max(size) / 0.875), self.interpolation, border=border)


class Network(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor
    classes: torch.Tensor | None

    def __init__(self, model: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(preprocessing.std).view(1, -1, 1, 1))
        self.register_buffer("classes", None)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.model((pixels - self.mean) / self.std)
        logits = output if isinstance(output, torch.Tensor) else output["logits"]
        return logits if self.classes is None else logits[:, self.classes]


def twin(module: Module) -> Module:
    """A copy that shares the weights' memory but has its own layers, modes and hooks, so the original never changes."""
    shared: dict[int, object] = {id(buffer): buffer.detach() for buffer in module.buffers()}
    shared |= {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in module.parameters()}
    return copy.deepcopy(module, shared)


def fingerprint(module: nn.Module) -> str:
    """A hash of the weights without their names or order, which change between library versions."""
    tensors = [value for value in module.state_dict().values() if isinstance(value, torch.Tensor)]
    raw = (tensor.cpu().reshape(-1).view(torch.uint8).numpy().data for tensor in tensors if tensor.is_floating_point())
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(data).digest() for data in raw))).hexdigest()[:16]


def use_batch_statistics(network: Module) -> Module:
    """Make a twin's BatchNorm layers normalise by the batch in hand, leaving their stored statistics alone."""

    def choose(layer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        # One value per channel has no variance.
        layer.training = inputs[0].numel() > inputs[0].shape[1]

    for layer in batch_norms(network):
        layer.track_running_stats = False
        layer.register_forward_pre_hook(choose)
    return network


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


def last_called(network: nn.Module, kinds: tuple[type[nn.Module], ...], pixels: torch.Tensor) -> str | None:
    """The name of the last layer of these kinds that a forward pass goes through."""
    probe, called = twin(network), []
    for name, layer in probe.named_modules():
        if isinstance(layer, kinds):
            layer.register_forward_hook(lambda *_, name=name: called.append(name))
    with torch.no_grad():
        probe(pixels)
    return called[-1] if called else None


class FeatureTap(nn.Module):
    """Returns the logits with the penultimate features, the input of the last linear layer, appended to them."""

    def __init__(self, network: Network, example: torch.Tensor) -> None:
        super().__init__()
        head = last_called(network, (nn.Linear, nn.Conv2d), example)
        if head is None:
            raise StablettaError("This model has no linear head whose features JointTempNet could read.")
        self.network = twin(network)
        self._seen: list[torch.Tensor] = []
        self.network.get_submodule(head).register_forward_pre_hook(self._keep)

    def _keep(self, _head: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        """A method, not a closure, so that a copy of the tap listens to its own head."""
        self._seen.append(inputs[0])

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        logits = self.network(pixels)
        features, self._seen = self._seen[-1], []
        return torch.cat([logits, features.flatten(2).mean(2) if features.ndim == 4 else features.flatten(1)], 1)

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

NEW_CLASS_GAP = 10.0
"""Until it is learned, a new class's logit lies so far under the mean of the others that it changes no answer."""
PARTS = frozenset({"values", "order", "framing"})
"""What a preprocessing is made of, beside its size: the mean and std, the order of the channels, and the cut."""

# Threads share a network, so what its head saw is kept for each thread.
_TAP = threading.local()


@dataclass(frozen=True)
class Preprocessing:
    """How a model wants its input. The default is torchvision's classic recipe for ImageNet.

    Args:
        size: The side of the centre crop, or its height and width.
        resize: The short side before the crop, or an exact height and width. By default `size` / 0.875.
        interpolation: The name of one of Pillow's filters, such as `bilinear` or `bicubic`.
        mean: What is subtracted from each channel, in the model's order, for pixels in 0..1.
        std: What each channel is then divided by.
        pad_to_square: Pad the picture to a square first, or to the shape of a `resize` that has two numbers.
        cover: With a height and width for `resize`, keep the picture's proportions and cover them.
        bgr: The model takes blue first and red last.
        pad_colour: The padding's red, green and blue, from 0 to 255. By default it is the mean colour.

    Example:
        >>> squashed = stabletta.Preprocessing(size=64, resize=(64, 64), mean=[0.5] * 3, std=[0.5] * 3)
        >>> stabletta.load("timm/resnet18.a1_in1k", preprocessing=squashed).framing.size
        (64, 64)
    """

    size: int | tuple[int, int] = 224
    resize: int | tuple[int, int] | None = None
    interpolation: str = "bilinear"
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    pad_to_square: bool = False
    cover: bool = False
    bgr: bool = False
    pad_colour: tuple[int, int, int] | None = None

    @property
    def framing(self) -> Framing:
        size = (self.size, self.size) if isinstance(self.size, int) else self.size
        red, green, blue = (round(255 * float(value)) for value in (self.mean[::-1] if self.bgr else self.mean))
        border = (self.pad_colour or (red, green, blue)) if self.pad_to_square else None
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
        self.head_name = next((name for name, layer in model.named_modules() if layer is head), None)
        self.is_grey = False
        """Whether the model takes one channel, so that its mean and std must be the same for all three."""
        self.added = 0
        """How many new classes follow those of the model."""
        if head is not None:
            head.register_forward_pre_hook(_keep_input)
        self.preprocess_with(preprocessing)
        self.register_buffer("classes", None)

    def preprocess_with(self, preprocessing: Preprocessing) -> None:
        """Set the preprocessing of a network that is new, or a twin. It must then be moved to its device."""
        self.preprocessing = preprocessing
        self.register_buffer("mean", torch.tensor(preprocessing.mean, dtype=torch.float32).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(preprocessing.std, dtype=torch.float32).view(1, -1, 1, 1))

    def extra_repr(self) -> str:
        return "BGR" * self.preprocessing.bgr

    @property
    def mean_colour(self) -> torch.Tensor:
        """The RGB pixel `[3, 1, 1]` that is normalised to zero."""
        return self.mean[0].flip(0) if self.preprocessing.bgr else self.mean[0]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.model(((pixels.flip(1) if self.preprocessing.bgr else pixels) - self.mean) / self.std)
        logits = output if isinstance(output, torch.Tensor) else output["logits"]
        if self.added:
            logits = torch.cat([logits, (logits.mean(1, keepdim=True) - NEW_CLASS_GAP).expand(-1, self.added)], 1)
        return logits if self.classes is None else logits[:, self.classes]

    def with_features(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return `[B, C + D]`: the logits, then the input of the head."""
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
    """Copy a module, sharing the weights' memory but not its layers, modes or hooks. The original never changes."""
    shared: dict[int, object] = {id(buffer): buffer.detach() for buffer in module.buffers()}
    shared |= {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in module.parameters()}
    return copy.deepcopy(module, shared)


def fingerprint(module: nn.Module) -> str:
    """Return a hash of the weights without their names or order, which change between library versions."""
    tensors = [value for value in module.state_dict().values() if isinstance(value, torch.Tensor)]
    raw = (tensor.cpu().reshape(-1).view(torch.uint8).numpy().data for tensor in tensors if tensor.is_floating_point())
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        digests = sorted(threads.map(lambda data: hashlib.sha256(data).digest(), raw))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _keep_input(_head: nn.Module, inputs: tuple[torch.Tensor]) -> None:
    seen = getattr(_TAP, "seen", None)
    if seen is not None:
        seen.append(inputs[0])

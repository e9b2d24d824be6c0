"""Build a timm or torchvision architecture around saved weights, reading its classes, channels and size from them."""

import inspect
import math
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from stabletta.core.errors import StablettaError, warn
from stabletta.models.checkpoints import Tensors
from stabletta.models.heads import adopt_head, find_head

Size = tuple[int, int]
Builder = Callable[[int, int, Size | None], nn.Module]
"""A function that makes the architecture for a number of classes, a number of input channels and perhaps a size."""

_INITIALISERS = {"uniform_", "normal_", "kaiming_uniform_", "erfinv_", "mul_", "add_", "clamp_"}
_CONTAINERS = ("state_dict.", "model.")
_AUXILIARY = ("AuxLogits.", "aux1.", "aux2.")
_POSITIONS = ("pos_embed", "encoder.pos_embedding")
# What timm resamples when a model is built for another size.
_FOLLOWS_THE_SIZE = re.compile("pos_?embed|rel_?pos|relative_position|attn_mask")
_AVERAGED = re.compile(r"(?:^|[._])(?:ema|swa)(?:[._]|$)", re.IGNORECASE)


class Misfit(StablettaError):
    """The weights are another architecture's."""


class SkipInitialisation(TorchFunctionMode):
    """Leaves new weights unset in this thread, for a module whose every weight is about to be loaded."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, nn.Parameter) and getattr(function, "__name__", "") in _INITIALISERS:
            return target
        return function(*args, **kwargs)


def timm_builder(name: str) -> Builder:
    import timm

    def build(classes: int, channels: int, size: Size | None) -> nn.Module:
        options: dict[str, Any] = {"num_classes": classes, "in_chans": channels}
        module = timm.create_model(name, **options)
        takes_a_size = "img_size" in inspect.signature(type(module).__init__).parameters
        if size and (takes_a_size or module.pretrained_cfg.get("fixed_input_size")):
            return timm.create_model(name, img_size=size[0] if size[0] == size[1] else size, **options)
        return module

    return build


def torchvision_builder(name: str, own_size: int, tensors: Tensors) -> Builder:
    from torchvision import models

    def build(classes: int, channels: int, size: Size | None) -> nn.Module:
        options: dict[str, Any] = {"num_classes": classes}
        side = max(size or [own_size])
        if name in ("inception_v3", "googlenet"):
            # As torchvision builds them around its own weights, which fine-tuning starts from.
            auxiliary = any(head in key for key in tensors for head in _AUXILIARY)
            options |= {"transform_input": channels == 3, "aux_logits": auxiliary, "init_weights": False}
        elif name.startswith("vit_"):
            options["image_size"] = side
        elif name.startswith("maxvit_"):
            options["input_size"] = size or (side, side)
        module = models.get_model(name, **options)
        stem = _stem(module)
        if stem:
            first = module.get_submodule(stem)
            first.in_channels, first.weight = channels, nn.Parameter(torch.empty_like(first.weight[:, :channels]))
        return module

    return build


def fit(build: Builder, saved: Tensors, classes: int, size: Size | None, name: str) -> tuple[nn.Module, Size | None]:
    """Return the module with these weights, and the size that it was built for. `classes` is a time-saving guess."""
    with SkipInitialisation():
        module = build(classes, 3, size)
    tensors, outside = _own_tensors(saved, module, name)
    head = find_head(module, classes)
    found = _classes(tensors, head) or classes, _channels(module, tensors, name), size or _size(module, tensors)
    if found != (classes, 3, size):
        with SkipInitialisation():
            module = build(*found)
    tensors = adopt_head(module, head, _with_current_keys(tensors, module, resized=size is not None), outside, name)
    _load(module, tensors)
    unused = [key for key, tensor in outside.items() if key.endswith(".weight") and tensor.ndim == 4]
    if unused:
        warn(f"{name} also holds layers that are no part of this architecture, such as {unused[0]}. They are not used.")
    return module, found[2]


def _own_tensors(saved: Tensors, module: nn.Module, name: str) -> tuple[Tensors, Tensors]:
    """Split the tensors into the module's own, without the prefix that wrappers put before them, and the others."""
    keys = list(module.state_dict())
    prefixes = [path.removesuffix(key) for key in keys[:3] for path in saved if f".{path}".endswith(f".{key}")]
    matches = {prefix: sum(prefix + key in saved for key in keys) for prefix in ["", *prefixes]}
    copies = [prefix for prefix, count in matches.items() if count and count >= 0.9 * max(matches.values())]
    # Keys in an older form match nothing yet.
    copies = copies or [next((usual for usual in _CONTAINERS if any(path.startswith(usual) for path in saved)), "")]
    prefix = min(copies, key=lambda prefix: bool(_AVERAGED.search(prefix)))
    if len(copies) > 1:
        warn(f"{name} holds {len(copies)} copies of the weights. Those under {prefix.rstrip('.')!r} are used.")
    others = tuple(copy for copy in copies if copy != prefix and not prefix.startswith(copy))
    rest = {path: tensor for path, tensor in saved.items() if not path.startswith(others)}
    own = {path.removeprefix(prefix): tensor for path, tensor in rest.items() if path.startswith(prefix)}
    return own, {path: tensor for path, tensor in rest.items() if not path.startswith(prefix)}


def _stem(module: nn.Module) -> str | None:
    return next((name for name, layer in module.named_modules() if isinstance(layer, nn.Conv2d)), None)


def _classes(tensors: Tensors, head: str) -> int | None:
    """Count the outputs of the saved head. Older Swin files keep it one level up."""
    weight = tensors.get(f"{head}.weight", tensors.get("head.weight"))
    return None if weight is None or weight.ndim < 2 else len(weight)


def _channels(module: nn.Module, tensors: Tensors, name: str) -> int:
    key = f"{_stem(module)}.weight"
    if key not in tensors or tensors[key].ndim != 4:
        return 3
    channels = 3 * tensors[key].shape[1] // module.get_parameter(key).shape[1]
    if channels not in (1, 3):
        raise StablettaError(f"{name} takes {channels} input channels; stabletta reads RGB or grey pictures.")
    return channels


def _size(module: nn.Module, tensors: Tensors) -> Size | None:
    """Return a ViT's square size if it is not the usual one. The weights have one position for each patch."""
    built = module.state_dict()
    key = next((key for key in _POSITIONS if key in tensors and key in built and built[key].ndim == 3), None)
    if key is None or tensors[key].shape[1] == built[key].shape[1]:
        return None
    special = built[key].shape[1] - math.isqrt(built[key].shape[1]) ** 2
    patches = math.isqrt(tensors[key].shape[1] - special)
    side = patches * built[f"{_stem(module)}.weight"].shape[-1]
    return (side, side) if patches**2 + special == tensors[key].shape[1] else None


def _with_current_keys(tensors: Tensors, module: nn.Module, resized: bool) -> Tensors:
    """Rename the keys of older files as both libraries do, and drop the indices that Swin and LeViT once saved."""
    built = module.state_dict()
    tensors = {
        re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2.", key): tensor
        for key, tensor in tensors.items()
        if key in built or not key.startswith(_AUXILIARY)
    }
    convert = getattr(sys.modules[type(module).__module__], "checkpoint_filter_fn", None)
    if not convert or (tensors.keys() == built.keys() and all(tensors[key].shape == built[key].shape for key in built)):
        return tensors
    try:
        converted, originals = convert(dict(tensors), module), set(map(id, tensors.values()))
    except Exception as error:  # On another architecture's keys, it fails in any way.
        raise Misfit("its keys are those of another") from error
    # timm also resamples weights that are of another shape because the architecture is the wrong one.
    for key in converted.keys() & tensors.keys():
        resampled = id(converted[key]) not in originals and converted[key].numel() != tensors[key].numel()
        if resampled and not (resized and _FOLLOWS_THE_SIZE.search(key)):
            converted[key] = tensors[key]
    return converted


def _load(module: nn.Module, tensors: Tensors) -> None:
    state = module.state_dict()
    unsaved = {name for name, _ in module.named_buffers()} - state.keys()
    for key, blank in state.items():
        if key not in tensors and not key.endswith("num_batches_tracked"):
            raise Misfit(f"it lacks {key}")
        if key in tensors and tensors[key].shape != blank.shape:
            advice = ", so give the size that it was trained at (--size)" if _FOLLOWS_THE_SIZE.search(key) else ""
            raise Misfit(f"its {key} is {list(tensors[key].shape)}, not {list(blank.shape)}{advice}")
    extra = [key for key in tensors if key not in state and key not in unsaved and "." in key]
    if extra:
        raise Misfit(f"it also has {extra[0]}")
    # In place, since the state dict carries the layers' versions.
    state.update({key: tensors[key] for key in state if key in tensors})
    module.load_state_dict(state)

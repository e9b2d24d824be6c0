"""Bring a model to the one convention: RGB in, and one logit for each of two or more classes out."""

from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels, are_imagenets, imagenet_labels, numbered_labels
from stabletta.models.heads import no_head
from stabletta.models.network import Network, Preprocessing
from stabletta.models.probe import Probe, scores_of

# ITU-R 601, as in Pillow's and torchvision's conversions to grey.
_LUMA = (0.299, 0.587, 0.114)
_HEADS = ("fc", "classifier", "head", "heads")
_FEWEST_FEATURES = 128


@dataclass(frozen=True)
class Convention:
    """How a model differs from ours."""

    outputs: int
    grey: bool = False
    activation: str | None = None
    """`softmax` or `sigmoid`, if the outputs are probabilities."""
    background: bool = False
    """Whether the first output is no class, as in TensorFlow's ImageNet models."""

    @property
    def classes(self) -> int:
        return max(2, self.outputs - self.background)

    def preprocessing(self, own: Preprocessing) -> Preprocessing:
        """Give a grey model one mean and std for all channels, so that grey can be taken after normalising."""
        return replace(own, mean=(fmean(own.mean),) * 3, std=(fmean(own.std),) * 3) if self.grey else own

    def inputs(self, pixels: torch.Tensor) -> torch.Tensor:
        if not self.grey:
            return pixels
        return _LUMA[0] * pixels[:, :1] + _LUMA[1] * pixels[:, 1:2] + _LUMA[2] * pixels[:, 2:]

    def logits(self, output: torch.Tensor) -> torch.Tensor:
        output = output.reshape(-1, self.outputs)
        if self.outputs == 1:
            output = torch.cat([1 - output if self.activation else torch.zeros_like(output), output], 1)
        if self.activation:
            output = output.clamp(min=torch.finfo(output.dtype).tiny).log()
        return output[:, 1:] if self.background else output


class Converted(nn.Module):
    def __init__(self, module: nn.Module, convention: Convention) -> None:
        super().__init__()
        self.module, self.convention = module, convention

    def extra_repr(self) -> str:
        return repr(self.convention)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.convention.logits(scores_of(self.module(self.convention.inputs(pixels))))


@dataclass(frozen=True)
class Conformed:
    module: nn.Module
    preprocessing: Preprocessing
    labels: Labels
    head: nn.Module | None
    """The last linear layer, if what it reads are pooled features."""
    behaviour: str
    is_grey: bool

    def network(self) -> Network:
        network = Network(self.module, self.preprocessing, self.head, self.behaviour).eval()
        network.is_grey = self.is_grey
        return network


def conform(module: nn.Module, preprocessing: Preprocessing, labels: Labels | None, name: str) -> Conformed:
    """Watch one pass to learn the module's convention. It must be a twin or our own, since it may be changed."""
    seen = Probe.of(module, preprocessing, name)
    output = seen.output
    named = labels is not None and len(labels) == output.numel()
    if output.ndim > 2 and output.shape[1:].numel() != output.shape[1]:
        raise StablettaError(
            f"{name} gives {list(output.shape)}, not [images, classes]: it has no classification head."
        )
    if seen.in_a_tuple and not named and seen.head and len(seen.head.weight) != output.numel():
        raise StablettaError(f"{name} returns several values, and the first is not its scores. Return those first.")
    if not output.numel() or (not named and _lacks_a_head(module, seen)):
        raise no_head(name)
    convention, labels = _with_labels(Convention(output.numel(), seen.grey, seen.activation), labels, name)
    # Probabilities round to 0 and 1, so where the activation is a layer, its input is read instead.
    last = seen.activation_layer
    if convention.activation and last:
        module.set_submodule(next(path for path, layer in module.named_modules() if layer is last), nn.Identity())
        convention = replace(convention, activation=None)
    if convention != Convention(convention.classes) or output.ndim != 2 or seen.in_a_tuple:
        module = Converted(module, convention)
    return Conformed(module, convention.preprocessing(preprocessing), labels, seen.head, seen.behaviour, seen.grey)


def _with_labels(convention: Convention, labels: Labels | None, name: str) -> tuple[Convention, Labels]:
    """Line the names up with the outputs."""
    if convention.activation == "sigmoid" and convention.outputs > 1:
        raise multi_label(name)
    if convention.outputs == 1001:
        if labels is not None and are_imagenets(labels.names[1:]):
            labels = imagenet_labels()
        convention = replace(convention, background=labels is None or len(labels) == 1000)
    if labels is None:
        labels = imagenet_labels() if convention.classes == 1000 else numbered_labels(convention.classes)
    elif convention.outputs == len(labels) == 1:
        labels = Labels((f"not {labels[0]}", labels[0]))
    if len(labels) != convention.classes:
        has = "one output, so two classes," if convention.outputs == 1 else f"{convention.outputs} outputs"
        raise StablettaError(f"{name} has {has} but {len(labels)} class names.")
    return convention, labels


def multi_label(name: str) -> StablettaError:
    return StablettaError(
        f"{name} is a multi-label model, which scores each class by itself; stabletta picks one class for an image."
    )


def _lacks_a_head(module: nn.Module, seen: Probe) -> bool:
    """Tell a backbone, which ends in a normalisation layer or has an empty layer where its head was."""
    weighted = [layer for layer in seen.layers if any(True for _ in layer.parameters(recurse=False))]
    if getattr(module, "num_classes", None) == 0:
        return True
    if not weighted or seen.activation or seen.output.numel() in (1000, 1001):
        return False
    emptied = any(isinstance(getattr(module, head, None), nn.Identity) for head in _HEADS)
    wide = seen.output.numel() >= _FEWEST_FEATURES and isinstance(weighted[-1], _BatchNorm | nn.LayerNorm)
    return wide or (emptied and not isinstance(weighted[-1], nn.Linear))

"""ROID: Marsden, Döbler and Yang, "Universal test-time adaptation through weight ensembling, ...", 2024."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

from stabletta.core import seeds
from stabletta.core.choices import OPTIMIZERS
from stabletta.methods.adaptation.evidence import entropy
from stabletta.methods.adaptation.learning import Learning
from stabletta.methods.adaptation.session import Signal
from stabletta.methods.settings import setting
from stabletta.methods.table import register

_MOMENTUM, _SHARPNESS, _PULL, _MOST_PROBABILITY = 0.9, 3.0, 0.01, 0.99


@register
@dataclass(frozen=True)
class Roid(Learning):
    name = "roid"
    summary = "ROID: learns from sure and unusual images and a jittered view of them, and stays near the source weights"

    optimizer: str = setting("sgd", choices=OPTIMIZERS, title="optimiser")
    seed: int = setting(0, 0, 2**63, title="The seed")

    def first_memory(self, classes: int) -> torch.Tensor:
        """The memory is the running mean of the probabilities."""
        return torch.full([classes], 1 / classes)

    def learn(self, signal: Signal) -> None:
        logits, probabilities = signal.logits, signal.logits.detach().softmax(-1)
        diversity = _from_0_to_1(1 - functional.cosine_similarity(probabilities, signal.memory[None]))
        weights = (_SHARPNESS * diversity * _from_0_to_1(-entropy(logits.detach()))).exp()
        kept = diversity >= diversity.mean()
        signal.memory.lerp_(probabilities.mean(0), 1 - _MOMENTUM)
        view = signal.again(kept, partial(jitter, seed=self.seed))
        losses = likelihood_ratio(logits[kept]) + symmetric_cross_entropy(logits[kept], view)
        signal.minimise((weights[kept] * losses).sum() / len(logits))
        signal.pull(_PULL)

    def answer(self, logits: torch.Tensor) -> torch.Tensor:
        """As in the authors' code, the prior scales the logits. Its mean is 1 here, so confidence keeps its meaning."""
        prior = logits.softmax(-1).mean(0)
        smoothed = prior + 1 / min(logits.shape) / prior.max()
        return logits * (smoothed / smoothed.mean())


def likelihood_ratio(logits: torch.Tensor) -> torch.Tensor:
    clipped = logits.softmax(-1).clamp(max=_MOST_PROBABILITY)
    return -(clipped * (clipped / (1 - clipped) + 1e-5).log()).sum(-1)


def symmetric_cross_entropy(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    first, second = first.log_softmax(-1), second.log_softmax(-1)
    return -(first.exp() * second + second.exp() * first).sum(-1) / 2


def jitter(pixels: torch.Tensor, identities: Sequence[int], seed: int) -> torch.Tensor:
    """Return a view of each image that is jittered in colour, warped and perhaps flipped."""
    return torch.stack([_view(*pair, seed) for pair in zip(pixels, identities, strict=True)])


def _view(image: torch.Tensor, identity: int, seed: int) -> torch.Tensor:
    from torchvision.transforms.v2 import InterpolationMode
    from torchvision.transforms.v2 import functional as transforms

    random, (height, width) = seeds.generator(seed, identity, "jitter"), image.shape[1:]
    colours = [
        (transforms.adjust_brightness, 0.6, 1.4),
        (transforms.adjust_contrast, 0.7, 1.3),
        (transforms.adjust_saturation, 0.5, 1.5),
        (transforms.adjust_hue, -0.06, 0.06),
        (transforms.adjust_gamma, 0.7, 1.3),
    ]
    for at in random.permutation(len(colours)):
        adjust, low, high = colours[at]
        image = adjust(image, random.uniform(low, high))
    # The mirrored borders are wide enough that no warp reaches past them.
    image = transforms.pad(image, [width // 2, height // 2], padding_mode="reflect")
    shift = [round(side * random.uniform(-1 / 16, 1 / 16)) for side in (image.shape[2], image.shape[1])]
    angle, scale = random.uniform(-15, 15), random.uniform(0.9, 1.1)
    image = transforms.affine(image, angle, shift, scale, [0.0], InterpolationMode.BILINEAR)
    image = transforms.center_crop(image, [height, width])
    return image.flip(-1) if random.random() < 0.5 else image


def _from_0_to_1(values: torch.Tensor) -> torch.Tensor:
    """Stretch the values from 0 to 1. They all become 0 if they are equal, as in a batch of one."""
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)

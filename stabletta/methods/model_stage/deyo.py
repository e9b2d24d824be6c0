"""DeYO: Lee and others, "Entropy is not enough for test-time adaptation", 2024."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

from stabletta.core import seeds
from stabletta.core.choices import OPTIMIZERS
from stabletta.methods.adaptation.evidence import entropy, reliable_limit
from stabletta.methods.adaptation.learning import Learning
from stabletta.methods.adaptation.session import Signal
from stabletta.methods.settings import setting
from stabletta.methods.table import register

_MOST_ENTROPY, _LEAST_DROP, _GRID = 0.5, 0.2, 4


@register
@dataclass(frozen=True)
class Deyo(Learning):
    name = "deyo"
    summary = "DeYO: TENT on sure images whose answer rests on shape, so that shuffling their patches weakens it"
    freezes_top = True

    optimizer: str = setting("sgd", choices=OPTIMIZERS, title="optimiser")
    seed: int = setting(0, 0, 2**63, title="The seed")

    def learn(self, signal: Signal) -> None:
        classes, entropies = signal.logits.shape[1], entropy(signal.logits)
        sure = entropies < _MOST_ENTROPY * math.log(classes)
        if not sure.any():
            return
        with torch.no_grad():
            top, answers = signal.logits[sure].softmax(-1).max(-1, keepdim=True)
            shuffled = signal.again(sure, partial(shuffle_patches, seed=self.seed)).softmax(-1)
            drops = (top - shuffled.gather(-1, answers))[:, 0]
            weights = (reliable_limit(classes) - entropies[sure]).exp() + drops.exp()
        kept = drops > _LEAST_DROP
        if kept.any():
            signal.minimise((weights * entropies[sure])[kept].mean())


def shuffle_patches(pixels: torch.Tensor, identities: Sequence[int], seed: int) -> torch.Tensor:
    """Put each image's 4 x 4 patches in an order of its own."""
    height, width = (max(side // _GRID, 1) for side in pixels.shape[2:])
    whole = functional.interpolate(pixels, (height * _GRID, width * _GRID), mode="bilinear")
    places = torch.from_numpy(seeds.uniforms(seed, identities, [0], _GRID**2)[:, 0].T.argsort()).to(pixels.device)
    grid = whole.unflatten(3, (_GRID, width)).unflatten(2, (_GRID, height))
    patches = grid[torch.arange(len(pixels))[:, None], :, places // _GRID, :, places % _GRID]
    joined = patches.unflatten(1, (_GRID, _GRID)).permute(0, 3, 1, 4, 2, 5).reshape(whole.shape)
    return functional.interpolate(joined, pixels.shape[2:], mode="bilinear")

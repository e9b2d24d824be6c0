"""ROID: Marsden, Döbler and Yang, "Universal test-time adaptation through weight ensembling, ...", 2024."""

from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

from stabletta.core.choices import OPTIMIZERS
from stabletta.methods.adaptation.jitter import jitter
from stabletta.methods.adaptation.learning import Learning
from stabletta.methods.adaptation.objective import entropy
from stabletta.methods.adaptation.signal import Signal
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
        """The running mean of the probabilities."""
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


def _from_0_to_1(values: torch.Tensor) -> torch.Tensor:
    """All 0 if they are equal, as in a batch of one."""
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)

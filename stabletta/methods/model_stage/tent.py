"""TENT: Wang and others, "Fully test-time adaptation by entropy minimization", 2021."""

import math
from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.methods.adaptation.evidence import entropy, reliable_limit
from stabletta.methods.adaptation.learning import Learning
from stabletta.methods.adaptation.session import Signal
from stabletta.methods.table import register

# ETA's limit on similarity suits 1,000 classes. With fewer, even unrelated predictions overlap more.
_REDUNDANT_SIMILARITY, _AT_CLASSES = 0.05, 1000
_MOMENTUM = 0.9


@register
@dataclass(frozen=True)
class TentMethod(Learning):
    name = "tent"
    summary = "TENT: batch statistics, and gradient steps on the normalisation layers that make answers more confident"

    eta: bool = False
    guard: bool = True

    @property
    def is_guarded(self) -> bool:
        return self.guard

    def learn(self, signal: Signal) -> None:
        loss = reliable_entropy(signal.logits, signal.memory) if self.eta else entropy(signal.logits).mean()
        if loss is not None:
            signal.minimise(loss)


def reliable_entropy(logits: torch.Tensor, recent: torch.Tensor) -> torch.Tensor | None:
    """Return ETA's loss, or None if it keeps no image. `recent`, the running mean of those kept, changes in place."""
    classes = logits.shape[-1]
    limit = reliable_limit(classes)
    entropies, probabilities = entropy(logits), logits.detach().softmax(-1)
    redundant = _REDUNDANT_SIMILARITY * math.sqrt(max(1, _AT_CLASSES / classes))
    kept = (entropies < limit) & (functional.cosine_similarity(probabilities, recent[None]) < redundant)
    if not kept.any():
        return None
    recent.lerp_(probabilities[kept].mean(0), 1 - _MOMENTUM if recent.any() else 1.0)
    return (entropies[kept] * (limit - entropies[kept].detach()).exp()).mean()

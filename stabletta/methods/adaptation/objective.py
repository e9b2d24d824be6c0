"""The entropy that TENT minimises, with ETA's choice of reliable samples."""

import math

import torch
from torch.nn import functional

_RELIABLE_ENTROPY = 0.4
# The published limit on similarity suits 1,000 classes. With fewer, even unrelated predictions overlap more.
_REDUNDANT_SIMILARITY, _AT_CLASSES = 0.05, 1000
_MOMENTUM = 0.9


def entropy(logits: torch.Tensor) -> torch.Tensor:
    log_probabilities = logits.log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def reliable_limit(classes: int) -> float:
    """The entropy under which ETA and SAR trust an image."""
    return _RELIABLE_ENTROPY * math.log(classes)


def reliable_entropy(logits: torch.Tensor, recent: torch.Tensor) -> torch.Tensor | None:
    """ETA's loss, or None if no sample is kept. `recent`, the running mean of those kept, is updated in place."""
    classes = logits.shape[-1]
    limit = reliable_limit(classes)
    entropies, probabilities = entropy(logits), logits.detach().softmax(-1)
    redundant = _REDUNDANT_SIMILARITY * math.sqrt(max(1, _AT_CLASSES / classes))
    kept = (entropies < limit) & (functional.cosine_similarity(probabilities, recent[None]) < redundant)
    if not kept.any():
        return None
    recent.lerp_(probabilities[kept].mean(0), 1 - _MOMENTUM if recent.any() else 1.0)
    return (entropies[kept] * (limit - entropies[kept].detach()).exp()).mean()

"""Running summaries of a model's answers, which judge it without labels."""

import math
from dataclasses import dataclass

import torch

from stabletta.methods.adaptation.objective import entropy

# Below this, a ratio of entropies says nothing.
_LEAST_ENTROPY = 0.05
RECENT = 256
# Neighbours must beat chance by this factor, and by so many standard errors.
_ORDER_RATIO, _ORDER_ERRORS = 1.5, 3.0


@dataclass(frozen=True)
class Evidence:
    """Means over some images' answers."""

    images: int = 0
    entropy: float = 0.0
    confidence: float = 0.0
    shares: torch.Tensor | float = 0.0
    """The mean probabilities."""

    def after(self, logits: torch.Tensor, window: float = math.inf) -> "Evidence":
        """Past `window` images, the oldest fade."""
        logits, images = logits.detach().float().cpu(), self.images + len(logits)
        weight, probabilities = min(1.0, len(logits) / min(images, window)), logits.softmax(-1)
        return Evidence(
            images,
            self.entropy + weight * (float(entropy(logits).mean()) - self.entropy),
            self.confidence + weight * (float(probabilities.amax(-1).mean()) - self.confidence),
            self.shares + weight * (probabilities.mean(0) - self.shares),
        )

    @property
    def largest_share(self) -> float:
        return float(torch.as_tensor(self.shares).max())

    @property
    def information(self) -> float:
        """The mutual information of images and answers: high when each answer is sure and they differ."""
        return float(torch.special.entr(torch.as_tensor(self.shares)).sum()) - self.entropy

    @property
    def score(self) -> float:
        """Information alone also rises when right answers on one class are scattered, but then the entropy doubles."""
        return self.information - math.log(self.entropy + _LEAST_ENTROPY)

    def lead(self, other: "Evidence") -> float:
        """By the less favourable sign, since a collapse onto one class scores well but holds no information."""
        return min(self.score - other.score, self.information - other.information)


@dataclass(frozen=True)
class Order:
    """Whether neighbours in a stream get the same answer more often than any two of its images do."""

    recent: Evidence = Evidence()
    neighbours: float = 0.0
    """The mean chance that an image's answer is that of the one before."""
    last: torch.Tensor | float = 0.0

    def after(self, logits: torch.Tensor) -> "Order":
        probabilities, recent = logits.float().cpu().softmax(-1), self.recent.after(logits, RECENT)
        before = torch.cat([torch.zeros_like(probabilities[:1]) + self.last, probabilities[:-1]])
        agreement = float((before * probabilities).sum(-1).mean())
        weight = min(1.0, len(logits) / min(recent.images, RECENT))
        return Order(recent, self.neighbours + weight * (agreement - self.neighbours), probabilities[-1])

    @property
    def is_by_class(self) -> bool:
        chance = float(torch.as_tensor(self.recent.shares).square().sum())
        spread = math.sqrt(chance * self.recent.confidence / min(self.recent.images, 2 * RECENT))
        return self.neighbours > _ORDER_RATIO * chance + _ORDER_ERRORS * spread

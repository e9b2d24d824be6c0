"""These running summaries of a model's answers judge it without labels."""

import math
from dataclasses import dataclass

import torch

from stabletta.methods.adaptation.snapshots import Tree

RECENT = 256
# Below this, a ratio of entropies says nothing.
_LEAST_ENTROPY = 0.05
_RELIABLE_ENTROPY = 0.4
# Neighbours must beat chance by this factor, and by so many standard errors.
_ORDER_RATIO, _ORDER_ERRORS = 1.5, 3.0
_ZERO = torch.tensor(0.0, dtype=torch.float64)


def entropy(logits: torch.Tensor) -> torch.Tensor:
    log_probabilities = logits.log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def reliable_limit(classes: int) -> float:
    """Return the entropy under which ETA, SAR and DeYO trust an image."""
    return _RELIABLE_ENTROPY * math.log(classes)


@dataclass(frozen=True)
class Evidence:
    """This holds the mean entropy, confidence and probabilities (`shares`) of some images' answers."""

    images: int = 0
    entropy: float = 0.0
    confidence: float = 0.0
    shares: torch.Tensor = _ZERO

    def after(self, logits: torch.Tensor, window: float = math.inf) -> "Evidence":
        """Return the evidence with these answers added. Past `window` images, the oldest fade."""
        logits, images = logits.detach().float().cpu(), self.images + len(logits)
        weight, probabilities = min(1.0, len(logits) / min(images, window)), logits.softmax(-1)
        return Evidence(
            images,
            self.entropy + weight * (float(entropy(logits).mean()) - self.entropy),
            self.confidence + weight * (float(probabilities.amax(-1).mean()) - self.confidence),
            self.shares + weight * (probabilities.mean(0) - self.shares),
        )

    @property
    def information(self) -> float:
        """The mutual information of images and answers is high when each answer is sure and they differ."""
        return float(torch.special.entr(self.shares).sum()) - self.entropy

    @property
    def score(self) -> float:
        """Information alone also rises when right answers on one class are scattered, but then the entropy doubles."""
        return self.information - math.log(self.entropy + _LEAST_ENTROPY)

    def lead(self, other: "Evidence") -> float:
        """Return the lead by the less favourable sign, since a collapse onto one class scores well."""
        return min(self.score - other.score, self.information - other.information)

    @property
    def stored(self) -> Tree:
        return {"images": self.images, "entropy": self.entropy, "confidence": self.confidence, "shares": self.shares}

    @classmethod
    def read(cls, stored: Tree) -> "Evidence":
        return cls(int(stored["images"]), float(stored["entropy"]), float(stored["confidence"]), stored["shares"])


@dataclass(frozen=True)
class Order:
    """This tells whether neighbours in a stream get the same answer more often than any two of its images do."""

    recent: Evidence = Evidence()
    neighbours: float = 0.0
    """This is the mean chance that an image's answer is that of the one before."""
    last: torch.Tensor = _ZERO

    def after(self, logits: torch.Tensor) -> "Order":
        probabilities, recent = logits.float().cpu().softmax(-1), self.recent.after(logits, RECENT)
        before = torch.cat([torch.zeros_like(probabilities[:1]) + self.last, probabilities[:-1]])
        agreement = float((before * probabilities).sum(-1).mean())
        weight = min(1.0, len(logits) / min(recent.images, RECENT))
        return Order(recent, self.neighbours + weight * (agreement - self.neighbours), probabilities[-1])

    @property
    def is_by_class(self) -> bool:
        chance = float(self.recent.shares.square().sum())
        spread = math.sqrt(chance * self.recent.confidence / min(self.recent.images, 2 * RECENT))
        return self.neighbours > _ORDER_RATIO * chance + _ORDER_ERRORS * spread

    @property
    def stored(self) -> Tree:
        return {"recent": self.recent.stored, "neighbours": self.neighbours, "last": self.last}

    @classmethod
    def read(cls, stored: Tree) -> "Order":
        return cls(Evidence.read(stored["recent"]), float(stored["neighbours"]), stored["last"])

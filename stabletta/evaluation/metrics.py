"""From logits to a few scores per image, and from those to a run's figures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stabletta.evaluation.changes import Changes, Units
from stabletta.evaluation.summary import Bin, Metrics, Versus

ECE_BINS = 15


def score(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return `[..., B, 5]` for logits `[..., B, C]`: the fields of `Scores`, which are all that the metrics need."""
    log_probabilities = logits.float().log_softmax(-1)
    best, predicted = log_probabilities.max(-1)
    true = log_probabilities.gather(-1, targets.expand_as(best)[..., None])
    # A tie goes to the lower index, as it does in argmax.
    earlier = torch.arange(logits.shape[-1], device=logits.device) < targets[:, None]
    rank = ((log_probabilities > true) | ((log_probabilities == true) & earlier) | true.isnan()).sum(-1)
    brier = (2 * log_probabilities).exp().sum(-1) - 2 * true[..., 0].exp() + 1
    return torch.stack([predicted.float(), best.exp(), rank.float(), -true[..., 0], brier], -1)


@dataclass(frozen=True)
class Scores:
    """How a run did on each image."""

    predicted: NDArray[np.int64]
    confidence: NDArray[np.float64]
    rank: NDArray[np.int64]
    """How many classes came before the true one."""
    nll: NDArray[np.float64]
    brier: NDArray[np.float64]

    @classmethod
    def of(cls, scored: torch.Tensor) -> "Scores":
        predicted, confidence, rank, nll, brier = scored.double().cpu().numpy().T
        return cls(predicted.astype(np.int64), confidence, rank.astype(np.int64), nll, brier)

    def __getitem__(self, rows: NDArray[Any]) -> "Scores":
        return Scores(*(values[rows] for values in vars(self).values()))

    @property
    def correct(self) -> NDArray[np.bool_]:
        return self.rank == 0

    def metrics(self) -> Metrics:
        bins = self.reliability()
        gaps = [entry["images"] * abs(entry["accuracy"] - entry["confidence"]) for entry in bins]
        return {
            "top1": float(self.correct.mean()),
            "top5": float((self.rank < 5).mean()),
            "nll": float(self.nll.mean()),
            "ece": sum(gaps) / len(self.rank),
            "brier": float(self.brier.mean()),
            "aurc": self._aurc(),
        }

    def reliability(self) -> list[Bin]:
        """Return the confidence bins that hold any image."""
        bins = np.minimum(self.confidence * ECE_BINS, ECE_BINS - 1).astype(np.int64)
        return [
            {
                "images": int(inside.sum()),
                "confidence": float(self.confidence[inside].mean()),
                "accuracy": float(self.correct[inside].mean()),
            }
            for inside in (bins == number for number in np.unique(bins))
        ]

    def _aurc(self) -> float:
        """Return the mean error among the surest images, over every coverage. Equal confidences share their errors."""
        _, level, counts = np.unique(-self.confidence, return_inverse=True, return_counts=True)
        errors = np.repeat(np.bincount(level, ~self.correct) / counts, counts)
        return float((errors.cumsum() / np.arange(1, len(errors) + 1)).mean())


def compare(
    correct: NDArray[np.bool_], baseline: NDArray[np.bool_], batches: Units | None, photos: Units | None = None
) -> Versus:
    """Return the change in top-1 with its paired 95% interval. Answers of one batch, or one photo, may be alike."""
    change = correct.astype(np.int64) - baseline
    return {
        "difference": float(change.mean()),
        "interval": Changes.of(change, photos, batches).interval(batches is not None),
        "resampled": "images" if batches is None else "batches",
        "fixed": int((change > 0).sum()),
        "broken": int((change < 0).sum()),
    }

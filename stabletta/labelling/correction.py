"""How a few labels improve every answer: kernel ridge regression on what the label-free opinion gets wrong."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.labelling.evidence import DUO, Evidence

_RIDGE = 0.05
# With labels for less of the folder than this, a broad kernel would pull the other classes towards theirs.
_COVERED = 0.7
# Labels that confirm less often than this were picked as errors, and say nothing of the pictures that were right.
_CONFIRMING = 0.1
# An opinion that is often sure and wrong is easier to correct at half strength, given enough labels to replace it.
_FADING, _PLENTY_FOR_A_CLASS = 0.5, 5
_MOST_FITTED = 1500
_ROWS_AT_ONCE = 4096
_FEWEST_TO_SWITCH, _DEVIATIONS_TO_SWITCH, _RIGHT_TO_SWITCH = 3, 1.3, 2 / 3


@dataclass(frozen=True)
class _Kernel:
    """How much a label says about a picture, given their cosine."""

    sharpness: float
    linear: float = 0
    """The share of the cosine itself, which reaches a whole class and is near 0 for all others."""

    def __call__(self, cosines: torch.Tensor) -> torch.Tensor:
        return (cosines - 1).mul_(self.sharpness).exp_().lerp_(cosines, self.linear)


# The broad ones reach the whole folder, and the sharp one only look-alikes.
_BROAD, _SHARP, _FOR_NEW_CLASSES = (_Kernel(2), _Kernel(1)), _Kernel(5), _Kernel(5, linear=0.5)


@dataclass(frozen=True, eq=False)
class Correction:
    opinion: str
    """The key of the opinion that was corrected."""
    scores: torch.Tensor
    """`[pictures, classes]`, near 1 for the right class. A picture's own label has no part in its scores."""


@dataclass(frozen=True, eq=False)
class _Fit:
    kernel: _Kernel
    fading: float
    """How far the opinion is moved towards equal chances."""
    weights: torch.Tensor
    left_out_errors: torch.Tensor
    """The error that each labelled picture would keep in a fit to the others, which has a closed form."""


def correct(evidence: Evidence, targets: torch.Tensor, classes: int) -> Correction:
    """Return scores for every picture. Far from every label, the opinion stands."""
    labelled = evidence.random_order[targets[evidence.random_order] >= 0]
    opinion = _trusted_opinion(evidence, labelled, targets[labelled])
    scores = functional.pad(evidence.opinions[opinion], (0, classes - len(evidence.labels)))
    if not len(labelled):
        return Correction(opinion, scores)
    kernels: Sequence[_Kernel] = [_FOR_NEW_CLASSES if classes > len(evidence.labels) else _SHARP]
    fadings, confirming = [0.0], (scores[labelled].argmax(-1) == targets[labelled]).float().mean()
    if confirming >= _CONFIRMING and _covers(scores, labelled, targets[labelled]):
        kernels = _BROAD
        fadings += [_FADING] * (len(labelled) >= _PLENTY_FOR_A_CLASS * len(targets[labelled].unique()))
    fitted = _evenly_by_class(labelled, targets)
    truth, features = functional.one_hot(targets[fitted], classes), evidence.features[fitted]
    fits = (fit for kernel in kernels for fit in _fits(features, truth, scores[fitted], kernel, fadings))
    best = min(fits, key=lambda fit: float(fit.left_out_errors.square().sum()))
    scores.mul_(1 - best.fading).add_(best.fading / classes)
    for own, rows in zip(scores.split(_ROWS_AT_ONCE), evidence.features.split(_ROWS_AT_ONCE), strict=True):
        own.addmm_(best.kernel(rows @ features.T), best.weights)
    scores[fitted] = truth - best.left_out_errors
    return Correction(opinion, scores)


def _fits(
    features: torch.Tensor, truth: torch.Tensor, opinion: torch.Tensor, kernel: _Kernel, fadings: Sequence[float]
) -> Iterator[_Fit]:
    likeness = kernel((features @ features.T).double())
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(likeness + _RIDGE * torch.eye(len(features))))
    for fading in fadings:
        weights = inverse @ (truth - (1 - fading) * opinion - fading / truth.shape[1]).double()
        yield _Fit(kernel, fading, weights.float(), (weights / inverse.diagonal()[:, None]).float())


def _trusted_opinion(evidence: Evidence, rows: torch.Tensor, targets: torch.Tensor) -> str:
    """Leave the first opinion only for one that the labels clearly side with.

    People label what the model gets wrong, so being right more often than it does not show much by itself.
    """
    right = {name: opinion[rows].argmax(-1) == targets for name, opinion in evidence.opinions.items()}
    first, best = evidence.first_opinion, max(right, key=lambda name: int(right[name].sum()))
    wins, losses = int((right[best] & ~right[first]).sum()), int((right[first] & ~right[best]).sum())
    is_clear = wins - losses >= max(_FEWEST_TO_SWITCH, _DEVIATIONS_TO_SWITCH * math.sqrt(wins + losses))
    is_good = right[best].sum() >= _RIGHT_TO_SWITCH * (targets < len(evidence.labels)).sum()
    # Labels for a few classes say little against a duo that the whole folder has borne out.
    is_broad = first != DUO or _covers(evidence.opinions[best], rows, targets)
    return best if is_clear and is_good and is_broad else first


def _covers(opinion: torch.Tensor, rows: torch.Tensor, targets: torch.Tensor) -> bool:
    """Tell whether most of the folder's answers are a class that a labelled picture has, or was taken for."""
    answers = opinion.argmax(-1)
    return bool(torch.isin(answers, torch.cat([targets, answers[rows]])).float().mean() >= _COVERED)


def _evenly_by_class(labelled: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Keep the fit quick with thousands of labels: the largest classes give up some of theirs."""
    by_class = labelled[targets[labelled].argsort(stable=True)]
    ranks = torch.arange(len(by_class)) - torch.searchsorted(targets[by_class], targets[by_class])
    return by_class[ranks.argsort(stable=True)[:_MOST_FITTED]]

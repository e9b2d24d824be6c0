"""A last layer that is fitted exactly, to the features of whole pictures."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from stabletta.models.last_layer import logits_from
from stabletta.models.network import NEW_CLASS_GAP

FREEDOMS = (50, 2)
"""Inverse penalties, for features of unit length on average. The second suits answers that are often wrong."""


def fit_head(
    features: torch.Tensor, targets: torch.Tensor, weights: np.ndarray, bias: bool, freedom: float
) -> torch.Tensor:
    """Return `[classes, D + 1]` by logistic regression, for the classes of `targets` in ascending order."""
    mean = features.mean(0) * bias
    spread = (features - mean).square().sum(1).mean().sqrt().clamp(min=1e-12)
    regression = LogisticRegression(C=freedom, max_iter=200, fit_intercept=bias)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        regression.fit(((features - mean) / spread).numpy(), targets.numpy(), weights / weights.mean())
    slopes = torch.from_numpy(regression.coef_).float() / spread
    rows = torch.cat([slopes, (torch.from_numpy(regression.intercept_).float() - slopes @ mean)[:, None]], 1)
    # For two classes, scikit-learn gives their difference alone.
    return torch.cat([-rows, rows]) / 2 if len(rows) == 1 else rows


def with_other_classes(
    fitted: torch.Tensor, present: torch.Tensor, before: torch.Tensor, unseen: torch.Tensor, occur: bool
) -> torch.Tensor:
    """Return a whole last layer, in which the classes that are not `present` keep their rows from `before`.

    If those may `occur`, they are raised as far as they can be without winning any of the `unseen` features.
    """
    matrix, is_other = before.index_copy(0, present, fitted), ~torch.isin(torch.arange(len(before)), present)
    if is_other.any() and fitted[:, -1].any():
        logits = logits_from(matrix, unseen)
        room = (logits[:, present].amax(1) - logits[:, is_other].amax(1)).min()
        matrix[is_other, -1] += room - (0.01 if occur else NEW_CLASS_GAP)
    return matrix

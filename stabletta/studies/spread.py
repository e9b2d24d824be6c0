"""How logits spread over an image's views: whether normally, and how far for a given change of the input."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from scipy.stats import jarque_bera, pearsonr

from stabletta.imaging.framing import Batch
from stabletta.methods.experts import Experts
from stabletta.methods.random_views import RandomViews
from stabletta.models.classifier import Classifier
from stabletta.models.passes import Passes

_LEVELS = np.linspace(0, 1, 101)
_MOST_POINTS = 400


class Spread:
    """The running totals of both analyses for one policy, which share their forward passes."""

    def __init__(self, classifier: Classifier, method: RandomViews) -> None:
        self._classifier, self._method = classifier, method
        self._counts = np.zeros(len(_LEVELS) - 1)
        self._distances: list[torch.Tensor] = []

    def add(self, batch: Batch) -> None:
        classifier, views, n = self._classifier, self._method.drawn, self._method.n
        experts = Experts(classifier, Passes(batch), views)
        logits = experts.outputs(range(n)).logits.cpu()
        # Logits that never vary have no p-value.
        varying = logits.double().flatten(1)[:, logits.std(0).flatten() > 1e-4]
        if varying.numel():
            self._counts += np.histogram(jarque_bera(varying.numpy(), axis=0).pvalue, _LEVELS)[0]
        for first in range(0, min(n - 1, 8), 2):
            pixels = experts.render(range(first, first + 2))[:].unflatten(0, (2, -1))
            self._distances.append(torch.stack([_distance(pixels), _distance(logits[first : first + 2])], 1))

    def normality(self) -> dict[str, Any]:
        """Return the ECDF of one Jarque-Bera p-value per image and class."""
        ecdf = np.concatenate([[0], self._counts.cumsum()]) / max(1, self._counts.sum())
        return {"tests": int(self._counts.sum()), "rejected": ecdf[5], "p": _LEVELS.tolist(), "ecdf": ecdf.tolist()}

    def holder(self) -> dict[str, Any]:
        """Return the root-mean-square distances between pairs of views, and between their logits."""
        inputs, logits = torch.cat(self._distances).double().numpy().T
        step = max(1, len(inputs) // _MOST_POINTS)
        return {
            "input_distance": inputs.mean(),
            "logit_distance": logits.mean(),
            "correlation": float(pearsonr(inputs, logits).statistic) if inputs.std() and logits.std() else 0.0,
            "inputs": inputs[::step].tolist(),
            "logits": logits[::step].tolist(),
        }


def measure_spread(
    classifier: Classifier, methods: Mapping[str, RandomViews], batches: Iterable[Batch]
) -> dict[str, Any]:
    spreads = {policy: Spread(classifier, method) for policy, method in methods.items()}
    for batch in batches:
        for spread in spreads.values():
            spread.add(batch)
    return {policy: {"normality": one.normality(), "holder": one.holder()} for policy, one in spreads.items()}


def _distance(pair: torch.Tensor) -> torch.Tensor:
    return (pair[0] - pair[1]).flatten(1).square().mean(1).sqrt().cpu()

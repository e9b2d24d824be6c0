"""Thumbnails of images that a method fixed or broke."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stabletta.data.loader import Loader, Request
from stabletta.evaluation.collect import Outcome
from stabletta.evaluation.plan import Plan
from stabletta.evaluation.streams import loader_for
from stabletta.imaging.framing import Framing
from stabletta.imaging.thumbnails import data_uri

_EACH = 8
THUMBNAIL = Framing((160, 160), 160)


@dataclass(frozen=True)
class Case:
    """One image with its true class, the plain answer and the method's."""

    file: str
    source: str
    """A data URI."""
    truth: str
    plain: str
    method: str

    @classmethod
    def of(cls, loader: Loader, request: Request, names: Iterable[str]) -> "Case | None":
        """Return the case for one image, from a loader of `THUMBNAIL`, or None if it can no longer be read."""
        batch = loader[request].batch
        if batch is None:
            return None
        return cls(loader.dataset.names[request.indices[0]], data_uri(batch.crops[THUMBNAIL][0], 160), *names)


@dataclass(frozen=True)
class Gallery:
    """Some images that a method fixed, and some that it broke."""

    title: str
    conditions: str
    fixed: list[Case]
    broken: list[Case]


def gallery(plan: Plan, outcome: Outcome, number: int, title: str, conditions: str) -> Gallery:
    stream, plain, scores = outcome.stream, outcome.scores[0], outcome.scores[number]
    loader = loader_for(plan, stream.dataset, [THUMBNAIL])

    def cases(rows: np.ndarray) -> list[Case]:
        found = []
        # Spread over the stream, so that a sorted one does not show a single class.
        for row in rows[:: max(1, len(rows) // _EACH)][:_EACH].tolist():
            names = (outcome.class_name(of[row]) for of in (outcome.targets, plain.predicted, scores.predicted))
            case = Case.of(loader, Request([int(outcome.indices[row])], stream.condition, stream.seed), names)
            if case:
                found.append(case)
        return found

    fixed, broken = scores.correct & ~plain.correct, plain.correct & ~scores.correct
    return Gallery(title, conditions, cases(np.flatnonzero(fixed)), cases(np.flatnonzero(broken)))

"""Thumbnails of images that a method fixed or broke."""

from dataclasses import dataclass

import numpy as np

from stabletta.data.loader import Request
from stabletta.evaluation.collect import Outcome
from stabletta.evaluation.plan import Plan
from stabletta.evaluation.streams import loader_for
from stabletta.imaging.framing import Framing
from stabletta.imaging.thumbnails import data_uri

_EACH = 8
_THUMBNAIL = Framing((160, 160), 160)


@dataclass(frozen=True)
class Case:
    file: str
    source: str
    """A data URI."""
    truth: str
    plain: str
    method: str


@dataclass(frozen=True)
class Gallery:
    title: str
    conditions: str
    fixed: list[Case]
    broken: list[Case]


def gallery(plan: Plan, outcome: Outcome, number: int, title: str, conditions: str) -> Gallery:
    stream, plain, scores = outcome.stream, outcome.scores[0], outcome.scores[number]
    loader = loader_for(plan, stream.dataset, [_THUMBNAIL])

    def cases(rows: np.ndarray) -> list[Case]:
        found = []
        # Spread over the stream, so that a sorted one does not show a single class.
        for row in rows[:: max(1, len(rows) // _EACH)][:_EACH].tolist():
            index = int(outcome.indices[row])
            if batch := loader[Request([index], stream.condition, stream.seed)].batch:
                names = (outcome.class_name(of[row]) for of in (outcome.targets, plain.predicted, scores.predicted))
                found.append(Case(stream.dataset.names[index], data_uri(batch.crops[_THUMBNAIL][0], 160), *names))
        return found

    fixed, broken = scores.correct & ~plain.correct, plain.correct & ~scores.correct
    return Gallery(title, conditions, cases(np.flatnonzero(fixed)), cases(np.flatnonzero(broken)))

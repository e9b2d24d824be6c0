"""Thumbnails of images that a method fixed or broke."""

from dataclasses import dataclass

import numpy as np

from stabletta.data.loader import Loader, Request
from stabletta.evaluation.collect import Outcome
from stabletta.evaluation.plan import Plan
from stabletta.framing import Framing
from stabletta.thumbnails import data_uri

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
    fixed: list[Case]
    broken: list[Case]


def gallery(plan: Plan, outcome: Outcome, number: int, title: str) -> Gallery:
    stream, plain, scores = outcome.stream, outcome.scores[0], outcome.scores[number]
    loader = Loader(stream.dataset, [_THUMBNAIL], plan.upright, plan.frost_textures)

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
    return Gallery(title, cases(np.flatnonzero(fixed)), cases(np.flatnonzero(broken)))

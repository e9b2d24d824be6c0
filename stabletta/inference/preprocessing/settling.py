"""The step before any command's passes: give a model that states no preprocessing the one that was found for it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from stabletta.core.errors import warn
from stabletta.core.labels import Labels
from stabletta.inference.preprocessing.evidence import FEWEST_PICTURES
from stabletta.inference.preprocessing.finding import Finding, recall, remember
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.preprocessing.search import search
from stabletta.models.classifier import Classifier
from stabletta.models.model import Model

AnyModel = TypeVar("AnyModel", bound=Model)
PicturesFor = Callable[[Labels], Pictures]
"""Gives the user's pictures, with their labels as a model with these classes reads them."""


@dataclass(frozen=True)
class Settled(Generic[AnyModel]):
    model: AnyModel
    findings: Sequence[Finding | None]
    """One for each member. It is None for one that states its preprocessing."""
    lines: Sequence[str]
    """What the user should be told."""

    @classmethod
    def of(
        cls, model: AnyModel, findings: Sequence[Finding | None], fresh: Sequence[Finding | None] = ()
    ) -> "Settled[AnyModel]":
        """Apply findings. Those that are `fresh` are told even if they change nothing."""
        members, lines = list(model.members), []
        for at, (member, finding) in enumerate(zip(model.members, findings, strict=True)):
            if finding and member.assumed:
                members[at] = finding.applied(member)
                lines += [finding.line(member)] * (finding in fresh or finding.is_news(member))
        return cls(model.with_members(members), findings, lines)

    def told(self) -> AnyModel:
        """Say the lines, and return the model."""
        for line in self.lines:
            warn(line)
        return self.model


def settle(model: AnyModel, pictures: PicturesFor = lambda labels: Pictures()) -> Settled[AnyModel]:
    """Take what is remembered for each member, and search if there is nothing or these pictures can tell more."""
    found = [_find(member, pictures(member.labels)) if member.assumed else (None, False) for member in model.members]
    return Settled.of(model, [finding for finding, _ in found], [finding for finding, is_fresh in found if is_fresh])


def _find(classifier: Classifier, pictures: Pictures) -> tuple[Finding, bool]:
    earlier = recall(classifier)
    if earlier and not earlier.is_outdone_by(pictures):
        return earlier, False
    if pictures.count >= FEWEST_PICTURES:
        logging.getLogger(__name__).info("Trying the usual preprocessings on %s. The result is kept.", classifier.name)
    start = earlier.preprocessing if earlier else classifier.preprocessing
    finding = search(classifier, start, pictures).after(earlier)
    remember(classifier, finding)
    return finding, True

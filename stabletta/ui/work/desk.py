"""From the Label tab's passes to answers. The slow part is a computation, and a label costs only a redraw."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import torch

from stabletta.labelling.answers import SETTLING_LABELS, Answers
from stabletta.labelling.evidence import Evidence
from stabletta.labelling.given import Given, Merged
from stabletta.labelling.label_table import Entry
from stabletta.labelling.survey import Survey
from stabletta.ui.host import Host
from stabletta.ui.work.computation import SHORT, Turn, Updates, computation
from stabletta.ui.work.looking import Looked, Looking, teachers_head

_ROUND = 10
QUEUED = 3
"""The browser holds so many questions, so that the next is there at once."""
_WHOLE, _TAUGHT = 100, 101


@dataclass(frozen=True)
class Weighed:
    looking: Looking
    descriptions: tuple[tuple[str, str], ...]


@dataclass(eq=False)
class Desk:
    """One visitor's evidence, and what was last worked out from it, since most redraws only move a progress bar."""

    amount: int
    """The `stage` of the passes that it was made from."""
    evidence: Evidence
    _latest: tuple[Mapping[str, Entry], Merged, Answers] | None = None
    _round: list[int] = field(default_factory=list)
    _grid: tuple[object, torch.Tensor] | None = None

    @property
    def is_whole(self) -> bool:
        return self.amount >= _WHOLE

    def answers(self, given: Given, saved: Mapping[str, Entry]) -> tuple[Merged, Answers]:
        if self._latest is None or self._latest[0] != saved:
            merged = Merged.of(self.evidence, given, saved)
            self._latest = saved, merged, merged.answers(self.evidence)
        return self._latest[1:]

    def questions(self, answers: Answers, skipped: Collection[int]) -> list[int]:
        """Return the next rows to learn from. They are chosen in rounds, which spreads them over the folder."""
        self._round = [row for row in self._round if answers.is_free[row] and row not in skipped]
        if len(self._round) < QUEUED:
            count = SETTLING_LABELS if answers.is_unsettled else _ROUND
            self._round += answers.to_learn(count, but=[*skipped, *self._round])
        return self._round[:QUEUED]

    def grid(self, choice: object, arrange: Callable[[], torch.Tensor]) -> torch.Tensor:
        """Return a grid's rows. They stay in place until the `choice` changes, so that no click goes astray."""
        if self._grid is None or self._grid[0] != choice:
            self._grid = choice, arrange()
        return self._grid[1]


def stage(looked: Looked) -> int:
    """Return a number that grows whenever the answers are worth making anew: as the passes double, and at each end."""
    if looked.progress is None:
        return _TAUGHT
    return _WHOLE if looked.is_whole else sum(bool(part.outputs) for part in looked.own).bit_length()


@computation(SHORT, "Working out the answers…")
def weigh_passes(host: Host, weighed: Weighed, turn: Turn) -> Updates[Desk]:
    """Yield a desk for the passes in the turn's hint. Its amount is their `stage`."""
    looked: Looked = turn.hint
    seen, head, labels = Survey.join(looked.own), None, host.classifier(weighed.looking.subject).labels
    if turn.amount == _TAUGHT and looked.teachers:
        seen = seen.beside(Survey.join(looked.teachers))
        head = teachers_head(host, weighed.looking.subject, dict(weighed.descriptions))
    yield Desk(turn.amount, Evidence.of(looked.collection.folder, seen, labels, head))

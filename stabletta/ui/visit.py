"""All that the server remembers of one visitor. Every part has a bounded size, and none is a model."""

from dataclasses import dataclass, field
from pathlib import Path

from stabletta.adapt.state import AdaptationState
from stabletta.data.conditions import CLEAN, Condition
from stabletta.ui.work.adapting import Lesson, Reading
from stabletta.ui.work.pairing import Ladder
from stabletta.ui.work.voting import Ballots

LIFETIME_SECONDS = 1800


@dataclass
class Course:
    """A visitor's adaptation so far."""

    lesson: Lesson
    state: AdaptationState | None = None
    history: list[dict[str, Reading]] = field(default_factory=list)
    batches: int = 0


@dataclass
class Visit:
    """Mutable, so that work in progress sees what the visitor has changed since it began."""

    tab: str = "classify"
    photo: Path | None = None
    condition: Condition = CLEAN
    n: int = 32
    k: int = 10
    ballots: Ballots | None = None
    streamed: bool = False
    """Whether model work has sent a drawing since the page last settled."""
    asked: object = None
    """The latest request of the first tab; work on an older one stops."""
    ladder: Ladder | None = None
    paired: object = None
    """The latest request of the Duo tab; the result of an older one is dropped."""
    course: Course | None = None
    running: object = None
    """The adaptation that may go on."""
    screened: object = None
    """The sequence that is on show."""

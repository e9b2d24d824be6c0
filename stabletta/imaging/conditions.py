"""A corruption at a severity."""

from collections.abc import Sequence
from dataclasses import dataclass

from stabletta.core.errors import require_range
from stabletta.imaging.corruptions.catalogue import expand, in_words


@dataclass(frozen=True)
class Condition:
    corruption: str = "clean"
    severity: int = 0

    def __str__(self) -> str:
        return f"{self.corruption} {self.severity}" if self.severity else "clean"

    @property
    def in_words(self) -> str:
        return in_words(str(self))


CLEAN = Condition()


def conditions(corruptions: Sequence[str], severities: Sequence[int]) -> list[Condition]:
    for severity in severities:
        require_range("The severity", severity, 0, 5)
    pairs = [(name, severity) for name in expand(corruptions) for severity in severities]
    return list(dict.fromkeys(Condition(name, at) if at and name != "clean" else CLEAN for name, at in pairs))

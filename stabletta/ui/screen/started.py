"""Long work that begins when a button is pressed, and belongs to the choices of that moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices, stamp
from stabletta.ui.screen.drawing import Drawing, Shortcut
from stabletta.ui.screen.jobs import Jobs
from stabletta.ui.work.computation import Computation


@dataclass(frozen=True)
class Started:
    """The record of a press, which the choice `name` keeps in the browser."""

    choices: Choices
    name: str
    inputs: object
    """What decides the result, as it is chosen now."""
    depends_on: Sequence[str]
    """The choices that those inputs come from."""

    @property
    def is_current(self) -> bool:
        return self.choices[self.name].get("stamp") == stamp(self.inputs)

    @property
    def is_outdated(self) -> bool:
        return "stamp" in self.choices[self.name] and not self.is_current

    @property
    def is_abandoned(self) -> bool:
        return "abandoned" in self.choices[self.name]

    def record(self) -> None:
        self.choices[self.name] = {"stamp": stamp(self.inputs), "choices": self.choices.of(self.depends_on)}

    def abandon(self) -> None:
        """Record that the choices changed before there was a result, so that going back starts nothing."""
        self.choices[self.name] = {"abandoned": True}

    def clear(self) -> None:
        self.choices[self.name] = {}

    def follow(self, jobs: Jobs, work: Computation[Any], result: str, may_start: bool) -> Drawing:
        """Act on the buttons `start` and `stop`, and say in the region `earlier` why a `result` is gone."""
        press = self.choices.next_press()
        if press == "start" and may_start:
            if not self.is_current:
                jobs.forget(work)
            jobs.retry(work)
            self.record()
        elif press == "stop":
            self.clear()
        elif self.is_outdated and jobs.latest(work) is None:
            self.abandon()
        if self.is_outdated:
            yield "earlier", self.way_back(result)
        elif self.is_abandoned:
            yield "earlier", part("notice", "The choices have changed, so the last run was stopped.", "alert")

    def way_back(self, result: str) -> str:
        """Return a notice that says why the `result` is hidden, with a button that brings it back."""
        earlier = self.choices[self.name].get("choices")
        shortcut = Shortcut("Go back to those choices", earlier if isinstance(earlier, dict) else {})
        return part("outdated", f"{result} belongs to other choices, so it is hidden. Start replaces it.", shortcut)


def buttons(can_start: bool, can_stop: bool) -> Drawing:
    yield "start", {"interactive": can_start}
    yield "stop", {"interactive": can_stop}

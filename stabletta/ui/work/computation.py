"""What the app's work consists of: computations that wait in a lane of Gradio's queue, and run in turns."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from stabletta.core.errors import StablettaError
from stabletta.ui.host import ZERO_GPU, Host, HostError

Value = TypeVar("Value")
Step = TypeVar("Step")

TURN_SECONDS = 12 if ZERO_GPU else 60
"""After so long, work lets others go first. On ZeroGPU a turn is one call, which must fit a visitor's quota."""


@dataclass(frozen=True)
class Lane:
    """One line of Gradio's queue. A photo never waits behind an evaluation, nor a preview behind a model."""

    name: str
    at_once: int
    gpu_seconds: int = 0
    """What a turn asks of ZeroGPU. It covers starting the GPU, the turn's own time and its last step."""


PICTURES, SHORT, LONG = LANES = Lane("pictures", 2), Lane("short", 3, 15), Lane("long", 2, 30)


class Failed(StablettaError):
    """A failure that may not happen again, such as a download that broke off."""


class TurnOver(Exception):
    """The work has had its time, and goes on in another turn."""

    def __init__(self, reached: float = 0) -> None:
        super().__init__(reached)
        self.reached = reached


@dataclass(frozen=True)
class Progress:
    message: str
    share: float | None = None


Updates = Generator[Value | Progress, None, None]


@dataclass(frozen=True)
class Turn:
    """What a computation gets beside its inputs. None of it may change the result."""

    known: Any = None
    """The last value that earlier turns gave."""
    amount: int = 0
    """How many views or batches are wanted, for work that has no end of its own."""
    hint: Any = None
    """What the screen would like to know along the way. The turn ends when it changes."""
    reached: float = 0
    """The share of the work that earlier turns did, if they left it in `folder`."""
    folder: Path = Path()
    """A folder that lasts until the work ends or is stopped."""

    def steps(self, steps: Iterable[Step]) -> Iterator[Step]:
        """Yield the first step, and further ones until the time is up."""
        end = time.monotonic() + TURN_SECONDS
        for number, step in enumerate(steps):
            if number and time.monotonic() >= end:
                raise TurnOver
            yield step


@dataclass(frozen=True, eq=False)
class Computation(Generic[Value]):
    """A function `run(host, inputs, turn)` that yields `Progress` and ever more complete values."""

    run: Callable[[Host, Any, Turn], Updates[Value]]
    lane: Lane
    doing: str
    """What the screen says until the first update."""

    def updates(self, host: Host, inputs: Any, turn: Turn) -> Updates[Value]:
        """Run one turn. A fault in the host's own files is told to the log alone."""
        try:
            yield from self.run(host, inputs, turn)
        except HostError as error:
            logging.getLogger(__name__).error("%s", error)
            raise Failed("The server could not load its model or its images, and its log has the cause.") from None


def computation(lane: Lane, doing: str) -> Callable[[Callable[[Host, Any, Turn], Updates[Value]]], Computation[Value]]:
    """Make a `Computation` of a function."""
    return lambda run: Computation(run, lane, doing)

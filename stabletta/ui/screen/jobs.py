"""One visitor's results, each under the inputs that it was computed from, and the work that is still to be done."""

import logging
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from stabletta.core.errors import StablettaError
from stabletta.ui.host import Host
from stabletta.ui.work.computation import Computation, Failed, Lane, Progress, Turn, TurnOver

Value = TypeVar("Value")

UNEXPECTED = "Something went wrong on the server, and its log has the cause."


class Pending(Exception):
    """A result is not there yet. The message says what is going on."""

    def __init__(self, message: str, share: float | None = None, is_in_line: bool = False) -> None:
        super().__init__(message)
        self.share, self.is_in_line = share, is_in_line


@dataclass(frozen=True)
class Known(Generic[Value]):
    """The latest value of some work."""

    value: Value
    is_final: bool
    problem: StablettaError | None = None
    """What has kept it from becoming final."""


@dataclass
class _Job:
    work: Computation[Any]
    inputs: Any
    is_common: bool = False
    amount: int | None = None
    hint: Any = None
    value: Any = None
    progress: Progress | None = None
    problem: StablettaError | None = None
    reached: float = 0
    scratch: tempfile.TemporaryDirectory[str] | None = None
    in_line_since: float = field(default_factory=time.monotonic)
    is_running: bool = False
    is_wanted: bool = True
    has_ended: bool = False

    @property
    def is_complete(self) -> bool:
        return self.has_ended if self.amount is None else self.value is not None and self.value.amount >= self.amount

    @property
    def is_due(self) -> bool:
        return self.is_wanted and not self.is_complete and self.problem is None

    def begin_turn(self) -> Turn:
        self.is_running, self.scratch = True, self.scratch or tempfile.TemporaryDirectory(prefix="stabletta-")
        return Turn(self.value, self.amount or 0, self.hint, self.reached, Path(self.scratch.name))

    def stop(self) -> None:
        self.is_wanted = False
        self.tidy()

    def tidy(self) -> None:
        """Delete what came of the visitor's pictures, unless a later turn needs it."""
        if self.scratch and not self.is_running and (self.is_complete or not self.is_wanted):
            self.scratch.cleanup()
            self.scratch, self.reached, self.progress = None, 0, None


class Jobs:
    """One visitor's work. Each tab keeps one result of each computation, so the size is bounded."""

    def __init__(self, host: Host, common: dict[Computation[Any], tuple[Any, Any]]) -> None:
        """Start with the inputs and results in `common`, which all visitors share."""
        self._host, self._common, self._lock = host, common, threading.RLock()
        self._jobs: dict[tuple[str, Computation[Any]], _Job] = {}
        self._asked: set[Computation[Any]] = set()
        self._tab, self._attempt = "", 0

    @contextmanager
    def drawing(self, tab: str, attempt: int = 0) -> Iterator[None]:
        """Stop the tab's work that the block does not ask for. A new `attempt` lets failed work go on."""
        with self._lock:
            if attempt != self._attempt:
                for job in self._jobs.values():
                    job.problem = None
            self._tab, self._attempt, self._asked = tab, attempt, set()
            yield
            for (own_tab, work), job in self._jobs.items():
                if own_tab == tab and work not in self._asked:
                    job.stop()

    def result(
        self, work: Computation[Value], inputs: Any, amount: int | None = None, hint: Any = None, common: bool = False
    ) -> Known[Value]:
        """Return the latest value for exactly these inputs. Without one, raise `Pending` or the work's failure.

        Work that has an `amount` goes on until its value's own `amount` reaches it. A `common` result serves all.
        """
        job = self._jobs.get((self._tab, work))
        if job is None or job.inputs != inputs:
            self.forget(work)
            job = self._jobs[self._tab, work] = _Job(work, inputs, common)
            if common and work in self._common and self._common[work][0] == inputs:
                job.value = self._common[work][1]
        job.amount, job.hint, job.is_wanted = amount, hint, True
        self.keep(work)
        problem = None if job.is_complete else job.problem
        if job.value is not None:
            return Known(job.value, job.is_complete, problem)
        if problem is not None:
            raise problem.with_traceback(None)
        if job.progress is None and not job.is_running:
            raise Pending("Waiting for your turn…", is_in_line=True)
        progress = job.progress or Progress(work.doing)
        raise Pending(progress.message, progress.share)

    def latest(self, work: Computation[Value]) -> Value | None:
        """Return what this work last gave in the tab, whatever its inputs were. It is not for showing."""
        job = self._jobs.get((self._tab, work))
        return job.value if job else None

    def keep(self, work: Computation[Any]) -> None:
        """Let this work go on as it is, although the drawing does not show it."""
        self._asked.add(work)

    def retry(self, work: Computation[Any]) -> None:
        """Let this work go on if it has failed."""
        if (self._tab, work) in self._jobs:
            self._jobs[self._tab, work].problem = None

    def forget(self, work: Computation[Any]) -> None:
        job = self._jobs.pop((self._tab, work), None)
        if job is not None:
            job.stop()

    def close(self) -> None:
        with self._lock:
            for job in self._jobs.values():
                job.stop()

    def due(self, lane: Lane) -> int:
        """Count the unfinished work in this lane, whether it runs or waits."""
        return sum(job.is_due for job in self._jobs.values() if job.work.lane is lane)

    def is_waiting(self, lane: Lane) -> bool:
        return bool(self._waiting(lane))

    def refuse(self, lane: Lane, reason: str) -> None:
        """Fail the work that waits in this lane, since it could not join the queue."""
        with self._lock:
            for job in self._waiting(lane):
                job.problem = Failed(reason)

    def take_turn(self, lane: Lane) -> Iterator[None]:
        """Run the work that has waited longest in this lane for one turn, and yield whenever the screen has changed.

        The work is picked only now, so a visitor who changes a choice keeps their place in line.
        """
        with self._lock:
            job = min(self._waiting(lane), key=lambda job: job.in_line_since, default=None)
            if job is None:
                return
            turn = job.begin_turn()
        try:
            yield
            yield from self._run(job, turn)
        except TurnOver as over:
            job.reached = over.reached
        except StablettaError as error:
            job.problem = type(error)(error.message)  # Without its traceback, which holds tensors.
        except Exception:
            logging.getLogger(__name__).exception("Work for a visitor failed")
            job.problem = Failed(UNEXPECTED)
        finally:
            with self._lock:
                job.is_running, job.in_line_since = False, time.monotonic()
                job.tidy()

    def _waiting(self, lane: Lane) -> list[_Job]:
        return [job for job in self._jobs.values() if job.work.lane is lane and job.is_due and not job.is_running]

    def _run(self, job: _Job, turn: Turn) -> Iterator[None]:
        with closing(job.work.updates(self._host, job.inputs, turn)) as updates:
            for update in updates:
                with self._lock:
                    if not job.is_due:
                        return
                    is_news = not isinstance(update, Progress) or _as_shown(update) != job.progress
                    if isinstance(update, Progress):
                        job.progress = _as_shown(update)
                    else:
                        job.value = update
                    if job.is_common and job.is_complete:
                        self._common[job.work] = job.inputs, job.value
                    if job.is_complete or job.hint != turn.hint:
                        return
                if is_news:
                    yield
                    if not job.is_due:  # It was stopped meanwhile, and must not begin another step.
                        return
        job.has_ended = True


def _as_shown(progress: Progress) -> Progress:
    """Round to whole per cent, so that the screen is not drawn again for less."""
    return Progress(progress.message, progress.share and round(progress.share, 2))

"""One visitor's results, each under the inputs that it was computed from, and the work that is still going on."""

import itertools
import logging
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from stabletta.core.errors import StablettaError
from stabletta.ui.host import Host

Value = TypeVar("Value")

# A photo never waits behind an evaluation, nor a preview behind a model.
_LANES = {name: ThreadPoolExecutor(threads, name) for name, threads in (("pictures", 2), ("short", 3), ("long", 3))}
_REVISIONS = itertools.count()
UNEXPECTED = "Something went wrong on the server, and its log has the cause."


class Pending(Exception):
    """A result is not there yet. The message says what is going on."""

    def __init__(self, message: str, share: float | None = None) -> None:
        super().__init__(message)
        self.share = share


class Failed(StablettaError):
    """A failure that may not happen again, such as a download that broke off."""


@dataclass(frozen=True)
class Progress:
    message: str
    share: float | None = None


@dataclass(frozen=True, eq=False)
class Computation(Generic[Value]):
    """A function `run(host, inputs)` that yields `Progress` and ever more complete values, and its pool of threads."""

    run: Callable[..., Generator[Value | Progress, None, None]]
    lane: str


@dataclass(frozen=True)
class Known(Generic[Value]):
    value: Value
    is_final: bool


@dataclass
class _Job:
    inputs: Any
    amount: int | None
    value: Any = None
    progress: Progress = Progress("Waiting for other visitors' work…")
    problem: StablettaError | None = None
    is_running: bool = False
    is_wanted: bool = True
    has_ended: bool = False

    @property
    def is_complete(self) -> bool:
        return self.has_ended if self.amount is None else self.value is not None and self.value.amount >= self.amount


class Jobs:
    """One visitor's work. Each tab keeps one result of each computation, so the size is bounded."""

    def __init__(self, host: Host, common: dict[Computation[Any], tuple[Any, Any]]) -> None:
        """Start with the inputs and results in `common`, which all visitors share."""
        self.revision, self.is_busy = next(_REVISIONS), False
        self._host, self._common, self._lock = host, common, threading.Lock()
        self._jobs: dict[tuple[str, Computation[Any]], _Job] = {}
        self._asked: set[tuple[str, Computation[Any]]] = set()
        self._tab, self._attempt = "", 0

    @contextmanager
    def drawing(self, tab: str, attempt: int = 0) -> Iterator[None]:
        """Stop unfinished work that the block does not ask for. A new `attempt` starts failed work again."""
        with self._lock:
            if attempt != self._attempt:
                self._jobs = {key: job for key, job in self._jobs.items() if job.problem is None}
            self._tab, self._attempt, self._asked, self.is_busy = tab, attempt, set(), False
            yield
            for key, job in list(self._jobs.items()):
                if key[0] == tab and key not in self._asked and not job.is_complete:
                    self.forget(key[1])

    def result(
        self, work: Computation[Value], inputs: Any, amount: int | None = None, *, common: bool = False, **aids: Any
    ) -> Known[Value]:
        """Return the latest value for exactly these inputs, or raise `Pending`. Start the work if need be.

        Work that has an `amount` also gets that and the value `known` so far, and goes on until the value's own
        `amount` reaches it. `aids` go to the work too, and must not change its result.
        """
        key = self._tab, work
        self._asked.add(key)
        job = self._jobs.get(key)
        if job is None or job.inputs != inputs:
            self.forget(work)
            job = self._jobs[key] = _Job(inputs, amount)
            if common and work in self._common and self._common[work][0] == inputs:
                job.value, job.has_ended = self._common[work][1], True
        job.amount = amount
        # The flags are read before the value, which a thread sets first.
        is_running, is_complete = job.is_running, job.is_complete
        if job.problem is not None and not is_complete:
            raise job.problem.with_traceback(None)
        if not is_complete:
            self.is_busy = True
            if not is_running:
                job.is_running = True
                # ZeroGPU reads the visitor's request from the context.
                _LANES[work.lane].submit(copy_context().run, self._run, work, job, common, aids)
        if job.value is None:
            raise Pending(job.progress.message, job.progress.share)
        return Known(job.value, is_complete)

    def forget(self, work: Computation[Any]) -> None:
        job = self._jobs.pop((self._tab, work), None)
        if job is not None:
            job.is_wanted = False

    def close(self) -> None:
        for job in list(self._jobs.values()):
            job.is_wanted = False

    def _run(self, work: Computation[Any], job: _Job, common: bool, aids: dict[str, Any]) -> None:
        growth = {} if job.amount is None else {"amount": job.amount, "known": job.value}
        try:
            with closing(work.run(self._host, job.inputs, **growth, **aids)) as updates:
                for update in updates if job.is_wanted else ():
                    if not job.is_wanted or job.is_complete:
                        return
                    if isinstance(update, Progress):
                        job.progress = update
                    else:
                        job.value = update
                    self.revision = next(_REVISIONS)
            job.has_ended = job.is_wanted
            if common and job.has_ended:
                self._common[work] = job.inputs, job.value
        except StablettaError as error:
            job.problem = type(error)(str(error))  # Without its traceback, which holds tensors.
        except Exception:
            logging.getLogger(__name__).exception("Work for a visitor failed")
            job.problem = Failed(UNEXPECTED)
        finally:
            job.is_running = False
            self.revision = next(_REVISIONS)

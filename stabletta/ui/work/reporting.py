"""Library calls that report to a callback, as generators of `Progress`."""

import queue
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from stabletta.inference.driver import Advance
from stabletta.ui.work import computation
from stabletta.ui.work.computation import Progress, Turn, TurnOver

Value = TypeVar("Value")

# The same shares, added up in other pieces, differ by less.
_ROUNDING = 1e-6


def reporting(call: Callable[[Callable[[Progress], None]], Value]) -> Generator[Progress, None, Value]:
    """Yield what `call` reports to its argument, and return its result.

    Like a generator's own code, `call` stands still from each report until the next is asked for, or until this is
    closed, which stops it.
    """
    reports: queue.SimpleQueue[Progress | None] = queue.SimpleQueue()
    may_go_on, is_wanted = threading.Semaphore(0), True

    def report(progress: Progress) -> None:
        reports.put(progress)
        may_go_on.acquire()
        if not is_wanted:
            may_go_on.release()  # A download reports from several threads.
            raise CancelledError

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(call, report)
        result.add_done_callback(lambda _: reports.put(None))
        try:
            for progress in iter(reports.get, None):
                yield progress
                may_go_on.release()
        finally:
            is_wanted = False
            may_go_on.release()
        return result.result()


def with_progress(
    doing: str, call: Callable[[Advance], Value], turn: Turn | None = None
) -> Generator[Progress, None, Value]:
    """Yield the progress of a call that tells its argument each share that is done, and return its result.

    With a `turn`, the call is cut short when its time is up, so it must keep its passes and skip them when it is made
    again. That time counts from where the last turn ended, so each turn gets further.
    """

    def summing(report: Callable[[Progress], None]) -> Value:
        done, reached, began = 0.0, turn.reached if turn else 0, time.monotonic()

        def advance(share: float) -> None:
            nonlocal done, began
            done += share
            report(Progress(doing, min(1.0, max(done, reached))))
            if done <= reached + _ROUNDING:
                began = time.monotonic()
            elif turn and done < 1 - _ROUNDING and time.monotonic() - began >= computation.TURN_SECONDS:
                raise TurnOver(done)

        return call(advance)

    return reporting(summing)

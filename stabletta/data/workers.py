"""Work in other processes or threads, whose failure is one line.

PyTorch's DataLoader waits for ever for a result that could not be sent, and reports a dead worker from a signal
handler, in the middle of whatever else is running.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import torch

from stabletta.core.errors import StablettaError, first_line

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_PER_WORKER = 2

_work: Callable[[Any], Any]


def can_fork() -> bool:
    """Tell whether the workers are processes. A process that is not forked would run the user's script again."""
    return sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) in (None, "fork")


def in_workers(
    work: Callable[[Task], Result], tasks: Iterable[Task], workers: int, receive: Callable[[Result], Result]
) -> Iterator[Result]:
    """Yield `receive(work(task))` for each task, in order. `receive` runs in a thread of this process.

    The workers start at once, and stop when the iterator ends or is dropped.
    """

    def results() -> Iterator[Any]:
        remaining, waiting = iter(tasks), deque[Future[Result]]()
        pool: Executor
        run: Callable[[Task], Result]
        if can_fork():
            pool, run = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,)), _run
        else:
            # Decoding and resizing release the GIL.
            pool, run = ThreadPoolExecutor(workers), work
        receiver = ThreadPoolExecutor(1)

        def submit(count: int) -> None:
            for task in islice(remaining, count):
                waiting.append(receiver.submit(lambda sent: receive(sent.result()), pool.submit(run, task)))

        try:
            submit(_TASKS_PER_WORKER * workers)
            yield None
            while waiting:
                result = waiting.popleft().result()
                submit(1)
                yield result
        except (BrokenExecutor, MemoryError) as error:
            raise StablettaError(
                "A data worker died, most likely for lack of memory. Lower --workers or --batch-size."
            ) from error
        except OSError as error:
            raise StablettaError(f"A data worker failed ({first_line(error)}). Try --workers 0.") from error
        finally:
            pool.shutdown(cancel_futures=True)
            receiver.shutdown(cancel_futures=True)

    started = results()
    next(started)
    return started


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    torch.set_num_threads(1)
    # Ctrl-C reaches the workers too, and must end them without a traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _run(task: Any) -> Any:
    return _work(task)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)

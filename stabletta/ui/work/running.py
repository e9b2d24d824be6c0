"""How model work runs: after its download, and on ZeroGPU in another process."""

import ctypes
import functools
import logging
import pickle
import platform
import queue
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

import gradio as gr

from stabletta.core.devices import choose_device
from stabletta.core.errors import StablettaError
from stabletta.models.hub import fetch
from stabletta.ui.host import ZERO_GPU, Host, HostError, is_local
from stabletta.ui.screen.jobs import Computation, Failed, Progress

Value = TypeVar("Value")
Updates = Generator[Value | Progress, None, None]

_SHORT_SECONDS = 20
_FETCHED: set[str] = set()
# MPS allows one thread at a time, and recording a CUDA graph fails if another thread waits for the device.
_ACCELERATOR = ThreadPoolExecutor(1, "accelerator")


def model_work(seconds: int, doing: str) -> Callable[[Callable[..., Updates[Value]]], Computation[Value]]:
    """Mark a function that may touch models. Its inputs have a `subject`, and it asks ZeroGPU for `seconds`."""

    def decorate(function: Callable[..., Updates[Value]]) -> Computation[Value]:
        on_gpu = _on_zero_gpu(function, seconds) if ZERO_GPU else function

        def run(host: Host, inputs: Any, **more: Any) -> Updates[Value]:
            for name in host.member_names(inputs.subject.name):
                yield from _download(host, name)
            yield Progress(doing)
            try:
                updates = on_gpu(host, inputs, **more)
                yield from _in_turns(updates) if _takes_turns(host) else updates
            except HostError as error:
                logging.getLogger(__name__).error("%s", error)
                raise Failed("The server could not load its model or its images, and its log has the cause.") from None
            finally:
                if seconds > _SHORT_SECONDS:
                    _release_freed_memory()

        return Computation(run, "long" if seconds > _SHORT_SECONDS else "short")

    return decorate


def _takes_turns(host: Host) -> bool:
    """Tell whether visitors share an accelerator. On ZeroGPU, each call has a process of its own."""
    return not ZERO_GPU and choose_device(host.loading.get("device", "auto")).type != "cpu"


def _in_turns(updates: Updates[Value]) -> Updates[Value]:
    """Run each step in one line with all visitors' steps, so that a photo never waits for a whole evaluation."""
    try:
        yield from iter(lambda: _ACCELERATOR.submit(next, updates, None).result(), None)
    finally:
        _ACCELERATOR.submit(updates.close).result()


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
    doing: str, call: Callable[..., Value], *arguments: Any, **named: Any
) -> Generator[Progress, None, Value]:
    """Yield the progress of a library call that tells `progress` each share done, and return its result."""

    def summing(report: Callable[[Progress], None]) -> Value:
        done = 0.0

        def advance(share: float, _earlier: bool) -> None:
            nonlocal done
            done += share
            report(Progress(doing, min(1.0, done)))

        return call(*arguments, **named, progress=advance)

    return reporting(summing)


def _download(host: Host, name: str) -> Iterator[Progress]:
    """Fetch a model ahead of the work, so that a visitor sees progress and no GPU time is spent on it."""
    if name in _FETCHED or name.startswith("torchvision/") or is_local(host.place(name)):
        return
    title = host.title(name)

    def call(report: Callable[[Progress], None]) -> None:
        fetch(name, lambda done, total: report(Progress(f"Downloading {title} ({total / 1e6:.0f} MB)…", done / total)))

    yield Progress(f"Fetching {title}…")
    try:
        yield from reporting(call)
    except StablettaError as error:
        raise Failed(f"The server could not download {title}. Try again, or choose another model.") from error
    _FETCHED.add(name)


def _on_zero_gpu(function: Callable[..., Updates[Value]], seconds: int) -> Callable[..., Updates[Value]]:
    import spaces

    # Values cross as bytes, since `spaces` would hold a file open for each tensor, and drop an error's message.

    @spaces.GPU(duration=seconds)
    @functools.wraps(function)
    def in_worker(sent: bytes) -> Iterator[bytes]:
        arguments, named = pickle.loads(sent)
        try:
            yield from map(pickle.dumps, function(*arguments, **named))
        except StablettaError as error:
            yield pickle.dumps(type(error)(str(error)))

    def call(*arguments: Any, **named: Any) -> Updates[Value]:
        try:
            with closing(in_worker(pickle.dumps((arguments, named)))) as updates:
                for update in map(pickle.loads, updates):
                    if isinstance(update, StablettaError):
                        raise update
                    yield update
        except gr.Error as error:  # The quota is used up, or the work took too long.
            raise Failed(f"{error.title}: {error.message}") from error

    return call


def _release_freed_memory() -> None:
    """Give back the memory that glibc keeps for each thread, which can be a whole gradient step's worth."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

"""How model work runs: after its download, and on ZeroGPU in another process."""

import ctypes
import functools
import pickle
import platform
import queue
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import gradio as gr

from stabletta.core.errors import StablettaError
from stabletta.models.hub import fetch
from stabletta.ui.host import ZERO_GPU, Host
from stabletta.ui.screen.jobs import Failed, Progress, Work

Value = TypeVar("Value")
Updates = Generator[Value | Progress, None, None]

_SHORT_SECONDS = 20
_FETCHED: set[str] = set()


def model_work(seconds: int, doing: str) -> Callable[[Callable[..., Updates[Value]]], Work[Value]]:
    """Only such functions touch models. Their inputs have a `subject`, and `seconds` is what they ask of ZeroGPU."""

    def decorate(function: Callable[..., Updates[Value]]) -> Work[Value]:
        on_gpu = _on_zero_gpu(function, seconds) if ZERO_GPU else function

        def run(host: Host, inputs: Any, **more: Any) -> Updates[Value]:
            for name in host.members(inputs.subject.name):
                yield from _download(host, name)
            yield Progress(doing)
            try:
                yield from on_gpu(host, inputs, **more)
            finally:
                if seconds > _SHORT_SECONDS:
                    _release_freed_memory()

        return Work(run, "long" if seconds > _SHORT_SECONDS else "short")

    return decorate


def reporting(call: Callable[[Callable[[Progress], None]], Value]) -> Generator[Progress, None, Value]:
    """Yields what `call` reports to its argument, and returns its result. Closed, it stops at the next report."""
    reports: queue.SimpleQueue[Progress | None] = queue.SimpleQueue()
    is_wanted = True

    def report(progress: Progress) -> None:
        if not is_wanted:
            raise CancelledError
        reports.put(progress)

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(call, report)
        result.add_done_callback(lambda _: reports.put(None))
        try:
            yield from iter(reports.get, None)
        finally:
            is_wanted = False
        return result.result()


def with_progress(
    doing: str, call: Callable[..., Value], *arguments: Any, **named: Any
) -> Generator[Progress, None, Value]:
    """For a call of the library that tells its `progress` each share that it has done."""

    def summing(report: Callable[[Progress], None]) -> Value:
        done = 0.0

        def advance(share: float, _earlier: bool) -> None:
            nonlocal done
            report(Progress(doing, min(1.0, done := done + share)))

        return call(*arguments, **named, progress=advance)

    return reporting(summing)


def _download(host: Host, name: str) -> Iterator[Progress]:
    """Ahead of the model work, so that a visitor sees progress and no GPU time is spent on it."""
    if name in _FETCHED or name.startswith("torchvision/") or Path(name).expanduser().exists():
        return

    def call(report: Callable[[Progress], None]) -> None:
        title = host.title(name)
        fetch(name, lambda done, total: report(Progress(f"Downloading {title} ({total / 1e6:.0f} MB)…", done / total)))

    yield Progress(f"Fetching {host.title(name)}…")
    try:
        yield from reporting(call)
    except StablettaError as error:
        raise Failed(
            f"The server could not download {host.title(name)}. Try again, or choose another model."
        ) from error
    _FETCHED.add(name)


def _on_zero_gpu(function: Callable[..., Updates[Value]], seconds: int) -> Callable[..., Updates[Value]]:
    """Values cross as bytes, since `spaces` would hold a file open for each tensor, and drop an error's message."""
    import spaces

    @spaces.GPU(duration=seconds)
    @functools.wraps(function)
    def in_worker(sent: bytes) -> Iterator[bytes]:
        arguments, named = pickle.loads(sent)
        try:
            yield from map(pickle.dumps, function(*arguments, **named))
        except StablettaError as error:
            yield pickle.dumps(StablettaError(str(error)))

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
    """glibc keeps what each thread has freed, which can be a whole gradient step's worth."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

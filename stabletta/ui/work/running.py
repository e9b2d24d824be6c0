"""How model work runs: after its model has loaded, and on ZeroGPU in another process."""

import ctypes
import functools
import pickle
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

import gradio as gr

from stabletta.core.devices import choose_device
from stabletta.core.errors import StablettaError
from stabletta.models.engines.patience import not_waiting
from stabletta.models.hub import fetch
from stabletta.ui.host import ZERO_GPU, Host, Subject, is_local
from stabletta.ui.work.computation import LONG, Computation, Failed, Lane, Progress, Turn, TurnOver, Updates
from stabletta.ui.work.reporting import reporting

Value = TypeVar("Value")
OnModel = Callable[[Any, Any, Turn], Updates[Value]]
"""A function of the loaded model, inputs that have a `subject`, and the turn."""
OnHost = Callable[[Host, Any, Turn], Updates[Value]]

_FETCHED: set[str] = set()
# MPS allows one thread at a time, and recording a CUDA graph fails if another thread waits for the device.
_ACCELERATOR = ThreadPoolExecutor(1, "accelerator")


def model_work(lane: Lane, doing: str) -> Callable[[OnModel[Value]], Computation[Value]]:
    """Make a `Computation` of a function that runs a model from its start to its end."""
    return lambda function: Computation(on_device(lane, doing)(function), lane, doing)


def on_device(lane: Lane, doing: str) -> Callable[[OnModel[Value]], OnHost[Value]]:
    """Mark the part of a computation that runs passes. On ZeroGPU, that part alone is charged to the visitor."""

    def decorate(function: OnModel[Value]) -> OnHost[Value]:
        on_zero_gpu = _on_zero_gpu(function, lane.gpu_seconds) if ZERO_GPU else None

        def run(host: Host, inputs: Any, turn: Turn) -> Updates[Value]:
            yield from download(host, inputs.subject)
            yield Progress(doing, turn.reached or None)
            model = host.model(inputs.subject)
            if lane is LONG and any(member.awaits_quantising for member in model.members):
                yield Progress("Getting the int8 model ready. The first time, that takes up to two minutes…")
            try:
                # An ONNX file runs on the CPU, wherever it is.
                if on_zero_gpu and all("layers" in member.abilities for member in model.members):
                    yield from on_zero_gpu(host, inputs, turn)
                else:
                    updates = function(model, inputs, turn)
                    if model.device.type != "cpu":
                        yield from _on_accelerator(updates)
                    else:
                        # Long work keeps to one engine, or its result would depend on when the other was ready.
                        yield from updates if lane is LONG else _without_waiting(updates)
            finally:
                if lane is LONG:
                    _release_freed_memory()

        return run

    return decorate


def download(host: Host, subject: Subject) -> Iterator[Progress]:
    """Fetch the subject's models ahead of the work, so that a visitor sees progress."""
    for name in host.member_names(subject.name):
        yield from _download(host.place(name), host.title(name))


def download_teacher(host: Host) -> Iterator[Progress]:
    for name in filter(None, host.teacher_names):
        yield from _download(name, f"the teacher's {host.title(name)}")


def _download(name: str, title: str) -> Iterator[Progress]:
    if name in _FETCHED or name.startswith("torchvision/") or is_local(name):
        return

    def call(report: Callable[[Progress], None]) -> None:
        fetch(name, lambda done, total: report(Progress(f"Downloading {title} ({total / 1e6:.0f} MB)…", done / total)))

    yield Progress(f"Fetching {title}…")
    try:
        yield from reporting(call)
    except StablettaError as error:
        raise Failed(f"The server could not download {title}. Try again, or choose another model.") from error
    _FETCHED.add(name)


def _without_waiting(updates: Updates[Value]) -> Updates[Value]:
    """Run each step under `not_waiting`. It cannot span them, since each may run in another thread."""

    def step() -> Value | Progress | None:
        with not_waiting():
            return next(updates, None)

    with closing(updates):
        yield from iter(step, None)


def _on_accelerator(updates: Updates[Value]) -> Updates[Value]:
    """Run each step in one thread with all visitors' steps, so that a photo never waits for a whole evaluation."""
    try:
        yield from iter(lambda: _ACCELERATOR.submit(next, updates, None).result(), None)
    finally:
        _ACCELERATOR.submit(updates.close).result()


def _on_zero_gpu(function: OnModel[Value], seconds: int) -> OnHost[Value]:
    import spaces

    # Values cross as bytes, since `spaces` would hold a file open for each tensor, and drop an error's message.

    @spaces.GPU(duration=seconds)
    @functools.wraps(function)
    def in_worker(sent: bytes) -> Iterator[bytes]:
        host, inputs, turn = pickle.loads(sent)
        try:
            model = host.model(inputs.subject).eager_on(choose_device())
            yield from map(pickle.dumps, function(model, inputs, turn))
        except (StablettaError, TurnOver) as error:
            yield pickle.dumps(error)

    def call(host: Host, inputs: Any, turn: Turn) -> Updates[Value]:
        try:
            with closing(in_worker(pickle.dumps((host, inputs, turn)))) as updates:
                for update in map(pickle.loads, updates):
                    if isinstance(update, Exception):
                        raise update
                    yield update
        except gr.Error as error:  # The quota is used up, or the work took too long.
            raise Failed(f"{error.title}: {error.message}") from error

    return call


def _release_freed_memory() -> None:
    """Give back the memory that glibc keeps for each thread, which can be a whole gradient step's worth."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

"""Timing work on a device without stalling it."""

import time

import torch

from stabletta.core.devices import synchronize


class Stopwatch:
    """Times a block. On CUDA it records events, so that only reading `seconds` waits for the GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._marks: list[float] = []
        self._events: list[torch.cuda.Event] = []

    def __enter__(self) -> "Stopwatch":
        self._mark()
        return self

    def __exit__(self, *_: object) -> None:
        self._mark()

    @property
    def seconds(self) -> float:
        if not self._events:
            return self._marks[1] - self._marks[0]
        self._events[1].synchronize()
        return self._events[0].elapsed_time(self._events[1]) / 1000

    def _mark(self) -> None:
        if self._device.type == "cuda":
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record(torch.cuda.current_stream(self._device))
        else:
            synchronize(self._device)
            self._marks.append(time.perf_counter())

"""Per-image work on the CPU: random draws, and the steps that only OpenCV or Pillow can do."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Item = TypeVar("Item")

# Threads hold the GIL between calls, so a pool cannot keep many more than this busy.
MAX_THREADS = 16


@dataclass(frozen=True)
class Draws:
    """One random generator per image. They run on the CPU, so that every device sees the same numbers."""

    generators: Sequence[np.random.Generator]
    device: torch.device

    def each(self, draw: Callable[[np.random.Generator], NDArray]) -> Tensor:
        """Call `draw` for each image, and stack the results on the device."""
        return _stack_in_threads(draw, self.generators).to(self.device)

    def normal(self, *shape: int) -> Tensor:
        return self.each(lambda generator: generator.standard_normal(shape, dtype=np.float32))

    def uniform(self, *shape: int) -> Tensor:
        return self.each(lambda generator: generator.random(shape, dtype=np.float32))

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        """Draw int16 values from `low` up to but not including `high`."""
        return self.each(lambda generator: generator.integers(low, high, shape, dtype=np.int16))

    def angles(self, low: float, high: float) -> NDArray[np.float64]:
        """Draw one angle per image in radians, between limits in degrees."""
        return np.radians([generator.uniform(low, high) for generator in self.generators])


def map_images(edit: Callable[[NDArray], NDArray], levels: Tensor) -> Tensor:
    """Apply `edit`, from and to `[H, W, 3]` uint8, to each image of `[B, 3, H, W]` whole levels."""

    # OpenCV interleaves the channels several times faster than a permuted copy does.
    def edit_planes(planes: NDArray) -> NDArray:
        return np.stack(cv2.split(edit(cv2.merge(list(planes)))))

    images = levels.to(torch.uint8).cpu().numpy()
    return _stack_in_threads(edit_planes, list(images)).to(levels.device).to(levels.dtype)


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS)


def _stack_in_threads(work: Callable[[Item], NDArray], items: Sequence[Item]) -> Tensor:
    threads = min(thread_count(), len(items))
    if threads == 1:
        return torch.from_numpy(np.stack([work(item) for item in items]))
    # A pool per call: a shared one would hang in a forked worker, which inherits the pool but not its threads.
    with ThreadPoolExecutor(threads) as pool:
        return torch.from_numpy(np.stack(list(pool.map(work, items))))

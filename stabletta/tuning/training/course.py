"""One training from its first step to its last, within a time limit, and resumed if it was stopped."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from stabletta.core import seeds
from stabletta.core.devices import upload
from stabletta.core.errors import StablettaError
from stabletta.core.paths import forget_old
from stabletta.core.tensor_files import read_tensors, write_tensors
from stabletta.inference.driver import Advance
from stabletta.tuning.training.learner import Learner
from stabletta.tuning.training.views import random_views

BATCH = 16
_EPOCHS, _MOST_STEPS = 20, 5000
_SECONDS_BETWEEN_SAVES, _DAYS_TO_KEEP = 60, 7
# A lesson's views go through the frozen layers once, and are then learned from so many times, in other batches.
_LESSON_BATCHES, _REPEATS = 16, 2
_BATCHES_FOR_STATISTICS = 8
_FORMAT = 2


@dataclass(frozen=True)
class Course:
    """The pictures of a training, and how often and in what views it sees them."""

    crops: torch.Tensor
    """uint8 `[pictures, 3, H, W]`, on the CPU."""
    targets: torch.Tensor
    weights: np.ndarray
    flips: bool
    seed: int
    size: tuple[int, int]
    """The height and width of the views."""

    @property
    def steps(self) -> int:
        return min(_EPOCHS * len(self.crops) // BATCH, _MOST_STEPS)

    def order(self) -> np.ndarray:
        """Return `[steps, BATCH]` rows. Each epoch holds each picture as often as its weight says, give or take one."""
        random, shares, epochs = (
            seeds.generator("order", self.seed),
            self.weights / self.weights.mean(),
            list[np.ndarray](),
        )
        while sum(map(len, epochs)) < self.steps * BATCH:
            counts = (shares + random.random(len(shares))).astype(int)
            epochs.append(random.permutation(np.repeat(np.arange(len(shares)), counts)))
        return np.concatenate(epochs)[: self.steps * BATCH].reshape(-1, BATCH)

    def views(self, rows: np.ndarray, number: int, device: torch.device) -> torch.Tensor:
        random = seeds.generator("views", self.seed, number)
        return random_views(upload(self.crops[rows], device), self.size, self.flips, random)

    def first_views(self, device: torch.device) -> list[torch.Tensor]:
        return [self.views(rows, at, device) for at, rows in enumerate(self.order()[:_BATCHES_FOR_STATISTICS])]

    def batches(self, learner: Learner, start: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield the activations and the targets for each step from `start` on."""
        order, length = self.order(), min(_LESSON_BATCHES, math.ceil(len(self.crops) / BATCH))
        first, skipped = divmod(start, length * _REPEATS)
        for lesson in itertools.count(first):
            numbers = np.arange(lesson * length, (lesson + 1) * length) % len(order)
            views = (self.views(order[number], int(number), learner.device) for number in numbers)
            activations = torch.cat(list(map(learner.activations, views)))
            targets, random = self.targets[order[numbers].ravel()], seeds.generator("repeats", self.seed, lesson)
            shuffled = np.concatenate([random.permutation(len(targets)) for _ in range(_REPEATS)])
            for rows in shuffled.reshape(-1, BATCH)[skipped if lesson == first else 0 :]:
                yield activations[rows], targets[rows]


@dataclass
class _Place:
    """How far a training has come."""

    allowed: float
    seconds: float = 0
    step: int = 0

    def done(self, steps: int) -> float:
        """A slow machine goes through the whole schedule in fewer steps, so that it still ends at a low rate."""
        return min(1.0, max(self.step / steps, self.seconds / self.allowed))


def train(learner: Learner, course: Course, seconds: float, file: Path | None, advance: Advance) -> int:
    """Train for the course's steps or for so many seconds, and return the steps taken. `file` keeps the place."""
    place = _Place(seconds)
    if file and file.is_file():
        with suppress(StablettaError):  # A damaged one means a fresh start.
            snapshot, header = read_tensors(file, "a stopped training", _FORMAT)
            learner.restore(snapshot)
            place = _Place(**header["place"])
    advance(done := place.done(course.steps))
    saved, batches = place.seconds, course.batches(learner, place.step)
    try:
        while done < 1:
            began = time.monotonic()
            learner.step(*next(batches), done)
            place.step, place.seconds = place.step + 1, place.seconds + time.monotonic() - began
            before, done = done, place.done(course.steps)
            if place.seconds - saved > _SECONDS_BETWEEN_SAVES:
                saved = _save(learner, place, file)
            advance(done - before)
    except BaseException:
        _save(learner, place, file)
        raise
    if file:
        file.unlink(missing_ok=True)
    return place.step


def _save(learner: Learner, place: _Place, file: Path | None) -> float:
    """Training goes on without its file, as passes do without the store."""
    if file:
        with suppress(StablettaError, OSError):
            write_tensors(file, learner.snapshot(), {"format": _FORMAT, "place": vars(place)})
            forget_old(file.parent, _DAYS_TO_KEEP)
    return place.seconds

"""The trained layers for some rows of a sample: from the store if it has them, and else from a training."""

import json
from dataclasses import dataclass

import numpy as np
import torch

from stabletta.core.packing import pack, unpack
from stabletta.core.paths import cache_folder
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.store import key_of
from stabletta.methods.learned.taught import Taught
from stabletta.models.classifier import Classifier
from stabletta.tuning.goal import Goal
from stabletta.tuning.sample import Sample, in_parts
from stabletta.tuning.training.course import BATCH, Course, train
from stabletta.tuning.training.learner import Learner
from stabletta.tuning.training.views import view_size

# The exact fit is nearly certain of every picture, which would leave training no gradient at first.
HEAD_START = 0.2


@dataclass(frozen=True)
class Layers:
    stage: Taught
    """Its last layer is the one that training started from."""
    late_features: torch.Tensor
    late_targets: torch.Tensor
    epochs: float
    was_hurried: bool


@dataclass(frozen=True)
class Assignment:
    """All that decides what a training learns, apart from the time that it gets."""

    model: Classifier
    start: Classifier
    """The model itself, or an earlier recipe's network."""
    head: torch.Tensor
    """A last layer that is fitted to the features of `start`."""
    sample: Sample
    weights: np.ndarray
    flips: bool
    goal: Goal

    def layers(self, driver: Driver, seconds: float, advance: Advance) -> Layers:
        sample, goal = self.sample, self.goal
        taught = sample.identities.tolist(), sample.targets.tolist(), self.weights.round(3).tolist()
        key = key_of("training", self.start.stamp, len(self.head), taught, self.flips, goal.seed, goal.minutes)
        stored = driver.store and driver.store.get([key])[0]
        if stored:
            advance(1)
        else:
            stored = self._trained(driver, key.hex(), seconds, advance)
            if driver.store:
                driver.store.put({key: stored})
        values, features, targets, epochs, was_hurried = json.loads(stored)
        return Layers(Taught(values), unpack(features), unpack(targets).long(), epochs, was_hurried)

    def _trained(self, driver: Driver, name: str, seconds: float, advance: Advance) -> bytes:
        present, targets = self.sample.targets.unique(return_inverse=True)
        course = Course(self._crops(driver), targets, self.weights, self.flips, self.goal.seed, view_size(self.start))
        learner = Learner(self.start, HEAD_START * self.head[present], course.first_views(self.start.device))
        steps = train(learner, course, seconds, cache_folder("training") / name if driver.store else None, advance)
        stage = Taught.of(self.model.network, learner.network, self.head)
        late = pack(learner.late_features), pack(present[learner.late_targets], "int32")
        return json.dumps([stage.values, *late, steps * BATCH / len(targets), steps < course.steps]).encode()

    def _crops(self, driver: Driver) -> torch.Tensor:
        sample, parts = self.sample, in_parts(np.arange(len(self.sample)))
        crops = torch.empty(len(sample), 3, *sample.framing.size, dtype=torch.uint8)
        for rows, passes in zip(parts, sample.batches(driver, parts, []), strict=True):
            crops[rows] = passes.batch.crops[sample.framing]
        return crops

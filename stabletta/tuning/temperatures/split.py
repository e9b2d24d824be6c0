"""Models' outputs under several conditions, split by photo so that none is on two sides."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import torch
from numpy.typing import NDArray

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.data.conditions import Data
from stabletta.data.dataset import Dataset, Indices, in_pieces
from stabletta.data.loader import Loader, Request
from stabletta.data.order import sample
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.inference.driver import Advance, Driver
from stabletta.models.classifier import Classifier
from stabletta.models.passes import Passes, join_engines
from stabletta.models.temperatures import LabelledLogits

# Shares of a seeded ranking of the photos. Early stopping takes its images from the fitting side.
SIDES = {"fit": (0.0, 0.8), "train": (0.0, 0.64), "stop": (0.64, 0.8), "report": (0.8, 1.0)}
_FEWEST_PHOTOS = 10
_BATCH, _PIECE = 64, 2048


@dataclass(frozen=True)
class Part:
    """Some photos under one condition."""

    arrays: Sequence[NDArray[np.float32]]
    """Each model has a row for every photo: its logits, and then its features if they were asked for."""
    classes: int
    targets: Indices
    rows: Indices
    """The photos that belong to this part."""

    def of(self, rows: Indices) -> "Part":
        return Part(self.arrays, self.classes, self.targets, rows)

    def pieces(self) -> Iterator["Part"]:
        return (self.of(self.rows[start : start + _PIECE]) for start in range(0, len(self.rows), _PIECE))

    def labelled_logits(self) -> LabelledLogits:
        large, small = (torch.from_numpy(array[self.rows, : self.classes]) for array in self.arrays)
        return large, small, torch.from_numpy(self.targets[self.rows])

    def features(self) -> tuple[torch.Tensor, torch.Tensor]:
        large, small = (torch.from_numpy(array[self.rows, self.classes :]) for array in self.arrays)
        return large, small


@dataclass(frozen=True)
class PhotoOutputs:
    """For each condition, all the photos that could be read. Row i is the same photo under every condition."""

    parts: Mapping[Condition, Part]
    count: int
    engine: str

    @classmethod
    def extract(
        cls,
        classifiers: Sequence[Classifier],
        data: Data,
        conditions: Sequence[Condition],
        driver: Driver,
        advance: Advance,
        *,
        tree: Data | None = None,
        limit: int | None = None,
        seed: int = 0,
        features: bool = False,
    ) -> "PhotoOutputs":
        """Run the models. Corrupted images come from the official `tree` if there is one, or are generated."""
        if data.is_tree or (tree is not None and not tree.is_tree):
            raise StablettaError("Give the clean images as DATA, and an ImageNet-C tree as --imagenet-c.")
        for classifier in classifiers:
            if features and "features" not in classifier.abilities:
                raise StablettaError(f"{classifier.name} has no linear head whose features JointTempNet could read.")
        clean, labels = data.dataset(), classifiers[0].labels
        clean = clean.subset(np.sort(sample(clean.targets(labels), limit, ["shuffled"], seed)).tolist())
        if len(clean) < _FEWEST_PHOTOS:
            raise StablettaError(f"An 80/20 split needs at least {_FEWEST_PHOTOS} images, not {len(clean)}.")
        parts, targets = {}, clean.targets(labels)
        for condition in conditions:
            dataset = clean if tree is None or condition == CLEAN else _same_photos(clean, tree, condition, labels)
            loader = Loader(dataset, [classifier.framing for classifier in classifiers])
            requests = [Request(batch, condition, seed) for batch in in_pieces(range(len(clean)), _BATCH)]
            batches = driver.readable(loader, requests, lambda share: advance(share / len(conditions)))
            arrays, rows = _gathered(batches, classifiers, len(clean), features)
            parts[condition] = Part(arrays, len(labels), targets, rows)
        return cls(parts, len(clean), join_engines(one.engine().name for one in classifiers))

    def part(self, condition: Condition, side: str, seed: int, most: int | None = None) -> Part:
        """Return at `most` so many photos of one of the `SIDES`, under a condition."""
        ranking = seeds.generator("split", seed).permutation(self.count)
        rows = ranking[slice(*(round(share * self.count) for share in SIDES[side]))]
        whole = self.parts[condition]
        return whole.of(np.sort(rows[np.isin(rows, whole.rows)][:most]))


def _gathered(
    batches: Iterator[tuple[list[int], Passes]], classifiers: Sequence[Classifier], count: int, features: bool
) -> tuple[list[NDArray[np.float32]], Indices]:
    """Return each model's outputs, in a temporary file since all conditions together may not fit in memory."""
    arrays: dict[int, NDArray[np.float32]] = {}
    rows = []
    for indices, passes in batches:
        rows += indices
        for number, classifier in enumerate(classifiers):
            outputs = passes.outputs(classifier)
            values = torch.cat([outputs.logits, outputs.features], 1) if features else outputs.logits
            if number not in arrays:
                with tempfile.TemporaryFile() as file:
                    arrays[number] = np.asarray(np.memmap(file, np.float32, "w+", shape=(count, values.shape[1])))
            arrays[number][indices] = values.cpu().numpy()
    return list(arrays.values()), np.array(rows)


def _same_photos(clean: Dataset, tree: Data, condition: Condition, labels: Labels) -> Dataset:
    """Return the tree's files for these clean photos, which it knows by their names and classes."""

    def photos(dataset: Dataset) -> list[tuple[str, int]]:
        stems = (PurePosixPath(name).stem for name in dataset.names)
        return list(zip(stems, dataset.targets(labels).tolist(), strict=True))

    corrupted, wanted = tree.dataset(condition), photos(clean)
    found = {photo: index for index, photo in enumerate(photos(corrupted))}
    for photo in wanted:
        if photo not in found:
            raise StablettaError(f"{tree.path} has no {condition} file for the image {photo[0]}.")
    return corrupted.subset([found[photo] for photo in wanted])

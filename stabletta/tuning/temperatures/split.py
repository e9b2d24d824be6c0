"""A pair's cached outputs under several conditions, split by photo so that none is on two sides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import torch

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.data.conditions import Data
from stabletta.data.dataset import Indices
from stabletta.data.order import sample
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.models.classifier import Classifier
from stabletta.models.passes import join_engines
from stabletta.models.temperatures import LabelledLogits
from stabletta.tuning.temperatures.outputs import Advance, Extraction, Outputs

# Shares of a seeded ranking of the photos. Early stopping takes its images from the fitting side.
SIDES = {"fit": (0.0, 0.8), "train": (0.0, 0.64), "stop": (0.64, 0.8), "report": (0.8, 1.0)}
_FEWEST_PHOTOS = 10
_PIECE = 2048


@dataclass(frozen=True)
class Part:
    """Some rows of one condition's outputs."""

    outputs: Outputs
    rows: Indices

    def pieces(self) -> Iterator["Part"]:
        return (Part(self.outputs, self.rows[start : start + _PIECE]) for start in range(0, len(self.rows), _PIECE))

    def labelled_logits(self) -> LabelledLogits:
        large, small = (self.outputs.logits(model, self.rows) for model in (0, 1))
        return large, small, torch.from_numpy(self.outputs.targets[self.rows])

    def features(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.outputs.features(0, self.rows), self.outputs.features(1, self.rows)


@dataclass(frozen=True)
class Photos:
    """Row i is the same photo under every condition."""

    outputs: Mapping[Condition, Outputs]
    count: int
    engine: str

    @classmethod
    def extract(
        cls,
        classifiers: Sequence[Classifier],
        data: Data,
        conditions: Sequence[Condition],
        advance: Advance,
        *,
        tree: Data | None = None,
        limit: int | None = None,
        seed: int = 0,
        features: bool = False,
        workers: int | None = None,
    ) -> "Photos":
        """Corrupted images come from the official `tree` if there is one, and are generated otherwise."""
        if data.is_tree or (tree is not None and not tree.is_tree):
            raise StablettaError("Give the clean images as DATA, and an ImageNet-C tree as --imagenet-c.")
        clean, labels = data.dataset(), classifiers[0].labels
        targets = clean.targets(labels)
        chosen = np.sort(sample(targets, limit, ["shuffled"], seed))
        if len(chosen) < _FEWEST_PHOTOS:
            raise StablettaError(f"An 80/20 split needs at least {_FEWEST_PHOTOS} images, not {len(chosen)}.")
        generated = [condition for condition in conditions if tree is None or condition == CLEAN]
        outputs = Extraction(classifiers, clean, chosen, seed, features, workers).outputs(generated, advance)
        wanted = [_photo(clean.names[index], targets[index]) for index in chosen]
        for condition in conditions:
            if tree is not None and condition != CLEAN:
                dataset = tree.dataset(condition)
                found = {photo: at for at, photo in enumerate(map(_photo, dataset.names, dataset.targets(labels)))}
                if lacking := next((photo for photo in wanted if photo not in found), None):
                    raise StablettaError(f"{tree.path} has no {condition} file for the image {lacking[0]}.")
                indices = np.array([found[photo] for photo in wanted])
                outputs |= Extraction(classifiers, dataset, indices, seed, features, workers).outputs(
                    [condition], advance
                )
        return cls(outputs, len(chosen), join_engines(one.engine().name for one in classifiers))

    def part(self, condition: Condition, side: str, seed: int, most: int | None = None) -> Part:
        ranking = seeds.generator("split", seed).permutation(self.count)
        rows = ranking[slice(*(round(share * self.count) for share in SIDES[side]))]
        outputs = self.outputs[condition]
        return Part(outputs, np.sort(rows[outputs.readable[rows]][:most]))


def _photo(name: str, target: int) -> tuple[str, int]:
    return PurePosixPath(name).stem, int(target)

"""The labelled images of a search."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from stabletta.core import seeds
from stabletta.data.dataset import Dataset, Indices
from stabletta.data.loader import Loader, Request
from stabletta.imaging.images import to_levels
from stabletta.imaging.likeness import SKETCH
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.pipeline import PLAIN
from stabletta.methods.chain import Chain
from stabletta.methods.learned.look_alikes import turns_by_class
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs

BATCH = 32
_THUMBNAIL = 16
# The fewest and the most images that each class gets before the rest of a sample is drawn at random.
_ALWAYS_KEPT = (4, 50)


@dataclass(frozen=True)
class ChainOutputs:
    """A model stage and a view stage, with their outputs on some rows of the sample."""

    chain: Chain
    outputs: Outputs
    passes: float
    has_plain_pass: bool = True
    """Whether the plain answer comes with it at no further cost."""


class Sample:
    """Its rows are the readable images in the order of their pixels' hashes, so names and folders play no part."""

    def __init__(self, model: Model, dataset: Dataset, chosen: Indices, driver: Driver, advance: Advance) -> None:
        self.labels, self.dataset = model.labels, dataset
        framing, batches = model.lead.framing, []
        requests = [Request(part.tolist()) for part in in_parts(chosen)]
        for indices, passes in driver.readable(Loader(dataset, [framing, SKETCH]), requests, advance):
            outputs = passes.outputs(model.lead).with_extras(
                indices=torch.tensor(indices),
                identities=torch.tensor(passes.batch.identities),
                thumbnails=functional.adaptive_avg_pool2d(passes.batch.pixels(framing), _THUMBNAIL),
                sketches=to_levels(passes.batch.pixels(SKETCH).mean(1)),
            )
            batches.append(outputs.map(torch.Tensor.cpu))
        read = Outputs.join(batches)
        read = read[read.extras["identities"].argsort(stable=True)]
        self.indices: Indices = read.extras["indices"].numpy()
        self.unreadable = [dataset.names[index] for index in np.setdiff1d(chosen, self.indices)]
        self.identities = read.extras["identities"].numpy()
        self.thumbnails, self.sketches = read.extras["thumbnails"], read.extras["sketches"]
        self.targets = torch.from_numpy(dataset.targets(model.labels)[self.indices])
        self.plain = ChainOutputs(PLAIN, Outputs(read.logits, read.features), 1)

    def __len__(self) -> int:
        return len(self.indices)


def choose_images(targets: Indices, limit: int, seed: int) -> Indices:
    """Return a seeded sample of at most `limit` images, in which a rare class keeps enough to be protected."""
    order = seeds.generator("sample", seed).permutation(len(targets))
    least = min(max(limit // (4 * len(np.unique(targets))), _ALWAYS_KEPT[0]), _ALWAYS_KEPT[1])
    turns = turns_by_class(torch.from_numpy(targets[order])).numpy()
    return np.sort(order[np.argsort(np.minimum(turns, least), kind="stable")][:limit])


def in_parts(rows: Indices) -> list[Indices]:
    """Split rows into batches of nearly equal size, so that none is too small for batch statistics."""
    return np.array_split(rows, -(-len(rows) // BATCH))

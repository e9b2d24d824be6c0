"""The labelled images of a search, and chains' outputs on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.data.dataset import Dataset, Indices
from stabletta.data.loader import Loader, Request
from stabletta.imaging.framing import Framing
from stabletta.imaging.images import to_levels
from stabletta.imaging.likeness import SKETCH
from stabletta.inference.checkpoints import Checkpoints
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.pipeline import PLAIN, Pipeline, framings_of
from stabletta.methods.chain import Chain
from stabletta.methods.learned.look_alikes import turns_by_class
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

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
        self.model, self.dataset, self.driver = model, dataset, driver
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
        self.identities = read.extras["identities"].numpy()
        self.thumbnails, self.sketches = read.extras["thumbnails"], read.extras["sketches"]
        self.targets = torch.from_numpy(dataset.targets(model.labels)[self.indices])
        self.plain = ChainOutputs(PLAIN, Outputs(read.logits, read.features), 1)

    def __len__(self) -> int:
        return len(self.indices)

    def batches(self, parts: Sequence[Indices], framings: Sequence[Framing]) -> Iterator[Passes]:
        """Yield the passes for each part of the rows."""
        loader = Loader(self.dataset, [self.model.lead.framing, *framings])
        for loaded, passes in self.driver.feed(loader, [Request(self.indices[rows].tolist()) for rows in parts]):
            if passes is None or loaded.failures:
                raise StablettaError(f"{loaded.failures[0]['file']} could be read at first, but no longer.")
            yield passes

    def run(
        self, chains: Sequence[Chain], rows: Indices, advance: Advance, model: Model | None = None
    ) -> list[ChainOutputs]:
        """Run the chains on these rows, in order. They share their passes."""
        pipelines, parts = [Pipeline(model or self.model, chain) for chain in chains], in_parts(rows)
        streams = [Checkpoints(self.driver.store) for _ in chains]
        results: list[list[ChainOutputs]] = [[] for _ in chains]
        for passes in self.batches(parts, framings_of(pipelines)) if chains else ():
            for chain, pipeline, stream, own in zip(chains, pipelines, streams, results, strict=True):
                result = stream.run(pipeline, passes)
                outputs, cost = result.outputs.map(torch.Tensor.cpu), result.cost
                own.append(ChainOutputs(chain, outputs, cost.passes, cost.has_plain_pass(self.model.lead)))
            advance(1 / len(parts))
        advance(not chains)
        return list(map(_joined, results))


def _joined(batches: Sequence[ChainOutputs]) -> ChainOutputs:
    outputs = Outputs.join(batch.outputs for batch in batches)
    passes = sum(batch.passes * len(batch.outputs) for batch in batches) / len(outputs)
    return ChainOutputs(batches[0].chain, outputs, passes, all(batch.has_plain_pass for batch in batches))


def choose_images(targets: Indices, limit: int, seed: int) -> Indices:
    """Return a seeded sample of at most `limit` images, in which a rare class keeps enough to be protected."""
    order = seeds.generator("sample", seed).permutation(len(targets))
    least = min(max(limit // (4 * len(np.unique(targets))), _ALWAYS_KEPT[0]), _ALWAYS_KEPT[1])
    turns = turns_by_class(torch.from_numpy(targets[order])).numpy()
    return np.sort(order[np.argsort(np.minimum(turns, least), kind="stable")][:limit])


def in_parts(rows: Indices) -> list[Indices]:
    """Split rows into batches of nearly equal size, so that none is too small for batch statistics."""
    return np.array_split(rows, -(-len(rows) // BATCH))

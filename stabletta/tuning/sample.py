"""The images of a search, and running chains on them."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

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
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.pipeline import PLAIN, Pipeline, framings_of
from stabletta.inference.replay import Replay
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

    @property
    def answers(self) -> np.ndarray:
        return self.outputs.logits.argmax(1).numpy()


class Sample:
    """Its rows are the readable images in the order of their pixels' hashes, so names and folders play no part."""

    def __init__(self, model: Model, dataset: Dataset, chosen: Indices, driver: Driver, advance: Advance) -> None:
        self.labels, self.dataset, self.framing = model.labels, dataset, model.lead.framing
        requests, batches = [Request(part.tolist()) for part in in_parts(chosen)], []
        for indices, passes in driver.readable(Loader(dataset, [self.framing]), requests, advance):
            outputs = passes.outputs(model.lead).with_extras(
                indices=torch.tensor(indices), identities=torch.tensor(passes.batch.identities)
            )
            batches.append(outputs.map(torch.Tensor.cpu))
        read = Outputs.join(batches)
        read = read[read.extras["identities"].argsort(stable=True)]
        self.indices: Indices = read.extras["indices"].numpy()
        self.unreadable = [dataset.names[index] for index in np.setdiff1d(chosen, self.indices)]
        self.identities = read.extras["identities"].numpy()
        self.targets = torch.from_numpy(dataset.targets(model.labels)[self.indices])
        self.plain = ChainOutputs(PLAIN, Outputs(read.logits, read.features), 1)

    def __len__(self) -> int:
        return len(self.indices)

    def part(self, is_kept: np.ndarray) -> "Sample":
        part, rows = copy.copy(self), torch.from_numpy(is_kept)
        part.indices, part.identities, part.targets = (
            self.indices[is_kept],
            self.identities[is_kept],
            self.targets[rows],
        )
        part.plain = replace(self.plain, outputs=self.plain.outputs[rows])
        return part

    def batches(self, driver: Driver, parts: Sequence[Indices], framings: Sequence[Framing]) -> Iterator[Passes]:
        """Yield the passes for each part of the rows."""
        requests = [Request(self.indices[rows].tolist()) for rows in parts]
        for loaded, passes in driver.feed(Loader(self.dataset, [self.framing, *framings]), requests):
            if passes is None or loaded.failures:
                raise StablettaError(f"{loaded.failures[0]['file']} could be read at first, but no longer.")
            yield passes

    def miniatures(self, driver: Driver) -> tuple[torch.Tensor, torch.Tensor]:
        """Return a thumbnail and a grey sketch of each image, by which copies are found. This decodes them all."""
        thumbnails, sketches = [], []
        for passes in self.batches(driver, in_parts(np.arange(len(self))), [SKETCH]):
            thumbnails.append(functional.adaptive_avg_pool2d(passes.batch.pixels(self.framing), _THUMBNAIL))
            sketches.append(to_levels(passes.batch.pixels(SKETCH).mean(1)))
        return torch.cat(thumbnails), torch.cat(sketches)

    def run(
        self, model: Model, driver: Driver, chains: Sequence[Chain], advance: Advance, rows: Indices | None = None
    ) -> list[ChainOutputs]:
        """Run the chains on these rows in order, or on all. They share their passes."""
        pipelines = [Pipeline(model, chain) for chain in chains]
        parts, streams = (
            in_parts(np.arange(len(self)) if rows is None else rows),
            [Replay(driver.store) for _ in chains],
        )
        results: list[list[ChainOutputs]] = [[] for _ in chains]
        for passes in self.batches(driver, parts, framings_of(pipelines)) if chains else ():
            for chain, pipeline, stream, own in zip(chains, pipelines, streams, results, strict=True):
                result = stream.run(pipeline, passes)
                outputs, cost = result.outputs.map(torch.Tensor.cpu), result.cost
                own.append(ChainOutputs(chain, outputs, cost.passes, cost.has_plain_pass(model.lead)))
                advance(1 / len(parts) / len(chains))
        advance(not chains)
        return list(map(_joined, results))


def _joined(batches: Sequence[ChainOutputs]) -> ChainOutputs:
    outputs = Outputs.join(batch.outputs for batch in batches)
    passes = sum(batch.passes * len(batch.outputs) for batch in batches) / len(outputs)
    return ChainOutputs(batches[0].chain, outputs, passes, all(batch.has_plain_pass for batch in batches))


def part_of(advance: Advance, size: float) -> Advance:
    """Return the progress of a piece of work that is this share of the whole."""
    return lambda share: advance(size * share)


def choose_images(targets: Indices, limit: int, seed: int) -> Indices:
    """Return a seeded sample of at most `limit` images, in which a rare class keeps enough to be protected."""
    order = seeds.generator("sample", seed).permutation(len(targets))
    least = min(max(limit // (4 * len(np.unique(targets))), _ALWAYS_KEPT[0]), _ALWAYS_KEPT[1])
    turns = turns_by_class(torch.from_numpy(targets[order])).numpy()
    return np.sort(order[np.argsort(np.minimum(turns, least), kind="stable")][:limit])


def in_parts(rows: Indices) -> list[Indices]:
    """Split rows into batches of nearly equal size, so that none is too small for batch statistics."""
    return np.array_split(rows, -(-len(rows) // BATCH))

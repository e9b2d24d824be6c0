"""A stream is the data in one order, under one condition and seed. Its batches are fixed before any is shared out."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stabletta.core.errors import StablettaError
from stabletta.data.conditions import Data
from stabletta.data.dataset import Dataset, Indices, in_pieces
from stabletta.data.loader import Loader, Request
from stabletta.data.mixture import MIXED, Mixture
from stabletta.data.order import arrange, sample
from stabletta.evaluation.plan import Plan, Run
from stabletta.evaluation.subject import EvaluatedModel
from stabletta.imaging.conditions import Condition
from stabletta.imaging.framing import Framing

# A chunk is what is saved at once, and so the most that an interruption loses.
_CHUNK_IMAGES = 64


@dataclass(frozen=True)
class Stream:
    """The images in one order, under one condition and seed, with the runs that see them."""

    key: str
    """The name of its folder."""
    lane: int
    """Streams with the same number continue one adaptation state, and so go to one process."""
    order: str
    seed: int
    condition: Condition
    runs: Sequence[Run]
    dataset: Dataset
    targets: Indices
    indices: Indices
    batch_size: int

    @property
    def learns(self) -> bool:
        return any(run.chain.learns for run in self.runs)

    @property
    def chunk_size(self) -> int:
        return math.ceil(_CHUNK_IMAGES / self.batch_size) * self.batch_size

    @property
    def chunks(self) -> range:
        return range(math.ceil(len(self.indices) / self.chunk_size))

    def requests(self, chunk: int) -> list[Request]:
        indices = self.indices[chunk * self.chunk_size : (chunk + 1) * self.chunk_size].tolist()
        return [Request(batch, self.condition, self.seed) for batch in in_pieces(indices, self.batch_size)]


def stream_conditions(plan: Plan, data: Data) -> dict[Condition, list[Condition]]:
    """Return each stream's condition, with those of its images. Clean images join the mix of every severity."""
    conditions = data.conditions(plan.corruptions, plan.severities)
    if not plan.mix_corruptions:
        return {condition: [condition] for condition in conditions}
    severities = dict.fromkeys(condition.severity for condition in conditions if condition.severity)
    mixes = {Condition(MIXED, at): [one for one in conditions if one.severity in (0, at)] for at in severities}
    if min(map(len, mixes.values()), default=0) < 2:
        raise StablettaError(
            "--mix-corruptions needs two or more corruptions of a severity, such as --corruption test."
        )
    return mixes


def streams_by_dataset(plan: Plan, data: Data, subject: EvaluatedModel, model_number: int) -> Iterator[list[Stream]]:
    """Yield the streams that read the same files together, so that they can share worker processes."""
    parts = stream_conditions(plan, data)
    conditions, passes = list(parts), list(itertools.product(plan.runs, plan.seeds, plan.batch_sizes))
    continual = any(run.continual for runs in plan.runs.values() for run in runs)
    for together in [[one] for one in conditions] if data.is_tree or plan.mix_corruptions else [conditions]:
        dataset = data.mixture(parts[together[0]]) if plan.mix_corruptions else data.dataset(together[0])
        targets = subject.targets(dataset)
        chosen = _sample(plan, dataset, targets)
        streams = []
        for number, (order, seed, size) in enumerate(passes):
            indices, runs = _arrange(chosen, dataset, targets, order, seed), plan.runs[order]
            prefix = f"model{model_number}-{order.replace(':', '')}-seed{seed}" + f"-batch{size}" * (
                len(plan.batch_sizes) > 1
            )
            for condition in together:
                key = f"{prefix}-{str(condition).replace(' ', '')}"
                lane = number if continual else number * len(conditions) + conditions.index(condition)
                streams.append(Stream(key, lane, order, seed, condition, runs, dataset, targets, indices, size))
        yield streams


def _sample(plan: Plan, dataset: Dataset, targets: Indices) -> Indices:
    """Choose from each part of a mixture the images that a stream of that part alone would take."""
    chosen = []
    for start, end in itertools.pairwise(dataset.starts if isinstance(dataset, Mixture) else [0, len(dataset)]):
        groups = dataset.groups and dataset.groups[start:end]
        chosen.append(start + sample(targets[start:end], plan.limit, list(plan.runs), plan.seeds[0], groups))
    return np.concatenate(chosen)


def _arrange(chosen: Indices, dataset: Dataset, targets: Indices, order: str, seed: int) -> Indices:
    if order == "sorted" and isinstance(dataset, Mixture):
        # Within a class, the corruptions stay mixed.
        shuffled = arrange(chosen, targets, "shuffled", seed)
        return shuffled[np.argsort(targets[shuffled], kind="stable")]
    return arrange(chosen, targets, order, seed, dataset.groups)


def loader_for(plan: Plan, dataset: Dataset, framings: Sequence[Framing]) -> Loader:
    return Loader(
        dataset, framings, plan.upright, plan.frost_textures, srgb=plan.srgb, allow_truncated=plan.allow_truncated
    )

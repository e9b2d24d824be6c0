"""A stream is the data in one order, under one condition and seed. Its batches are fixed before any is shared out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stabletta.data.conditions import Condition, Data
from stabletta.data.dataset import Dataset, Indices
from stabletta.data.loader import Request
from stabletta.data.order import arrange, sample
from stabletta.evaluation.plan import Plan, Run
from stabletta.evaluation.subject import Subject

# A chunk is what is saved at once, and so the most that an interruption loses.
_CHUNK_IMAGES = 64


@dataclass(frozen=True)
class Stream:
    key: str
    """The name of its folder."""
    chain: int
    """Streams with the same number continue one TENT state, and so go to one process."""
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
        return any(run.learns for run in self.runs)

    @property
    def chunk_size(self) -> int:
        return math.ceil(_CHUNK_IMAGES / self.batch_size) * self.batch_size

    @property
    def chunks(self) -> range:
        return range(math.ceil(len(self.indices) / self.chunk_size))

    def requests(self, chunk: int) -> list[Request]:
        indices = self.indices[chunk * self.chunk_size : (chunk + 1) * self.chunk_size].tolist()
        starts = range(0, len(indices), self.batch_size)
        return [Request(indices[start : start + self.batch_size], self.condition, self.seed) for start in starts]


def streams_by_dataset(plan: Plan, data: Data, subject: Subject, model_number: int) -> Iterator[list[Stream]]:
    """The streams that read the same files come together, so that they can share worker processes."""
    conditions = data.conditions(plan.corruptions, plan.severities)
    passes = [(order, seed) for order in plan.runs for seed in plan.seeds]
    for together in [[condition] for condition in conditions] if data.is_tree else [conditions]:
        dataset = data.dataset(together[0])
        targets = subject.targets(dataset)
        chosen = sample(targets, plan.limit, list(plan.runs), plan.seeds[0], dataset.groups)
        streams = []
        for number, (order, seed) in enumerate(passes):
            indices = arrange(chosen, targets, order, seed, dataset.groups)
            runs = [_seeded(run, seed) for run in plan.runs[order]]
            for condition in together:
                key = f"model{model_number}-{order.replace(':', '')}-seed{seed}-{str(condition).replace(' ', '')}"
                chain = number if plan.continual else number * len(conditions) + conditions.index(condition)
                streams.append(
                    Stream(key, chain, order, seed, condition, runs, dataset, targets, indices, plan.batch_size)
                )
        yield streams


def _seeded(run: Run, seed: int) -> Run:
    if run.method.views is None:
        return run
    return replace(run, method=replace(run.method, views=replace(run.method.views, seed=seed)))

"""Try every view stage and model stage on a few images, and run only the promising ones on all."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.data.dataset import Indices
from stabletta.imaging.framing import Batch
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.pipeline import PLAIN, Pipeline
from stabletta.inference.replay import chain_key
from stabletta.inference.store import key_of
from stabletta.methods.base import Method, ViewMethod
from stabletta.methods.chain import Chain
from stabletta.methods.learned.fixed_norms import FixedNorms
from stabletta.methods.table import table
from stabletta.methods.view_stage.auto import Auto
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.tuning.confidence import fit_temperature
from stabletta.tuning.sample import ChainOutputs, Sample, in_parts

_KEPT_VIEWS = 3
# Model stages cost several passes an image, and show their worth on few.
_ADAPTATION_TRIAL, _FEWEST_TO_ADAPT, _MOST_TO_ADAPT = 64, 16, 256
# In calibrated NLL, which on a hundred images is far steadier than accuracy.
_PROMISE = 0.03


@dataclass(frozen=True)
class Dropped:
    """A chain that lost in the trial."""

    chain: Chain
    passes: float
    gain: float
    """Its gain over plain, on the images of the trial."""
    images: int


class Trial:
    """The first round of a search, on some `rows` of the sample."""

    def __init__(self, model: Model, driver: Driver, sample: Sample, rows: Indices, budget: int) -> None:
        self._model, self._driver, self._sample, self._rows, self._budget = model, driver, sample, rows, budget
        self.dropped: list[Dropped] = []
        self.skipped: dict[str, str] = {}
        """Why each method that this model cannot run was left out."""

    def views(self, advance: Advance) -> list[ChainOutputs]:
        """Return the best few view stages with their outputs on all rows, the very best first."""
        rest = np.setdiff1d(np.arange(len(self._sample)), self._rows)
        ranked = self._ranked(
            self._run(list(self._view_chains()), self._rows, lambda share: advance(0.4 * share)), self._rows
        )
        kept = [source for _, source in ranked[:_KEPT_VIEWS]]
        self._drop([source for _, source in ranked[_KEPT_VIEWS:]], self._rows)
        others = self._run([source.chain for source in kept], rest, lambda share: advance(0.6 * share))
        order = torch.from_numpy(np.concatenate([self._rows, rest]).argsort())
        return [
            replace(one, outputs=Outputs.join([one.outputs, other.outputs])[order])
            for one, other in zip(kept, others, strict=True)
        ]

    def adaptation(self, views: Sequence[ChainOutputs], advance: Advance) -> list[ChainOutputs]:
        """Return the best model stage, if any helps, as it is after learning: alone, and with the best views."""
        sample, rows, lead = self._sample, self._rows[:_ADAPTATION_TRIAL], self._model.lead
        stages = _candidates("model", self._budget) if len(rows) >= _FEWEST_TO_ADAPT else []
        chains = [Chain((stage,)) for stage in stages if self._runs(Chain((stage,)), lead)]
        # Their guards speak of a stream that the user never sees.
        with warnings.catch_warnings(action="ignore"):
            ranked = self._ranked(self._run(chains, rows, lambda share: advance(0.6 * share), lead), rows)
            is_promising = (
                bool(ranked) and ranked[0][0] < self._nll(sample.plain.outputs[torch.from_numpy(rows)], rows) - _PROMISE
            )
            self._drop([source for _, source in ranked[is_promising:]], rows)
            fixed = self._learned(ranked[0][1].chain) if is_promising else None
        alone = [PLAIN, *(source.chain for source in views if not source.chain.takes_both)][:2]
        chains = [Chain((fixed, *chain.methods)) for chain in alone] if fixed else []
        chains = [chain for chain in chains if self._runs(chain, lead, cost=True)]
        return self._run(chains, np.arange(len(sample)), lambda share: advance(0.4 * share))

    def _run(
        self, chains: Sequence[Chain], rows: Indices, advance: Advance, model: Model | None = None
    ) -> list[ChainOutputs]:
        return self._sample.run(model or self._model, self._driver, chains, advance, rows)

    def _view_chains(self) -> Iterator[Chain]:
        """Yield the view stages that give each photo an answer of its own, within the budget."""
        model = self._model
        for view in _candidates("view", self._budget):
            assert isinstance(view, ViewMethod)
            chain = Chain((replace(view, portable=True),))
            if Chain((view,)) != PLAIN and not view.order_matters and self._runs(chain, model, cost=True):
                yield chain

    def _runs(self, chain: Chain, model: Model, cost: bool = False) -> bool:
        if chain.needs("pair") and not model.is_pair:
            return False
        try:
            pipeline = Pipeline(model, chain)
            blank = self._driver.passes(Batch.fit(torch.zeros(1, 3, *model.lead.framing.size), pipeline.framings))
            return not cost or pipeline(blank).cost.passes <= self._budget
        except StablettaError as error:
            self.skipped[chain.name] = str(error)
            return False

    def _learned(self, chain: Chain) -> FixedNorms:
        """Return the normalisation layers as the chain's model stage leaves them, from the store if it has them."""
        sample, lead = self._sample, self._model.lead
        rows = seeds.generator("adaptation").permutation(len(sample))[: _MOST_TO_ADAPT if chain.learns else 0]
        # The last batch is a large one, since a method without memory keeps only its statistics.
        parts = [*(in_parts(rows) if len(rows) else ()), self._rows]
        computation = chain_key(chain, lead)
        store = self._driver.store if computation else None
        key = key_of(computation, [sample.identities[part].tolist() for part in parts])
        values = store and store.get([key])[0]
        if values:
            return FixedNorms(chain.name, values.decode())
        pipeline = Pipeline(lead, chain)
        assert pipeline.adapter is not None
        *learning, last = sample.batches(self._driver, parts, pipeline.framings)
        for passes in learning:
            pipeline(passes)
        with torch.no_grad():
            fixed = FixedNorms.of(chain.name, pipeline.adapter.predict(last).own[0].classifier())
        if store:
            store.put({key: fixed.values.encode()})
        return fixed

    def _ranked(self, sources: Sequence[ChainOutputs], rows: Indices) -> list[tuple[float, ChainOutputs]]:
        return sorted(((self._nll(source.outputs, rows), source) for source in sources), key=lambda pair: pair[0])

    def _nll(self, outputs: Outputs, rows: Indices) -> float:
        return fit_temperature(outputs.logits, self._sample.targets[rows])[1]

    def _drop(self, sources: Sequence[ChainOutputs], rows: Indices) -> None:
        targets = self._sample.targets[rows]
        plain = int((self._sample.plain.outputs.logits[rows].argmax(1) == targets).sum())
        for source in sources:
            gain = (int((source.outputs.logits.argmax(1) == targets).sum()) - plain) / len(rows)
            self.dropped.append(Dropped(source.chain, source.passes, gain, len(rows)))


def _candidates(stage: str, budget: int) -> list[Method]:
    kinds = (kind for kind in table().values() if kind.stage == stage and kind is not Auto)
    return list(dict.fromkeys(one for kind in kinds for one in kind.candidates(budget)))

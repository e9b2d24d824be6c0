"""Try every view stage and model stage on a few images, and run only the most promising one on all."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.core.text import listing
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
from stabletta.tuning.sample import ChainOutputs, Sample, in_parts, part_of

# Every view stage meets the first few images, and the best two go on to the rest of the trial's.
_FIRST_ROUND, _KEPT_VIEWS = 32, 2
# Model stages cost several passes an image, and show their worth on few.
_ADAPTATION_TRIAL, _FEWEST_TO_ADAPT, _MOST_TO_ADAPT = 64, 16, 256
# In calibrated NLL, which on a hundred images is far steadier than accuracy.
_PROMISE_OF_ADAPTING, _PRICE_OF_A_PASS = 0.03, 0.005
_VIEWING, _ADAPTING, _FINAL = 0.3, 0.2, 0.5


@dataclass(frozen=True)
class Dropped:
    """A chain that lost in the trial."""

    chain: Chain
    passes: float
    gain: float
    """Its gain over plain, on the images of the trial."""
    images: int


@dataclass(frozen=True)
class _Entry:
    """A chain in the trial, with its outputs on some rows, and how much lower its NLL is there than plain's."""

    source: ChainOutputs
    rows: Indices
    promise: float


class Trial:
    """The first round of a search, on some `rows` of the sample."""

    def __init__(self, model: Model, driver: Driver, sample: Sample, rows: Indices, budget: int) -> None:
        self._model, self._driver, self._sample, self._rows, self._budget = model, driver, sample, rows, budget
        self.dropped: list[Dropped] = []
        self.skipped: dict[str, str] = {}
        """Why each method that this model cannot run was left out."""

    def winners(self, advance: Advance) -> list[ChainOutputs]:
        """Return the best stage with its outputs on all rows, if any beats plain. A model stage has learned by then."""
        views = self._views(part_of(advance, _VIEWING))
        # The guards of model stages speak of a stream that the user never sees.
        with warnings.catch_warnings(action="ignore"):
            adapted = self._model_stages(part_of(advance, _ADAPTING))
            promising = [one for one in views if one.promise > 0]
            promising += [one for one in adapted if one.promise > _PROMISE_OF_ADAPTING]
            best = max(promising, key=lambda one: one.promise, default=None)
            self._drop(one for one in (*views, *adapted) if one is not best)
            if best is None:
                advance(_FINAL)
                return []
            if best.source.chain.model_stage is None:
                return [self._extended(best, np.arange(len(self._sample)), part_of(advance, _FINAL))]
            fixed = Chain((self._learned(best.source.chain), *PLAIN.methods))
        return self._sample.run(self._model, self._driver, [fixed], part_of(advance, _FINAL))

    def _views(self, advance: Advance) -> list[_Entry]:
        """Return the best variants of the best few view stages, after all the trial's rows."""
        entries = self._entries(list(self._view_chains()), self._rows[:_FIRST_ROUND], part_of(advance, 0.6))
        entries.sort(key=lambda one: one.promise)
        kept = list({one.source.chain.name: one for one in entries}.values())
        kept = sorted(kept, key=lambda one: -one.promise)[:_KEPT_VIEWS]
        self._drop(one for one in entries if all(one.source.chain.name != own.source.chain.name for own in kept))
        advance(0.4 * (not kept))
        sources = [self._extended(one, self._rows, part_of(advance, 0.4 / len(kept))) for one in kept]
        return self._scored(sources, self._rows)

    def _model_stages(self, advance: Advance) -> list[_Entry]:
        """Return the model stages. In so few steps one hardly differs from its control, so that must help first."""
        rows, lead = self._rows[:_ADAPTATION_TRIAL], self._model.lead
        stages = _candidates("model", self._budget) if len(rows) >= _FEWEST_TO_ADAPT else []
        chains = [Chain((stage,)) for stage in stages if self._runs(Chain((stage,)), lead)]
        controls = {chain: {one.name for one in chain.model_stage.controls()} for chain in chains if chain.model_stage}
        first = self._entries([chain for chain in chains if not controls[chain]], rows, part_of(advance, 0.5), lead)
        useless = {one.source.chain.name for one in first if one.promise <= _PROMISE_OF_ADAPTING}
        others = [chain for chain in chains if controls[chain] and not controls[chain] & useless]
        for chain in (chain for chain in chains if controls[chain] & useless):
            self.skipped[chain.name] = f"It starts from {listing(sorted(controls[chain]))}, which did not help."
        return [*first, *self._entries(others, rows, part_of(advance, 0.5), lead)]

    def _entries(
        self, chains: Sequence[Chain], rows: Indices, advance: Advance, model: Model | None = None
    ) -> list[_Entry]:
        return self._scored(self._sample.run(model or self._model, self._driver, chains, advance, rows), rows)

    def _scored(self, sources: Sequence[ChainOutputs], rows: Indices) -> list[_Entry]:
        targets, entries = self._sample.targets[rows], []
        plain = fit_temperature(self._sample.plain.outputs.logits[rows], targets)[1]
        for source in sources:
            # A model stage's passes are spent once, and not on each image to come.
            price = 0 if source.chain.model_stage else _PRICE_OF_A_PASS * (source.passes - 1)
            entries.append(_Entry(source, rows, plain - fit_temperature(source.outputs.logits, targets)[1] - price))
        return entries

    def _extended(self, entry: _Entry, rows: Indices, advance: Advance) -> ChainOutputs:
        """Return a view stage's outputs on these rows, which ascend and include its own."""
        rest, source = np.setdiff1d(rows, entry.rows), entry.source
        if not len(rest):
            advance(1)
            return source
        (more,) = self._sample.run(self._model, self._driver, [source.chain], advance, rest)
        order = torch.from_numpy(np.concatenate([entry.rows, rest]).argsort())
        return replace(source, outputs=Outputs.join([source.outputs, more.outputs])[order])

    def _view_chains(self) -> Iterator[Chain]:
        """Yield the view stages that give each photo an answer of its own, within the budget."""
        model = self._model
        for view in _candidates("view", self._budget):
            assert isinstance(view, ViewMethod)
            chain = Chain((replace(view, portable=True),))
            if Chain((view,)) != PLAIN and not view.order_matters and self._runs(chain, model, self._fits_budget):
                yield chain

    def _fits_budget(self, pipeline: Pipeline) -> bool:
        """Tell whether a view stage keeps to the budget. A pass on a larger input counts by its area."""
        view, lead = pipeline.chain.view_stage, pipeline.model.lead
        assert view is not None
        areas = [math.prod(one.size) / math.prod(lead.framing.size) for one in view.framings(lead)]
        surcharge = sum(area - 1 for area in areas if area > 1)
        # Looking at the sizes first spares compiling an engine for each.
        if surcharge and 1 + len(areas) + surcharge > self._budget:
            return False
        blank = self._driver.passes(Batch.fit(torch.zeros(1, 3, *lead.framing.size), pipeline.framings))
        return pipeline(blank).cost.passes + surcharge <= self._budget

    def _runs(self, chain: Chain, model: Model, fits: Callable[[Pipeline], bool] = lambda pipeline: True) -> bool:
        if chain.needs("pair") and not model.is_pair:
            return False
        try:
            return fits(Pipeline(model, chain))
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

    def _drop(self, entries: Iterable[_Entry]) -> None:
        for entry in entries:
            source, targets = entry.source, self._sample.targets[entry.rows].numpy()
            gain = (source.answers == targets).mean() - (self._sample.plain.answers[entry.rows] == targets).mean()
            self.dropped.append(Dropped(source.chain, source.passes, float(gain), len(targets)))


def _candidates(stage: str, budget: int) -> list[Method]:
    kinds = (kind for kind in table().values() if kind.stage == stage and kind is not Auto)
    return list(dict.fromkeys(one for kind in kinds for one in kind.candidates(budget)))

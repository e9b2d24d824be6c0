"""Resuming a stream with a model stage, whose answers depend on the batch and on every batch before it."""

import hashlib
import json
import warnings
from collections.abc import Iterable

import safetensors.torch
import torch

from stabletta.core.errors import StablettaWarning, warn
from stabletta.core.seeds import identify
from stabletta.core.tensor_files import packed
from stabletta.imaging.images import to_tensor
from stabletta.inference.pipeline import Pipeline, Result
from stabletta.inference.store import Store, key_of
from stabletta.inference.stored_passes import StoredPasses
from stabletta.methods import table
from stabletta.methods.chain import Chain
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Cost, Passes, Work

# What has been learned is far larger than a batch's outputs, so it is saved only once in so many images.
_IMAGES_BETWEEN = 128


class Replay:
    """Runs the pipelines of one stream, and skips the batches that an earlier run got through.

    A batch's key covers all that came before it. The model stage stays behind while batches are skipped, and catches up
    from the last checkpoint when it is needed.
    """

    def __init__(self, store: Store | None) -> None:
        self._store, self._key, self._images = store, b"", 0
        self._checkpoint: tuple[Pipeline, bytes] | None = None
        self._skipped: list[tuple[Pipeline, Passes]] = []
        self._told: set[str] = set()

    def run(self, pipeline: Pipeline, passes: Passes) -> Result:
        """Return the pipeline's result on the stream's next batch. A skipped batch has no `step`."""
        stage, adapter = pipeline.chain.model_stage, pipeline.adapter
        if not (self._store and stage and adapter and stage.order_matters and isinstance(passes, StoredPasses)):
            return pipeline(passes)
        computation = chain_key(pipeline.chain, pipeline.model)
        if computation is None:
            return pipeline(passes)
        if not self._key:
            self._key = key_of(hashlib.sha256(packed(adapter.snapshot())).digest())
        key = key_of(self._key, computation, pipeline.learn, _inputs(passes))
        remembers, is_due = stage.learns and pipeline.learn, False
        if remembers:
            earlier, self._images = self._images, self._images + len(passes.batch)
            self._key, is_due = key, self._images // _IMAGES_BETWEEN > earlier // _IMAGES_BETWEEN
        keys = [key, key_of(key, "facts"), key_of(key, "learned")]
        outputs, facts, learned = self._store.get(keys)
        if outputs and facts and (learned or not is_due):
            self._skipped += [(pipeline, passes)] * remembers
            if learned:
                self._checkpoint, self._skipped = (pipeline, learned), []
            return self._replayed(outputs, facts, pipeline.model.device)
        self.catch_up()
        result, notices = _noticing(pipeline, passes)
        values = [result.outputs.packed(), json.dumps([result.cost.passes, result.cost.engine, notices]).encode()]
        if is_due:
            values.append(packed(adapter.snapshot()))
        self._store.put(dict(zip(keys, values, strict=False)))
        self._tell(notices)
        return result

    def catch_up(self) -> None:
        """Bring the model stage to where the stream is."""
        if self._checkpoint is not None:
            pipeline, learned = self._checkpoint
            assert pipeline.adapter is not None
            pipeline.adapter.restore(safetensors.torch.load(learned))
        for pipeline, passes in self._skipped:
            _noticing(pipeline, passes)
        self._checkpoint, self._skipped = None, []

    def _replayed(self, outputs: bytes, facts: bytes, device: torch.device) -> Result:
        passes, engine, notices = json.loads(facts)
        self._tell(notices)
        own = Outputs.unpacked(outputs).map(lambda values: values.to(device))
        return Result(own, Cost({"stored": Work(passes, engine)}))

    def _tell(self, notices: Iterable[str]) -> None:
        for notice in notices:
            if notice not in self._told:
                self._told.add(notice)
                warn(notice)


def _noticing(pipeline: Pipeline, passes: Passes) -> tuple[Result, list[str]]:
    """Return a batch's result and its warnings, which a run that skips the batch must give too."""
    with warnings.catch_warnings(record=True, action="always", category=StablettaWarning) as caught:
        result = pipeline(passes)
    return result, [str(one.message) for one in caught or () if issubclass(one.category, StablettaWarning)]


def chain_key(chain: Chain, model: Model) -> bytes | None:
    """Return a key for all that decides what a pipeline makes of given pixels.

    There is none with a method from outside the package, since its author may be changing its code between runs.
    """
    methods = chain.methods[: len(chain.methods) - len(chain.deferred)]
    if not all(map(table.is_built_in, methods)):
        return None
    return key_of(model.identity(), model.stamp, list(map(table.store, methods)), chain.needs("members"))


def _inputs(passes: StoredPasses) -> object:
    partner = passes.partner and identify(to_tensor(passes.partner)[None])
    return passes.pictures, list(passes.batch.identities), partner

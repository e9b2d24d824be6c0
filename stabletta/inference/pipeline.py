"""The one loop: batches go through the model stage and the view stage, and their outputs through the set stages."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import torch
from PIL import Image

from stabletta.core.errors import StablettaError
from stabletta.imaging.framing import Batch, Framing
from stabletta.inference.spool import Spool
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.methods.base import Adapter, Method, SetMethod, Step
from stabletta.methods.chain import Chain
from stabletta.methods.learned.base import PerImage
from stabletta.methods.view_stage.duo import BothModels
from stabletta.methods.view_stage.plain import Plain
from stabletta.models.classifier import require_finite
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Cost, Passes

PLAIN = Chain((Plain(),))


@dataclass(frozen=True)
class Result:
    """One chain on one batch."""

    outputs: Outputs
    """On the model's device, before the chain's deferred set stages."""
    cost: Cost
    step: Step | None = None
    """The model stage's own part."""


class Pipeline:
    """A chain at work on one model and one stream."""

    def __init__(
        self,
        model: Model,
        chain: Chain,
        state: AdaptationState | None = None,
        learn: bool = True,
        sequence: bool = False,
    ) -> None:
        """The model stage goes on from `state`. Unless it may `learn`, it only predicts."""
        self.chain = chain.resolve(model.is_pair, sequence)
        self.model, self.learn = self.chain.subject(model), learn
        self.framings = self.chain.framings(self.model)
        self.adapter: Adapter | None = None
        if (stage := self.chain.model_stage) is not None:
            self.adapter = state.resume(self.model, stage) if state else stage.start(self.model)
        elif state is not None:
            raise StablettaError(f"This adaptation state goes with the method {state.settings.name}, not {chain.name}.")

    @property
    def state(self) -> AdaptationState | None:
        """None unless the chain learns."""
        if not (self.adapter and self.chain.model_stage and self.chain.learns):
            return None
        return AdaptationState.of(self.model, self.chain.model_stage, self.adapter)

    def __call__(self, passes: Passes) -> Result:
        view, step = self.chain.view_stage or Plain(), None
        with passes.counting() as cost, torch.no_grad():
            if self.adapter is not None:
                step = self.adapter.step(passes) if self.learn else self.adapter.predict(passes)
            answer = partial(view.outputs, passes=passes.portable() if view.portable else passes)
            if step is None:
                outputs = self.model.outputs_by(answer)
            elif isinstance(view, Plain):
                outputs = step.outputs
            else:
                outputs = self.model.combine([answer(one.classifier()) for one in step.own], adapted=True)
            if step is not None and step.correction is not None:
                outputs = outputs.with_logits(step.correction(outputs.logits))
            if self.chain.needs("plain answer"):
                outputs = outputs.with_extras(plain_answer=passes.outputs(self.model.lead).logits.argmax(-1))
        _require_shape(
            self.chain.view_stage or self.chain.methods[0], outputs.logits, len(passes.batch), len(self.model.labels)
        )
        for stage in self.chain.set_stages[: len(self.chain.set_stages) - len(self.chain.deferred)]:
            outputs = corrected_by(stage, outputs)
        return Result(outputs, cost, step)


def unadapted(model: Model) -> Chain:
    """Return the chain that runs the whole model as it was loaded, be it one classifier or a duo."""
    return Chain((BothModels(),)) if model.is_pair else PLAIN


def framings_of(pipelines: Iterable[Pipeline]) -> list[Framing]:
    return list(dict.fromkeys(framing for pipeline in pipelines for framing in pipeline.framings))


def run_batch(pipelines: Sequence[Pipeline], batch: Batch, partner: Image.Image | None = None) -> list[Result]:
    """The pipelines share their forward passes."""
    passes = Passes(batch, partner)
    return [pipeline(passes) for pipeline in pipelines]


def carried(chain: Chain, outputs: Outputs) -> Outputs:
    """What `finish` needs of a batch's outputs."""
    return outputs if chain.needs("features") else Outputs(outputs.logits, outputs.features[:, :0], outputs.extras)


def finish(chain: Chain, batches: Iterable[Outputs]) -> Iterator[Outputs]:
    """The deferred set stages, on the CPU. Each batch comes out as soon as they allow, with its extras."""
    stream: Iterator[Outputs] = (carried(chain, batch).map(torch.Tensor.cpu) for batch in batches)
    for stage in chain.deferred:
        stream = _through(stage, stream)
    return (require_finite(batch, chain.name) for batch in stream)


def corrected_by(stage: SetMethod, batch: Outputs) -> Outputs:
    """Apply a set stage that needs no other batch."""
    return _corrected(stage, batch, stage.correct(batch))


def _through(stage: SetMethod, batches: Iterator[Outputs]) -> Iterator[Outputs]:
    if stage.reach == "set":
        with closing(Spool(batches)) as spool:
            yield from _rejoined(stage, iter(spool), stage.stream(spool)) if len(spool) else ()
    elif stage.reach == "past":
        waiting: deque[Outputs] = deque()

        def read() -> Iterator[Outputs]:
            for batch in batches:
                waiting.append(batch)
                yield batch

        yield from _rejoined(stage, iter(lambda: waiting.popleft() if waiting else None, None), stage.stream(read()))
    else:
        for batch in batches:
            yield corrected_by(stage, batch)


def _rejoined(stage: SetMethod, batches: Iterator[Outputs], pieces: Iterable[torch.Tensor]) -> Iterator[Outputs]:
    """A stage's logits come in pieces of any size, and are cut to the batches that they belong to."""
    batch: Outputs | None = None
    held = torch.empty(0)
    for piece in pieces:
        held = torch.cat([held, piece]) if len(held) else piece
        while len(held):
            batch = next(batches, None) if batch is None else batch
            if batch is None or len(held) < len(batch):
                break
            logits, held = held[: len(batch)], held[len(batch) :]
            yield _corrected(stage, batch, logits)
            batch = None
    if next(batches, batch) is not None or len(held):
        raise StablettaError(f"The method {stage.name} must return one row of logits for each image.")


def _corrected(stage: SetMethod, outputs: Outputs, logits: torch.Tensor) -> Outputs:
    corrected = outputs.with_logits(_require_shape(stage, logits, *outputs.logits.shape))
    sure = stage.may_be_sure(corrected) if isinstance(stage, PerImage) else None
    if sure is None:
        return corrected
    # An answer is sure if no stage denies it.
    return corrected.with_extras(sure=sure & outputs.extras.get("sure", sure))


def _require_shape(method: Method, logits: torch.Tensor, *shape: int) -> torch.Tensor:
    if logits.shape != shape:
        raise StablettaError(f"The method {method.name} returned logits {list(logits.shape)}, not {list(shape)}.")
    return logits

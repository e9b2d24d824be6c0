"""A chain at work: each batch goes through the model stage, the view stage, and the set stages that need not wait."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from PIL import Image

from stabletta.core.errors import StablettaError
from stabletta.imaging.framing import Batch, Framing
from stabletta.inference.set_stages import corrected_by, require_shape
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.methods.base import Adapter, Step
from stabletta.methods.chain import Chain
from stabletta.methods.learned.restraint import Restraint
from stabletta.methods.view_stage.duo import BothModels
from stabletta.methods.view_stage.plain import Plain
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Cost, Passes

PLAIN = Chain((Plain(),))


@dataclass(frozen=True)
class Result:
    """What one chain made of one batch."""

    outputs: Outputs
    """They are on the model's device, and the deferred set stages are still to come."""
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
        self.chain = chain.resolve(model.is_pair, sequence).gated(model, sequence)
        self.model, self.learn = self.chain.subject(model), learn
        self.framings = self.chain.framings(self.model)
        restraints = (stage for stage in self.chain.set_stages if isinstance(stage, Restraint))
        self.standing = next(restraints, Restraint()).standing(self.model.lead)
        """The classifier that gives the `plain answer`, for the stages that need it."""
        self.adapter: Adapter | None = None
        stage = self.chain.model_stage
        if stage is not None:
            self.adapter = state.resume(self.model, stage) if state else stage.start(self.model)
        elif state is not None:
            raise StablettaError(f"This adaptation state goes with the method {state.settings.name}, not {chain.name}.")

    @property
    def state(self) -> AdaptationState | None:
        """What it has learned so far, or None if the chain does not learn."""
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
                own = [answer(member) for member in self.model.members]
                outputs = self.model.combine(own)
            elif isinstance(view, Plain):
                own, outputs = [one.outputs for one in step.own], step.outputs
            else:
                own = [answer(one.classifier()) for one in step.own]
                outputs = self.model.combine(own, adapted=True)
            corrected = (step and step.correction) or (lambda logits: logits)
            outputs = outputs.with_logits(corrected(outputs.logits))
            if self.chain.needs("members"):
                outputs = outputs.with_extras(members=torch.stack([corrected(one.logits) for one in own], 1))
            if self.chain.needs("plain answer"):
                outputs = outputs.with_extras(plain_answer=passes.outputs(self.standing).logits.argmax(-1))
        require_shape(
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
    """Run the pipelines on pictures in memory. They share their forward passes, and nothing is stored."""
    passes = Passes(batch, partner)
    return [pipeline(passes) for pipeline in pipelines]

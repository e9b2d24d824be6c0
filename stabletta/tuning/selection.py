"""Add set stages to each source, choose among all, and score the choosing itself by nested cross-validation."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from stabletta.inference.driver import Advance
from stabletta.inference.pipeline import PLAIN
from stabletta.inference.set_stages import corrected_by, finish
from stabletta.methods.base import SetMethod
from stabletta.methods.chain import Chain
from stabletta.methods.learned.base import Fittable
from stabletta.methods.table import table
from stabletta.models.outputs import Outputs
from stabletta.tuning.folds import FOLDS
from stabletta.tuning.protection import Proposals, Protection, Resemblance
from stabletta.tuning.sample import ChainOutputs

# In accuracy. Of two chains that are about as good, the cheaper and the one that answers a single photo wins.
_PER_PASS, _PER_STAGE, _FOR_THE_WHOLE_SET = 0.001, 0.001, 0.005
# So many labelled classes are a fair sample of the model's, for a chain that learns nothing from them.
_FAIR_SAMPLE = 50


@dataclass(frozen=True, eq=False)
class Candidate:
    """A chain that the search may choose: a model and view stage, with some set stages after them."""

    source: ChainOutputs
    stages: tuple[SetMethod, ...]
    """Its set stages, as they are before learning."""
    proposals: Proposals
    """Its answers, from stages that never saw the image's part of the sample."""
    inner: Sequence[Proposals]
    """Each fold has the answers of stages that saw no label of that fold, nor of the image's own."""
    resemblance: Resemblance
    waits: bool = False
    """Whether it needs the whole set."""

    @property
    def chain(self) -> Chain:
        return Chain((*self.source.chain.methods, *self.stages))


@dataclass(frozen=True)
class Restrained:
    """A candidate with the leads that protect each class from it."""

    candidate: Candidate
    leads: np.ndarray
    answers: np.ndarray

    @property
    def passes(self) -> float:
        source = self.candidate.source
        return source.passes + (bool(self.leads.any()) and not source.has_plain_pass)


class Selection:
    """All the candidates of a search, and the choice among them."""

    def __init__(self, protection: Protection, budget: int, per_image: bool) -> None:
        self._protection, self._budget, self._per_image = protection, budget, per_image
        self._targets, self._split = torch.from_numpy(protection.targets), protection.split
        offered = (
            one for kind in table(learned=True).values() if kind.stage == "set" for one in kind.candidates(budget)
        )
        # A stage that reads neighbours in the stream would only find the order of the files.
        self._stages = [one for one in offered if isinstance(one, SetMethod) and not one.order_matters]
        self.candidates: list[Candidate] = []
        """Plain comes first."""
        self.too_few: dict[str, None] = {}
        """The names of the stages that had too few images to learn from."""

    def add(self, sources: Sequence[ChainOutputs], advance: Advance) -> None:
        """Add each source's candidates."""
        for source in sources:
            self.candidates += self._extensions(source)
            advance(1 / len(sources))

    def restrained(self, protection: Protection | None = None, fold: int | None = None) -> list[Restrained]:
        """Return the candidates that keep to the budget, with leads from all images or from those outside a `fold`."""
        protection, rows = protection or self._protection, self._split.folds != fold
        found = []
        for candidate in self.candidates:
            proposals = candidate.proposals if fold is None else candidate.inner[fold]
            own = self._needed_by(candidate, protection)
            leads = own.leads(proposals, rows)
            found.append(Restrained(candidate, leads, own.answers(proposals, leads, candidate.resemblance)))
        return [one for one in found if one.passes <= self._budget]

    def best(self, choices: Sequence[Restrained], fold: int | None = None) -> Restrained:
        rows = self._split.folds != fold
        targets, weights = self._protection.targets[rows], self._split.weights[rows]
        plain = self._protection.plain[rows] == targets

        def merit(one: Restrained) -> float:
            """Return the gain less half its standard error, so that changing many answers earns nothing by luck."""
            change = (one.answers[rows] == targets).astype(float) - plain
            price = _PER_PASS * one.passes + _PER_STAGE * len(one.candidate.stages)
            price += _FOR_THE_WHOLE_SET * one.candidate.waits
            return float(change.mean() - change.std() / weights.sum() ** 0.5 / 2 - price)

        return max(choices, key=merit)

    def held_out_answers(self, protection: Protection | None = None) -> np.ndarray:
        """Return each fold's answers from the candidate, and with the leads, that the other folds choose."""
        answers = np.empty(len(self._targets), np.int64)
        for fold in range(FOLDS):
            held, chosen = self._split.folds == fold, self.best(self.restrained(protection, fold), fold)
            candidate = chosen.candidate
            answers[held] = self._protection.answers(candidate.proposals, chosen.leads, candidate.resemblance)[held]
        return answers

    def held_out_outputs(self, chosen: Restrained) -> Outputs:
        """Return the outputs of stages that never saw each image's part, with `sure` where `restraint` allows it."""
        candidate = chosen.candidate
        outputs = candidate.source.outputs.with_extras(plain_answer=torch.from_numpy(self._protection.plain))
        for stage in candidate.stages:
            logits = self._cross_fitted(stage, outputs)
            assert logits is not None
            outputs = outputs.with_logits(logits)
        logits, sure = outputs.logits.clone(), torch.ones(len(outputs), dtype=torch.bool)
        for part in np.unique(self._split.parts).tolist():
            held = torch.from_numpy(self._split.parts == part)
            restrained = corrected_by(self._protection.stage(chosen.leads, candidate.resemblance, part), outputs[held])
            logits[held], sure[held] = restrained.logits, restrained.extras.get("sure", sure[held])
        return outputs.with_logits(logits).with_extras(sure=sure)

    def learned(self, chosen: Restrained) -> Chain:
        """Return the candidate after learning from every image."""
        source = chosen.candidate.source
        stages = [self._fitted(stage, source.outputs) for stage in chosen.candidate.stages]
        if chosen.leads.any():
            stages.append(self._protection.stage(chosen.leads, chosen.candidate.resemblance))
        return Chain((*source.chain.methods, *filter(None, stages)))

    def outsider(self, source: ChainOutputs, rows: np.ndarray) -> Restrained:
        """Return a source that has learned from all but the marked rows, with the leads that those call for."""
        candidate, protection = self._alone(source), self._protection
        leads = protection.leads(candidate.proposals, rows)
        return Restrained(candidate, leads, protection.answers(candidate.proposals, leads, candidate.resemblance))

    def bare(self, chosen: Restrained) -> Restrained:
        """Return the best candidate that one network can hold, with the model stage of the `chosen` one."""

        def fits(one: Candidate) -> bool:
            chain = one.source.chain
            is_alone = chain.view_stage in (None, PLAIN.view_stage) and chain.model_stage == own.chain.model_stage
            return is_alone and all(isinstance(stage, Fittable) and stage.becomes_linear for stage in one.stages)

        own, nothing = chosen.candidate.source, np.zeros_like(chosen.leads)
        found = [Restrained(one, nothing, one.proposals.answers) for one in self.candidates if fits(one)]
        return found[0] if chosen.candidate is self.candidates[0] else self.best(found)

    def _alone(self, source: ChainOutputs) -> Candidate:
        outputs, protection = source.outputs, self._protection
        features = outputs.features if protection.is_spared.any() else outputs.features[:, :0]
        resemblance = Resemblance(features, protection.targets, self._split, ~protection.unlabelled)
        proposals = Proposals.of(outputs.logits, protection.plain)
        return Candidate(source, (), proposals, [proposals] * FOLDS, resemblance)

    def _needed_by(self, candidate: Candidate, protection: Protection) -> Protection:
        nothing = np.zeros_like(protection.unlabelled)
        if candidate is self.candidates[0]:
            # Plain costs no class anything, but it can still be sure of the wrong pictures.
            protection = replace(protection, outnumbered=nothing, max_loss=1)
        learns = candidate.stages or candidate.source.chain.model_stage
        if not learns and len(self._targets.unique()) >= _FAIR_SAMPLE:
            protection = replace(protection, unlabelled=nothing, outnumbered=nothing)
        return protection

    def _extensions(self, source: ChainOutputs) -> Iterator[Candidate]:
        outputs, alone = source.outputs, self._alone(source)

        def candidate(stages: tuple[SetMethod, ...], logits: torch.Tensor) -> Candidate:
            proposals = Proposals.of(logits, self._protection.plain)
            return Candidate(source, stages, proposals, [proposals] * FOLDS, alone.resemblance)

        stages = [one for one in self._stages if "features" not in one.needs or outputs.features.shape[1]]
        # These stay what they are when they are fitted, and so need a whole set to answer.
        waiting = [one for one in stages if not isinstance(one, Fittable) and one.reach != "image"]
        yield alone
        starts: list[tuple[tuple[SetMethod, ...], Outputs]] = [((), outputs)]
        for stage in (one for one in stages if one not in waiting):
            logits = self._cross_fitted(stage, outputs)
            if logits is None:
                self.too_few[stage.name] = None
            elif _uses_labels(stage):
                # No whole-set stage may follow: a neighbour's logits would carry an image's own label back to it.
                yield replace(candidate((stage,), logits), inner=self._inner_proposals(stage, outputs))
            elif not logits.equal(outputs.logits):
                yield candidate((stage,), logits)
                starts.append(((stage,), outputs.with_logits(logits)))
        for (start, corrected), stage in itertools.product(starts, () if self._per_image else waiting):
            yield replace(candidate((*start, stage), _applied(stage, corrected)), waits=True)

    def _cross_fitted(self, stage: SetMethod, outputs: Outputs) -> torch.Tensor | None:
        logits = torch.empty_like(outputs.logits)
        sides = self._split.parts if _uses_labels(stage) else self._split.folds
        for held in (sides == side for side in np.unique(sides)):
            fitted = self._fitted(stage, outputs, held)
            if fitted is None:
                return None
            if fitted.reach != "image":
                return _applied(fitted, outputs)
            logits[held] = fitted.correct(outputs[torch.from_numpy(held)])
        return logits

    def _inner_proposals(self, stage: SetMethod, outputs: Outputs) -> list[Proposals]:
        """Return a stage's `inner` answers. One fit without two folds serves both, as each other's inner test."""
        plain, folds = self._protection.plain, self._split.folds
        inner = [Proposals.of(outputs.logits, plain)] * FOLDS
        for one, other in itertools.combinations(range(FOLDS), 2):
            fitted = self._fitted(stage, outputs, np.isin(folds, (one, other)))
            if fitted:
                proposals = Proposals.of(fitted.correct(outputs), plain)
                inner[one] = proposals.where(folds == other, inner[one])
                inner[other] = proposals.where(folds == one, inner[other])
        return inner

    def _fitted(self, stage: SetMethod, outputs: Outputs, without: np.ndarray | None = None) -> SetMethod | None:
        if not isinstance(stage, Fittable):
            return stage
        rows = slice(None) if without is None else torch.from_numpy(~without)
        return stage.fitted(outputs[rows], self._targets[rows] if _uses_labels(stage) else None)


def _uses_labels(stage: SetMethod) -> bool:
    return isinstance(stage, Fittable) and stage.uses_labels


def _applied(stage: SetMethod, outputs: Outputs) -> torch.Tensor:
    return next(finish(Chain((stage,)), [outputs])).logits

"""Add set stages to each source, choose among all, and score the choosing itself by nested cross-validation."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from stabletta.evaluation.tuning.folds import FOLDS, Split
from stabletta.evaluation.tuning.sample import Advance, Source
from stabletta.inference.loop import finish
from stabletta.methods.base import SetMethod
from stabletta.methods.chain import Chain
from stabletta.methods.table import table
from stabletta.models.outputs import Outputs

# In accuracy. Of two chains that are about as good, the cheaper and the one that answers a single photo wins.
_PER_PASS, _PER_STAGE, _FOR_THE_WHOLE_SET = 0.001, 0.001, 0.005


@dataclass(frozen=True)
class Candidate:
    source: Source
    stages: tuple[SetMethod, ...]
    """As they are before learning."""
    answers: np.ndarray
    """`[images]`: each one's class, from stages that never saw its part of the sample."""
    inner: np.ndarray
    """`[folds, images]`: the same, from stages that saw no label of its fold or of that other one."""
    waits: bool = False
    """Whether it needs the whole set."""

    @property
    def chain(self) -> Chain:
        return Chain((*self.source.chain.methods, *self.stages))


class Selection:
    def __init__(self, targets: torch.Tensor, split: Split, budget: int, per_image: bool) -> None:
        self._targets, self._split, self._per_image = targets, split, per_image
        offered = (
            one for kind in table(learned=True).values() if kind.stage == "set" for one in kind.candidates(budget)
        )
        # A stage that reads neighbours in the stream would only find the order of the files.
        self._stages = [one for one in offered if isinstance(one, SetMethod) and not one.order_matters]
        self.candidates: list[Candidate] = []
        """Plain comes first."""

    def add(self, sources: Sequence[Source], taught: Sequence[Source], advance: Advance) -> None:
        """Stages that use labels cost the most to fit, so only the `taught` sources get them."""
        for source in sources:
            self.candidates += self._extensions(source, any(source is one for one in taught))
            advance(1 / len(sources))

    def best(self) -> Candidate:
        return self._choose(lambda candidate: candidate.answers, np.ones(len(self._targets), bool))

    def held_out_answers(self) -> np.ndarray:
        """Each fold's answers from the candidate that the other folds choose."""
        answers = np.empty(len(self._targets), np.int64)
        for fold in range(FOLDS):
            held = self._split.folds == fold
            answers[held] = self._choose(lambda candidate: candidate.inner[fold], ~held).answers[held]  # noqa: B023
        return answers

    def held_out_logits(self, candidate: Candidate) -> torch.Tensor:
        outputs = candidate.source.outputs
        for stage in candidate.stages:
            logits = self._cross_fitted(stage, outputs)
            assert logits is not None
            outputs = outputs.with_logits(logits)
        return outputs.logits

    def learned(self, candidate: Candidate) -> Chain:
        """The candidate after learning from every image."""
        stages = (self._fitted(stage, candidate.source.outputs) for stage in candidate.stages)
        return Chain((*candidate.source.chain.methods, *filter(None, stages)))

    def _choose(self, answers: Callable[[Candidate], np.ndarray], rows: np.ndarray) -> Candidate:
        targets = self._targets.numpy()[rows]
        plain = answers(self.candidates[0])[rows] == targets

        def merit(candidate: Candidate) -> float:
            """The gain less half its standard error, so that changing many answers is not rewarded for its luck."""
            change = (answers(candidate)[rows] == targets).astype(float) - plain
            price = _PER_PASS * candidate.source.passes + _PER_STAGE * len(candidate.stages)
            return float(
                change.mean() - change.std() / len(change) ** 0.5 / 2 - price - _FOR_THE_WHOLE_SET * candidate.waits
            )

        return max(self.candidates, key=merit)

    def _extensions(self, source: Source, taught: bool) -> Iterator[Candidate]:
        outputs = source.outputs
        stages = [one for one in self._stages if "features" not in one.needs or outputs.features.shape[1]]
        waiting = [
            one
            for one in stages
            if not one.uses_labels and (own := self._fitted(one, outputs)) and own.reach != "image"
        ]
        yield (bare := _unlabelled(source, (), outputs.logits))
        starts = [(bare, outputs)]
        for stage in (one for one in stages if one not in waiting and (taught or not one.uses_labels)):
            if (logits := self._cross_fitted(stage, outputs)) is None:
                continue
            candidate = _unlabelled(source, (stage,), logits)
            if stage.uses_labels:
                # No whole-set stage may follow: a neighbour's logits would carry an image's own label back to it.
                yield replace(candidate, inner=self._inner_answers(stage, outputs))
            elif not logits.equal(outputs.logits):
                yield candidate
                starts.append((candidate, outputs.with_logits(logits)))
        for (start, corrected), stage in itertools.product(starts, () if self._per_image else waiting):
            yield replace(_unlabelled(source, (*start.stages, stage), _applied(stage, corrected)), waits=True)

    def _cross_fitted(self, stage: SetMethod, outputs: Outputs) -> torch.Tensor | None:
        logits = torch.empty_like(outputs.logits)
        sides = self._split.parts if stage.uses_labels else self._split.folds
        for held in (sides == side for side in np.unique(sides)):
            if (fitted := self._fitted(stage, outputs, held)) is None:
                return None
            if fitted.reach != "image":
                return _applied(fitted, outputs)
            logits[held] = fitted.correct(outputs[torch.from_numpy(held)])
        return logits

    def _inner_answers(self, stage: SetMethod, outputs: Outputs) -> np.ndarray:
        """One fit without two folds serves both: each is the inner test of the other."""
        inner, folds = np.tile(outputs.logits.argmax(1).numpy(), (FOLDS, 1)), self._split.folds
        for one, other in itertools.combinations(range(FOLDS), 2):
            if fitted := self._fitted(stage, outputs, np.isin(folds, (one, other))):
                answers = fitted.correct(outputs).argmax(1).numpy()
                inner[one, folds == other], inner[other, folds == one] = answers[folds == other], answers[folds == one]
        return inner

    def _fitted(self, stage: SetMethod, outputs: Outputs, without: np.ndarray | None = None) -> SetMethod | None:
        rows = slice(None) if without is None else torch.from_numpy(~without)
        return stage.fitted(outputs[rows], self._targets[rows] if stage.uses_labels else None)


def _unlabelled(source: Source, stages: tuple[SetMethod, ...], logits: torch.Tensor) -> Candidate:
    answers = logits.argmax(1).numpy()
    return Candidate(source, stages, answers, np.broadcast_to(answers, (FOLDS, len(answers))))


def _applied(stage: SetMethod, outputs: Outputs) -> torch.Tensor:
    return next(finish(Chain((stage,)), [outputs])).logits

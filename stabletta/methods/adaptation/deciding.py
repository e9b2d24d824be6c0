"""What `adapt` does with one classifier: try some blends, learn from the best, and go back when it stops helping."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from stabletta.methods.adaptation.blending import Blend, Blender
from stabletta.methods.adaptation.evidence import Evidence, Order
from stabletta.methods.adaptation.infomax import Learned, learn
from stabletta.methods.adaptation.statistics import unlearned_member
from stabletta.methods.base import Adapted, Decision
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

# The stream's share in the first BatchNorm layer, which alone can undo a change of light, and in the others.
# From the smallest move to the largest.
SHARES = ((0.1, 0.1), (0.3, 0.3), (1.0, 0.3))
# In images: the fewest that count as evidence, a round of it, and the wait from one trial to the next.
_FEWEST, _ROUND, _WAIT = 16, 64, 512
# A blend's least lead, how far the adapted answers may fall behind, and a jump in confidence, each for a whole round.
# With fewer images they widen, as a standard error does.
_MARGIN, _BEHIND, _CHANGE = 0.12, 0.15, 0.16
# With no statistics to try, only the plain model's mean confidence tells that the images have shifted.
_UNSURE = 0.7


@dataclass(frozen=True)
class Candidate:
    blend: Blend
    evidence: Evidence = field(default_factory=Evidence)


@dataclass(frozen=True)
class Memory:
    """All that is known of a stream. The evidence is that of the present round."""

    candidates: tuple[Candidate, ...]
    learned: Learned
    order: Order = field(default_factory=Order)
    plain: Evidence = field(default_factory=Evidence)
    adapted: Evidence = field(default_factory=Evidence)
    compared: Evidence = field(default_factory=Evidence)
    """The plain answers on the images that `adapted` has seen."""
    choice: int = -1
    """The candidate in use, or -1 for the source."""
    wait: int = 0
    """Images until the next trial. A round that starts with none is one."""
    confidence: float = 0.0
    """The plain model's, in the last trial."""


class Decider:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier, self._blender = classifier, Blender(classifier)
        shares = SHARES if self._blender.blends_statistics else [(0.0, 0.0)]
        candidates = tuple(Candidate(self._blender.blank(*pair)) for pair in shares)
        self.memory = self.blank = Memory(candidates, Learned.nothing(self._blender.blank()))

    def step(self, passes: Passes) -> tuple[Adapted, Decision]:
        plain, was_adapted = passes.outputs(self._classifier).logits, self.memory.choice >= 0
        self._update(order=self.memory.order.after(plain), plain=self.memory.plain.after(plain))
        if self.memory.order.is_by_class:
            self._start_again()
            return self._source(passes, "source", "Neighbouring images are alike, so adapting would erase their class.")
        if changed := self._has_changed():
            self._start_again()
            self._update(plain=Evidence().after(plain))
        statistics = self._try_candidates(passes) if self.memory.wait <= 0 else None
        answer, decision = self._answer(passes, plain, statistics)
        if self.memory.plain.images >= _ROUND:
            self._end_round()
        if changed and was_adapted:
            decision = Decision("reset", f"The images changed, so what was learned is dropped. {decision.message}")
        return answer, decision

    def predict(self, passes: Passes) -> Adapted:
        if self.memory.choice < 0:
            return unlearned_member(self._classifier, passes, on_batch=False)
        blend = self.memory.learned.around(self._shares)
        run = partial(self._blender.run, blend, passes.pixels(self._classifier), observe=False)
        return self._adapted(passes.run(self._classifier, object(), run)[0], blend)

    def _has_changed(self) -> bool:
        plain = self.memory.plain
        return self.memory.wait > 0 and abs(plain.confidence - self.memory.confidence) > _widened(_CHANGE, plain)

    def _try_candidates(self, passes: Passes) -> Blend:
        """Returns the chosen blend as it was before this batch. None has learned, so none can flatter its score."""
        memory, plain, pixels = self.memory, self.memory.plain, passes.pixels(self._classifier)
        if self._blender.blends_statistics:
            candidates = []
            for one in memory.candidates:
                outputs, blend = passes.run(self._classifier, object(), partial(self._blender.run, one.blend, pixels))
                candidates.append(Candidate(blend, one.evidence.after(outputs.logits)))
            self._update(candidates=tuple(candidates))
            best = choose([one.evidence for one in candidates], plain)
        else:
            best = 0 if plain.confidence + (_widened(_CHANGE, plain) - _CHANGE) < _UNSURE else None
        if best is not None:
            self._update(choice=best)
        elif plain.images >= _ROUND:
            self._update(choice=-1, learned=self.blank.learned)
        return memory.candidates[best or 0].blend

    def _answer(self, passes: Passes, plain: torch.Tensor, tried: Blend | None) -> tuple[Adapted, Decision]:
        if self.memory.choice < 0:
            return self._source(passes, "source", self._why_not())
        learned = self.memory.learned
        if tried is not None and not learned.blend.images:
            learned = replace(learned, blend=learned.blend.having_seen(tried))
        pixels, ceiling = passes.pixels(self._classifier), self.memory.order.recent.largest_share
        work = partial(learn, self._blender, learned, self._shares, pixels, ceiling)
        outputs, blend, learned = passes.run(self._classifier, object(), work)
        adapted, compared = self.memory.adapted.after(outputs.logits), self.memory.compared.after(plain)
        if not outputs.logits.isfinite().all() or adapted.lead(compared) < -_widened(_BEHIND, adapted):
            self._start_again()
            return self._source(passes, "reset", "The adapted answers became less clear than the plain ones.")
        self._update(learned=learned, adapted=adapted, compared=compared)
        return self._adapted(outputs, blend), Decision("adapted", self._how(blend))

    def _end_round(self) -> None:
        plain = self.memory.plain
        if self.memory.wait <= 0:
            self._update(wait=_WAIT, confidence=plain.confidence, candidates=self.blank.candidates)
        self._update(wait=self.memory.wait - plain.images, plain=Evidence(), adapted=Evidence(), compared=Evidence())

    def _start_again(self) -> None:
        self.memory = replace(self.blank, order=self.memory.order)

    def _update(self, **changes: object) -> None:
        self.memory = replace(self.memory, **changes)  # type: ignore[arg-type]

    @property
    def _shares(self) -> torch.Tensor:
        return self.blank.candidates[self.memory.choice].blend.shares

    def _adapted(self, outputs: Outputs, blend: Blend) -> Adapted:
        return Adapted(outputs, lambda: self._classifier.running(self._blender.network(blend)))

    def _source(self, passes: Passes, kind: str, reason: str) -> tuple[Adapted, Decision]:
        answer = unlearned_member(self._classifier, passes, on_batch=False)
        return answer, Decision(kind, f"{reason} The model answers as it was loaded.")

    def _why_not(self) -> str:
        if self.memory.wait <= 0 and self.memory.plain.images < _FEWEST:
            return f"It takes {_FEWEST} images to tell whether adapting helps."
        if self._blender.blends_statistics:
            return "These images' own statistics do not make the answers clearer."
        return "The model is sure enough of these images."

    def _how(self, blend: Blend) -> str:
        if not self._blender.blends_statistics:
            return "The model is unsure of these images, so it is learning from them."
        return (
            f"The answers are clearer with BatchNorm moved {float(blend.shares.mean()):.0%} of the way to these "
            "images' statistics, so the model uses that and is learning from them."
        )


def choose(candidates: Sequence[Evidence], plain: Evidence) -> int | None:
    """The smallest move that beats the plain model and is about as good as the best: at equal signs it is safer."""
    margin = _widened(_MARGIN, plain)
    scores = {at: one.score for at, one in enumerate(candidates) if one.lead(plain) > margin}
    return next((at for at, score in scores.items() if score > max(scores.values()) - margin), None)


def _widened(margin: float, evidence: Evidence) -> float:
    return margin * math.sqrt(max(1, _ROUND / evidence.images)) if evidence.images >= _FEWEST else math.inf

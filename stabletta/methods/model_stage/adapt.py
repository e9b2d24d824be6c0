"""`adapt` tries some blends of BatchNorm statistics, learns from the best, and goes back when it stops helping."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from stabletta.methods.adaptation import snapshots
from stabletta.methods.adaptation.evidence import Evidence, Order, entropy
from stabletta.methods.adaptation.learner import Learner, Norms
from stabletta.methods.adaptation.statistics import ROLES, predicted, unlearned, unlearned_member
from stabletta.methods.base import Adapted, Decision, ModelMethod, Step
from stabletta.methods.table import register
from stabletta.models.classifier import Classifier
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

# Each blend gives the stream a share in the first BatchNorm layer, which alone can undo a change of light, and one in
# the others. They go from the smallest move to the largest.
_SHARES = ((0.1, 0.1), (0.3, 0.3), (1.0, 0.3))
# In images: the fewest that count as evidence, a round of it, and the wait from one trial to the next.
_FEWEST, _ROUND, _WAIT = 16, 64, 512
# A blend's least lead, how far the adapted answers may fall behind, and a jump in confidence, each for a whole round.
# With fewer images they widen, as a standard error does.
_MARGIN, _BEHIND, _CHANGE = 0.12, 0.15, 0.16
# With no statistics to try, only the plain model's mean confidence tells that the images have shifted.
_UNSURE = 0.7
# Gradients add up until they hold this many images. The rates and the pull are for a step of that size.
_STEP = 16
_SHARE_RATE, _RATE, _RATE_WITHOUT_BATCH_NORM, _PULL = 0.02, 2e-3, 1.5e-3, 0.02
# Both memories are short, so that a step towards one class is soon seen and soon stopped.
_WINDOW, _MOMENTUM = 64, 0.5
# At 1 it is the mutual information, which also spreads the answers of a set that really has few classes.
_VARIETY = 0.8
# That alone lets one class swallow the unsure images, so its share past the ceiling costs this much more.
_CROWDING = 2.0


@register
@dataclass(frozen=True)
class Adapt(ModelMethod):
    name = "adapt"
    summary = (
        "Adapts to shifted images when label-free signs say that it helps, and otherwise answers as the plain model"
    )
    needs = ("gradients", "normalisation")

    def start(self, model: Model) -> "_Adapting":
        return _Adapting(model)


class _Adapting:
    """Each model of a duo decides for itself, since a shift can hurt one and spare the other."""

    def __init__(self, model: Model) -> None:
        able = (at for at, one in enumerate(model.members) if set(Adapt.needs) <= one.abilities)
        self._model, self._deciders = model, {at: _Decider(model.members[at]) for at in able}
        self._blank = self._stored()

    def step(self, passes: Passes) -> Step:
        own, decisions = {}, {}
        for at, decider in self._deciders.items():
            own[at], decisions[at] = decider.step(passes)
        return replace(unlearned(self._model, passes, except_for=own), decision=self._joined(decisions))

    def predict(self, passes: Passes) -> Step:
        own = {at: decider.predict(passes) for at, decider in self._deciders.items()}
        return unlearned(self._model, passes, except_for=own)

    def snapshot(self) -> dict[str, torch.Tensor]:
        return snapshots.flatten(self._stored())

    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None:
        deciders = {ROLES[at]: decider for at, decider in self._deciders.items()}

        def migrate(old: snapshots.Tree) -> snapshots.Tree:
            return {role: snapshots.migrate_adapt(old[role], decider.learner) for role, decider in deciders.items()}

        for role, stored in snapshots.read(snapshot, self._blank, migrate).items():
            deciders[role].restore(stored)

    def _stored(self) -> snapshots.Tree:
        return {ROLES[at]: decider.snapshot() for at, decider in self._deciders.items()}

    def _joined(self, decisions: Mapping[int, Decision]) -> Decision:
        if len(self._model.members) == 1:
            return decisions[0]
        kind = min((one.kind for one in decisions.values()), key=["reset", "adapted", "source"].index)
        return Decision(kind, " ".join(f"{ROLES[at].title()} model: {one.message}" for at, one in decisions.items()))


class _Decider:
    """This decides what to do with one classifier. Its learner's shares are changes to those of the chosen blend."""

    def __init__(self, classifier: Classifier) -> None:
        self.learner = Learner(classifier, "adam", _MOMENTUM, blends=True)
        self._classifier, self._unlearned = classifier, self.learner.snapshot()
        self._has_statistics = bool(self.learner.tracked)
        self._blends = []
        for first, others in _SHARES if self._has_statistics else _SHARES[:1]:
            shares = torch.full_like(self.learner.source.shares, others)
            shares[:1] = first
            self._blends.append(replace(self.learner.source, shares=shares))
        self._order = Order()
        self._start_again()

    def _start_again(self) -> None:
        """Forget everything but the order of the stream."""
        self._unlearn()
        self._trials = [(blend, Evidence()) for blend in self._blends]
        # These cover one round. `compared` holds the plain answers on the images that `adapted` has seen.
        self._plain = self._adapted = self._compared = Evidence()
        # The next trial is this many images away, and the plain model had this confidence in the last one.
        self._wait, self._confidence = 0, 0.0

    def _unlearn(self) -> None:
        """Go back to the source, which is the choice -1."""
        self.learner.restore(self._unlearned)
        self._choice, self._answers, self._pending = -1, Evidence(), 0
        self._gradient = torch.zeros_like(torch.cat([self.learner.source.shares, self.learner.source.affine]))

    def step(self, passes: Passes) -> tuple[Adapted, Decision]:
        plain, was_adapted = passes.outputs(self._classifier).logits, self._choice >= 0
        self._order, self._plain = self._order.after(plain), self._plain.after(plain)
        if self._order.is_by_class:
            self._start_again()
            return self._source(passes, "source", "Neighbouring images are alike, so adapting would erase their class.")
        changed = self._wait > 0 and abs(self._plain.confidence - self._confidence) > _widened(_CHANGE, self._plain)
        if changed:
            self._start_again()
            self._plain = Evidence().after(plain)
        if self._wait <= 0:
            self._try_blends(passes)
        answer, decision = self._answer(passes, plain)
        if self._plain.images >= _ROUND:
            self._end_round()
        if changed and was_adapted:
            decision = Decision("reset", f"The images changed, so what was learned is dropped. {decision.message}")
        return answer, decision

    def predict(self, passes: Passes) -> Adapted:
        if self._choice < 0:
            return unlearned_member(self._classifier, passes, on_batch=False)
        return predicted(self.learner, self._norms(), passes)

    def snapshot(self) -> snapshots.Tree:
        trials = {
            str(at): {"moments": norms.moments, "seen": norms.seen, "evidence": evidence.stored}
            for at, (norms, evidence) in enumerate(self._trials)
        }
        return {
            "learner": self.learner.snapshot(),
            "trials": trials,
            "order": self._order.stored,
            "plain": self._plain.stored,
            "adapted": self._adapted.stored,
            "compared": self._compared.stored,
            "answers": self._answers.stored,
            "gradient": self._gradient,
            "pending": self._pending,
            "choice": self._choice,
            "wait": self._wait,
            "confidence": self._confidence,
        }

    def restore(self, stored: snapshots.Tree) -> None:
        device = self._classifier.device
        self.learner.restore(stored["learner"])
        for at, blend in enumerate(self._blends):
            trial = stored["trials"][str(at)]
            norms = replace(blend, moments=trial["moments"].to(device), seen=int(trial["seen"]))
            self._trials[at] = norms, Evidence.read(trial["evidence"])
        self._order, self._plain = Order.read(stored["order"]), Evidence.read(stored["plain"])
        self._adapted, self._compared = Evidence.read(stored["adapted"]), Evidence.read(stored["compared"])
        self._answers = Evidence.read(stored["answers"])
        self._gradient, self._pending = stored["gradient"].to(device), int(stored["pending"])
        self._choice, self._wait = int(stored["choice"]), int(stored["wait"])
        self._confidence = float(stored["confidence"])

    def _end_round(self) -> None:
        if self._wait <= 0:
            self._wait, self._confidence = _WAIT, self._plain.confidence
            self._trials = [(blend, Evidence()) for blend in self._blends]
        self._wait -= self._plain.images
        self._plain = self._adapted = self._compared = Evidence()

    def _try_blends(self, passes: Passes) -> None:
        """Choose a blend or the source. No blend on trial has learned, so none can flatter its score."""
        before, pixels = [norms for norms, _ in self._trials], passes.pixels(self._classifier)
        if self._has_statistics:
            for at, (norms, evidence) in enumerate(self._trials):
                outputs, after = passes.run(self._classifier, object(), partial(self.learner.on_blend, norms, pixels))
                self._trials[at] = after, evidence.after(outputs.logits)
            best = choose([evidence for _, evidence in self._trials], self._plain)
        else:
            best = 0 if self._plain.confidence + (_widened(_CHANGE, self._plain) - _CHANGE) < _UNSURE else None
        if best is not None:
            self._choice = best
            if not self.learner.norms.seen:
                self.learner.follow(before[best])
        elif self._plain.images >= _ROUND:
            self._unlearn()

    def _answer(self, passes: Passes, plain: torch.Tensor) -> tuple[Adapted, Decision]:
        if self._choice < 0:
            return self._source(passes, "source", self._why_not())
        outputs, norms = passes.run(self._classifier, object(), partial(self._learn, passes.pixels(self._classifier)))
        self._adapted, self._compared = self._adapted.after(outputs.logits), self._compared.after(plain)
        is_behind = self._adapted.lead(self._compared) < -_widened(_BEHIND, self._adapted)
        if is_behind or not outputs.logits.isfinite().all():
            self._start_again()
            return self._source(passes, "reset", "The adapted answers became less clear than the plain ones.")
        answer = Adapted(outputs, lambda: self._classifier.running(self.learner.frozen(norms)))
        return answer, Decision("adapted", self._how(norms))

    def _norms(self) -> Norms:
        """Return what has been learned, on top of the chosen blend."""
        norms = self.learner.copy_of_norms()
        return replace(norms, shares=(self._blends[self._choice].shares + norms.shares).clamp(0, 1))

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _learn(self, pixels: torch.Tensor) -> tuple[Outputs, Norms]:
        """Learn from a batch, and return its outputs from before the step with the norms that gave them."""
        norms = self._norms()
        parameters = [norms.shares.requires_grad_(), norms.affine.requires_grad_()]
        outputs, norms = self.learner.on_blend(norms, pixels)
        self.learner.follow(norms)
        self._answers = self._answers.after(outputs.logits, _WINDOW)
        loss = infomax_loss(outputs.logits, self._answers.shares, float(self._order.recent.shares.max()))
        self._gradient = self._gradient + torch.cat(torch.autograd.grad(loss, parameters, materialize_grads=True))
        self._pending += len(pixels)
        if self._pending >= _STEP:
            self._descend()
        return outputs.map(torch.Tensor.detach), norms

    def _descend(self) -> None:
        learner, size = self.learner, math.sqrt(min(self._pending / _STEP, 4))
        gradient, count = self._gradient / self._pending, len(learner.norms.shares)
        if self._has_statistics:
            learner.descend(learner.norms.shares, gradient[:count], size * _SHARE_RATE)
        rate = _RATE if self._has_statistics else _RATE_WITHOUT_BATCH_NORM
        learner.descend(learner.norms.affine, gradient[count:], size * rate)
        learner.pull(size * _PULL)
        self._gradient, self._pending = torch.zeros_like(gradient), 0

    def _source(self, passes: Passes, kind: str, reason: str) -> tuple[Adapted, Decision]:
        answer = unlearned_member(self._classifier, passes, on_batch=False)
        return answer, Decision(kind, f"{reason} The model answers as it was loaded.")

    def _why_not(self) -> str:
        if self._wait <= 0 and self._plain.images < _FEWEST:
            return f"It takes {_FEWEST} images to tell whether adapting helps."
        if self._has_statistics:
            return "These images' own statistics do not make the answers clearer."
        return "The model is sure enough of these images."

    def _how(self, norms: Norms) -> str:
        if not self._has_statistics:
            return "The model is unsure of these images, so it is learning from them."
        return (
            f"The answers are clearer with BatchNorm moved {float(norms.shares.detach().mean()):.0%} of the way to "
            "these images' statistics, so the model uses that and is learning from them."
        )


def choose(blends: Sequence[Evidence], plain: Evidence) -> int | None:
    """Return the smallest move that beats the plain model and is about as good as the best, since it is the safest."""
    margin = _widened(_MARGIN, plain)
    scores = {at: one.score for at, one in enumerate(blends) if one.lead(plain) > margin}
    return next((at for at, score in scores.items() if score > max(scores.values()) - margin), None)


def infomax_loss(logits: torch.Tensor, usual: torch.Tensor, ceiling: float) -> torch.Tensor:
    """Return a loss that is low for answers that are sure and unusual. Each image is weighted by its confidence.

    `usual` is the stream's mean probabilities, so a batch of one has a gradient too. `ceiling` is the largest share
    that one class is expected to have.
    """
    probabilities, commonness = logits.softmax(-1), (usual.to(logits.device) + 1e-9).log()
    prices = _VARIETY * commonness + _CROWDING * (commonness - math.log(ceiling)).relu()
    return (probabilities.detach().amax(-1) * (entropy(logits) + probabilities @ prices)).sum()


def _widened(margin: float, evidence: Evidence) -> float:
    return margin * math.sqrt(max(1, _ROUND / evidence.images)) if evidence.images >= _FEWEST else math.inf

"""How `adapt` learns: steps that make answers surer and more varied, each followed by a pull back to the source."""

import math
from dataclasses import dataclass, field, replace

import torch

from stabletta.methods.adaptation.blending import Blend, Blender
from stabletta.methods.adaptation.evidence import Evidence
from stabletta.methods.adaptation.objective import entropy
from stabletta.models.outputs import Outputs

# Gradients add up until they hold this many images. The rates and the pull are for a step of that size.
_STEP = 16
_SHARE_RATE, _RATE, _RATE_WITHOUT_BATCH_NORM, _PULL = 0.02, 2e-3, 1.5e-3, 0.02
# Both memories are short, so that a step towards one class is soon seen and soon stopped.
_WINDOW, _MOMENTUM = 64, 0.5
# At 1 it is the mutual information, which also spreads the answers of a set that really has few classes.
_VARIETY = 0.8
# That alone lets one class swallow the unsure images, so its share past the ceiling costs this much more.
_CROWDING = 2.0


@dataclass(frozen=True)
class Learned:
    blend: Blend
    """Its shares are changes to those that the last trial chose."""
    gradient: torch.Tensor
    """Of the shares and the offsets, summed over `pending` images."""
    mean: torch.Tensor
    square: torch.Tensor
    """With `mean` and `steps`, Adam's memory."""
    steps: int = 0
    pending: int = 0
    answers: Evidence = field(default_factory=Evidence)

    @classmethod
    def nothing(cls, blank: Blend) -> "Learned":
        zeros = torch.zeros_like(torch.cat([blank.shares, blank.offsets]))
        return cls(blank, zeros, zeros, zeros)

    def around(self, shares: torch.Tensor) -> Blend:
        return replace(self.blend, shares=(shares + self.blend.shares).clamp(0, 1))


def infomax_loss(logits: torch.Tensor, usual: torch.Tensor, ceiling: float) -> torch.Tensor:
    """Low for an answer that is sure and unusual. Each image is weighted by its confidence.

    `usual` is the stream's mean probabilities, so a batch of one has a gradient too. `ceiling` is the largest share
    that one class is expected to have.
    """
    probabilities, commonness = logits.softmax(-1), (usual.to(logits.device) + 1e-9).log()
    prices = _VARIETY * commonness + _CROWDING * (commonness - math.log(ceiling)).relu()
    return (probabilities.detach().amax(-1) * (entropy(logits) + probabilities @ prices)).sum()


def learn(
    blender: Blender, learned: Learned, shares: torch.Tensor, pixels: torch.Tensor, ceiling: float
) -> tuple[Outputs, Blend, Learned]:
    """The outputs before the step, the blend that gave them, and what is known after it."""
    with torch.inference_mode(False), torch.enable_grad():
        blend = learned.around(shares)
        values = torch.cat([blend.shares, blend.offsets]).requires_grad_()
        own, offsets = values.split([len(shares), len(blend.offsets)])
        outputs, seen = blender.run(replace(blend, shares=own, offsets=offsets), pixels)
        answers = learned.answers.after(outputs.logits, _WINDOW)
        loss = infomax_loss(outputs.logits, torch.as_tensor(answers.shares), ceiling)
        (gradient,) = torch.autograd.grad(loss, values)
    learned = replace(
        learned,
        blend=learned.blend.having_seen(seen),
        answers=answers,
        gradient=learned.gradient + gradient,
        pending=learned.pending + len(pixels),
    )
    after = _stepped(learned) if learned.pending >= _STEP else learned
    return outputs.map(torch.Tensor.detach), blend.having_seen(seen), after


def _stepped(learned: Learned) -> Learned:
    gradient, blend, steps = learned.gradient / learned.pending, learned.blend, learned.steps + 1
    mean, square = gradient.lerp(learned.mean, _MOMENTUM), 0.999 * learned.square + 0.001 * gradient.square()
    direction = mean / (1 - _MOMENTUM**steps) / ((square / (1 - 0.999**steps)).sqrt() + 1e-8)
    size = math.sqrt(min(learned.pending / _STEP, 4))
    shares, offsets = (size * direction).split([len(blend.shares), len(blend.offsets)])
    rate, kept = _RATE if len(shares) else _RATE_WITHOUT_BATCH_NORM, 1 - size * _PULL
    blend = replace(
        blend, shares=kept * (blend.shares - _SHARE_RATE * shares), offsets=kept * (blend.offsets - rate * offsets)
    )
    return Learned(blend, torch.zeros_like(gradient), mean, square, steps, answers=learned.answers)

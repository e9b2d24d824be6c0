"""A member of a model answers on its source statistics, the batch's or the stream's. The mode says which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from stabletta.core.choices import MODES
from stabletta.methods.adaptation.learner import Learner, Norms
from stabletta.methods.base import Adapted, ModelMethod, Step
from stabletta.methods.settings import setting
from stabletta.models.classifier import Classifier
from stabletta.models.model import Model
from stabletta.models.network import Network
from stabletta.models.normalisation import on_first_batch
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

ROLES = ("large", "small")
# For each mode: whether the large model adapts, and whether the small one does.
ADAPTS = {
    "joint": (True, True),
    "large-anchor": (True, False),
    "small-anchor": (False, True),
    "indep-large": (True, False),
    "indep-small": (False, True),
    "indep-duo": (True, True),
}


@dataclass(frozen=True)
class InModes(ModelMethod):
    """Such a method has a mode, which says which members of a duo adapt."""

    mode: str = setting("joint", choices=MODES, for_pairs=True)
    frozen_statistics: str = setting("source", choices=("source", "batch"), title="statistics", for_pairs=True)
    """A member that does not adapt uses these BatchNorm statistics."""

    def adapts(self, members: int) -> tuple[bool, ...]:
        return (True,) if members == 1 else ADAPTS[self.mode]

    def on_batch(self, members: int) -> tuple[bool, ...]:
        """Return whether each member normalises by the batch's statistics."""
        return (True,) * members if self.frozen_statistics == "batch" else self.adapts(members)


def unlearned(
    model: Model,
    passes: Passes,
    on_batch: Sequence[bool] = (False, False),
    except_for: Mapping[int, Adapted] | None = None,
) -> Step:
    """Answer with the source weights, `except_for` the members whose answers are given by their position."""
    given = except_for or {}
    own = (given.get(at) or unlearned_member(one, passes, on_batch[at]) for at, one in enumerate(model.members))
    return Step.of(model, own)


def unlearned_member(member: Classifier, passes: Passes, on_batch: bool) -> Adapted:
    if not (on_batch and member.has_batch_norm):
        return Adapted(passes.outputs(member), lambda: member)
    outputs = passes.run(member, "batch statistics", lambda: member.with_batch_statistics(passes.pixels(member)))
    return Adapted(outputs, lambda: normalised_by_batch(member, member.network, passes))


def predicted(learner: Learner, norms: Norms, passes: Passes) -> Adapted:
    """Answer with these norms and the stream's statistics in them, and learn nothing."""
    source = learner.classifier
    outputs = passes.run(source, object(), lambda: learner.outputs(norms, passes.pixels(source)))
    return Adapted(outputs, lambda: source.running(learner.frozen(norms)))


@torch.no_grad()
def normalised_by_batch(member: Classifier, network: Network, passes: Passes) -> Classifier:
    """Return `network` with the statistics of the batch's usual crops, for a view stage to run on."""
    adapted = member.running(on_first_batch(network))
    pixels = passes.pixels(member).to(memory_format=member.layout)
    passes.run(adapted, member.framing, lambda: Outputs.of(adapted.network.with_features(pixels), len(member.labels)))
    return adapted

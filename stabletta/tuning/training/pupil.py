"""Teach the user's model from a search's sample, and keep some pictures back to judge it by."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from stabletta.inference.driver import Advance, Driver
from stabletta.inference.pipeline import PLAIN
from stabletta.methods.chain import Chain
from stabletta.methods.learned.taught import Taught
from stabletta.methods.view_stage.mirror import Mirror
from stabletta.models.classifier import Classifier
from stabletta.models.last_layer import has_bias, last_layer, logits_from
from stabletta.models.outputs import Outputs
from stabletta.tuning.confidence import fit_temperature
from stabletta.tuning.earlier import earlier_among
from stabletta.tuning.folds import FOLDS
from stabletta.tuning.sample import ChainOutputs, part_of
from stabletta.tuning.training.heads import FREEDOMS, fit_head, with_other_classes
from stabletta.tuning.training.layers import Assignment, Layers
from stabletta.tuning.trials import Trials

_MIRRORING, _TRAINING, _SCORING = 0.01, 0.92, 0.07
# Of a split's 15 parts. Labels that are kept back also measure the recipe, while a teacher's answers only judge it.
_PARTS_OF_LABELS, _PARTS_OF_ANSWERS, _FEWEST_KEPT_BACK = 4, 1, 30
# If mirrored pictures lose so much accuracy, left and right matter, as they do for arrows and letters.
_MIRROR_LOSS = 0.15
_MIRROR = Mirror(portable=True)


@dataclass(frozen=True)
class Pupil:
    """The trained network. It holds no model, and nothing on a GPU."""

    is_unseen: np.ndarray
    """Marks the rows of the sample that it did not learn from."""
    sources: Sequence[ChainOutputs]
    """The network alone and, if that makes sense, with the mirror image. Only the unseen rows tell of new pictures."""
    final: Taught
    """What ships. Where the unseen rows measure nothing, its last layer has learned from them too."""
    epochs: float
    was_hurried: bool


def teach(model: Classifier, trials: Trials, driver: Driver, seconds: float, advance: Advance) -> Pupil:
    """Train for at most so many seconds. What is learned goes into the store, and a stopped training resumes."""
    sample, goal, is_unseen = trials.sample, trials.goal, _kept_back(trials)
    begun = earlier_among(trials.unchanged) or trials.unchanged[0]
    earlier = trials.earlier.stage if trials.earlier else None
    start = earlier.applied(model) if earlier else model
    before, bias = last_layer(start), has_bias(start)
    assert before is not None
    # A rare class is seen more often, but not so often that its few pictures are learned by heart.
    weights = trials.lessons.trust[sample.indices] / sample.targets.bincount()[sample.targets].sqrt().numpy()

    def fitted(
        features: torch.Tensor, rows: np.ndarray, layers: Layers | None = None, freedom: float = FREEDOMS[0]
    ) -> torch.Tensor:
        own, targets, counts = features[rows], sample.targets[rows], weights[rows] / weights[rows].mean()
        if layers:
            # The views were drawn by their weights already.
            own, targets = torch.cat([own, layers.late_features]), torch.cat([targets, layers.late_targets])
            counts = np.pad(counts, (0, len(layers.late_targets)), constant_values=1)
        head, occur = fit_head(own, targets, counts, bias, freedom), not goal.only_labelled_classes
        return with_other_classes(head, targets.unique(), before, features[is_unseen], occur)

    def both_ways(stage: Taught | None, advance: Advance) -> torch.Tensor:
        """Return the mean features of each unseen picture and its mirror image."""
        chain = Chain((*filter(None, [stage]), _MIRROR))
        return sample.run(model, driver, [chain], advance, np.flatnonzero(is_unseen))[0].outputs.features

    head, usual = fitted(begun.outputs.features, ~is_unseen), begun.outputs.features[is_unseen]
    mirrored = 2 * both_ways(earlier, part_of(advance, _MIRRORING)) - usual
    right = [
        (logits_from(head, one).argmax(1) == sample.targets[is_unseen]).float().mean() for one in (usual, mirrored)
    ]
    flips = bool(right[1] >= right[0] - _MIRROR_LOSS)
    assignment = Assignment(model, start, head, sample.part(~is_unseen), weights[~is_unseen], flips, goal)
    layers = assignment.layers(driver, seconds, part_of(advance, _TRAINING))

    (trained,) = sample.run(model, driver, [Chain((layers.stage,))], part_of(advance, 0.9 * _SCORING))
    network, features = layers.stage.applied(model).network, trained.outputs.features
    heads = {freedom: fitted(features, ~is_unseen, layers, freedom) for freedom in FREEDOMS}
    judges = np.intersect1d(trials.split.representatives, np.flatnonzero(is_unseen))
    losses = {
        one: fit_temperature(logits_from(heads[one], features[judges]), sample.targets[judges])[1] for one in heads
    }
    freedom = min(losses, key=losses.__getitem__)
    head = heads[freedom]
    stage = final = Taught.of(model.network, network, head)
    if not trials.lessons.is_complete:
        final = Taught.of(model.network, network, fitted(features, np.ones(len(sample), bool), layers, freedom))
    sources = [ChainOutputs(Chain((stage, *PLAIN.methods)), Outputs(logits_from(head, features), features), 1, False)]
    if flips and goal.budget > 1:
        mean = features.index_put((torch.from_numpy(is_unseen),), both_ways(layers.stage, lambda share: None))
        sources.append(ChainOutputs(Chain((stage, _MIRROR)), Outputs(logits_from(head, mean), mean), 2, False))
    advance(0.1 * _SCORING)
    return Pupil(is_unseen, sources, final, layers.epochs, layers.was_hurried)


def _kept_back(trials: Trials) -> np.ndarray:
    """Mark whole parts of the split, so that no picture's copy is learned. Each class keeps something to learn from."""
    parts, targets = trials.split.parts, trials.sample.targets.numpy()
    count = _PARTS_OF_LABELS if trials.lessons.is_complete else _PARTS_OF_ANSWERS
    while count < FOLDS and trials.split.weights[parts < count].sum() < _FEWEST_KEPT_BACK:
        count += 1
    is_back = parts < count
    needed = trials.split.groups[~np.isin(targets, targets[~is_back])]
    return is_back & ~np.isin(trials.split.groups, needed)

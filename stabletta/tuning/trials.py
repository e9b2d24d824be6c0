"""The first part of a search: the sample, its folds, and the outputs of the chains that are worth going on with."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from stabletta.core.errors import Message
from stabletta.core.packing import pack
from stabletta.data.dataset import Indices
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.set_stages import corrected_by
from stabletta.inference.store import key_of
from stabletta.methods.chain import Chain
from stabletta.methods.learned.offsets import NEW_CLASSES, Offsets
from stabletta.methods.learned.refit import FEWEST_PER_CLASS
from stabletta.models.last_layer import last_layer
from stabletta.models.model import Model
from stabletta.models.network import NEW_CLASS_GAP
from stabletta.tuning.copies import near_duplicates
from stabletta.tuning.earlier import Earlier
from stabletta.tuning.folds import Split
from stabletta.tuning.goal import USUAL_CLASS_LOSS, Goal
from stabletta.tuning.lessons import Lessons
from stabletta.tuning.protection import Protection
from stabletta.tuning.sample import ChainOutputs, Sample, choose_images, part_of
from stabletta.tuning.trial import Dropped, Trial

_SAMPLING, _EARLIER, _TRYING = 0.2, 0.05, 0.75
_FEWEST_TO_TRAIN = 60
# With a smaller share of answers that a better model could mend, training is not worth its minutes.
_WORTH_TRAINING = 0.02


@dataclass(frozen=True)
class Trials:
    """All that a search needs of the model's passes. It holds no model, and nothing on a GPU."""

    lessons: Lessons
    goal: Goal
    sample: Sample
    """The images that teach and choose: all but the checks and their copies."""
    split: Split
    checks: Sample
    check_groups: Indices
    images: int
    """How many images were read, with the checks and their copies."""
    unchanged: Sequence[ChainOutputs]
    """The plain model and an earlier recipe's network. The first is the one whose answers stand."""
    earlier: Earlier | None
    obstacle: str | None = None
    """Why the upper layers are not trained, if they are not. It is empty if that needs no word."""
    winners: Sequence[ChainOutputs] = ()
    """The stage that won the trial, if any did."""
    dropped: Sequence[Dropped] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)

    @property
    def max_class_loss(self) -> float:
        """A teacher's answers cannot show a class's recall to a few points, so by default only labels bound it."""
        usual = USUAL_CLASS_LOSS if self.lessons.is_complete else 1
        return usual if self.goal.max_class_loss is None else self.goal.max_class_loss

    def protection(self, max_loss: float | None = None, only_labelled: bool = False) -> Protection:
        """Return the protection that the goal asks for, or one that is relaxed as the arguments say."""
        asked = self.goal.max_class_loss if max_loss is None else max_loss
        found = Protection.of(
            self.sample.targets.numpy(),
            self.unchanged[0].answers,
            self.split,
            len(self.sample.labels),
            USUAL_CLASS_LOSS if asked is None else asked,
            only_labelled or self.goal.only_labelled_classes,
        )
        earlier = self.earlier.stage.values if self.earlier and self.earlier.stands else ""
        return replace(found, max_loss=self.max_class_loss if asked is None else asked, earlier=earlier)


def run_trials(
    model: Model, lessons: Lessons, goal: Goal, earlier: Earlier | None, driver: Driver, advance: Advance
) -> Trials:
    """Try chains on a sample of the lessons. The model must have their new classes."""
    pictures, every_target = lessons.pictures, lessons.pictures.targets(model.labels)
    chosen = choose_images(every_target, goal.limit_for(len(np.unique(every_target))), goal.seed)
    if not lessons.is_complete:
        chosen = np.union1d(chosen, np.flatnonzero(lessons.is_labelled))
    whole = Sample(model, pictures, chosen, driver, part_of(advance, _SAMPLING))
    groups = _copies(model, whole, driver)
    is_check = lessons.is_check[whole.indices]
    teaches = ~np.isin(groups, groups[is_check])
    sample = whole.part(teaches)
    split = Split.of(groups[teaches], sample.targets.numpy(), goal.seed)
    added = model.lead.network.added

    def readied(sources: Sequence[ChainOutputs]) -> list[ChainOutputs]:
        own = [replace(one, has_plain_pass=False) for one in sources] if earlier and earlier.stands else sources
        return [_with_new_classes(one, added) for one in own]

    unchanged = readied([sample.plain])
    if earlier is None:
        advance(_EARLIER)
    else:
        if not goal.only_labelled_classes:
            earlier.require_covered(model.labels, split.pictures(sample.targets.numpy(), len(model.labels)))
        (source,) = sample.run(model, driver, [Chain((earlier.stage,))], part_of(advance, _EARLIER))
        own = _with_new_classes(replace(source, has_plain_pass=earlier.stands), len(lessons.new_classes))
        unchanged.insert(0 if earlier.stands else 1, own)
    trials = Trials(
        lessons, goal, sample, split, whole.part(is_check), groups[is_check], len(whole), unchanged, earlier
    )
    trials = replace(trials, obstacle=_obstacle(model, trials))
    # Views and adaptation gain far less than training, and would take half of the time that a teacher leaves it.
    if not lessons.is_complete and (trials.obstacle is None or lessons.repeats_plain):
        advance(_TRYING)
        return trials
    trial = Trial(model, driver, sample, np.flatnonzero(split.in_trial), goal.budget)
    winners = readied(trial.winners(part_of(advance, _TRYING)))
    return replace(trials, winners=winners, dropped=trial.dropped, skipped=trial.skipped)


def _copies(model: Model, sample: Sample, driver: Driver) -> Indices:
    """Return each row's group of near-duplicates. Reading and aligning the pictures is slow, so the store keeps it."""
    bursts = sample.dataset.groups and [sample.dataset.groups[index] for index in sample.indices]
    key = key_of("copies", model.lead.identity(), sample.identities.tolist(), bursts)
    stored = driver.store and driver.store.get([key])[0]
    if stored:
        return np.array(json.loads(stored))
    groups = near_duplicates(*sample.miniatures(driver), sample.plain.outputs.features, bursts)
    if driver.store:
        driver.store.put({key: json.dumps(groups.tolist()).encode()})
    return groups


def _with_new_classes(source: ChainOutputs, count: int) -> ChainOutputs:
    """Bring the last classes within reach of the stages that learn. No answer changes."""
    if not count:
        return source
    amounts = torch.zeros(source.outputs.logits.shape[1])
    amounts[-count:] = NEW_CLASS_GAP
    stage = Offsets(NEW_CLASSES, pack(amounts))
    return replace(source, chain=Chain((*source.chain.methods, stage)), outputs=corrected_by(stage, source.outputs))


def _obstacle(model: Model, trials: Trials) -> str | None:
    goal, protection = trials.goal, trials.protection()
    pictures, classes = len(trials.split.representatives), len(np.unique(protection.targets))
    if not goal.minutes or trials.lessons.repeats_plain:
        return ""
    if model.is_pair or last_layer(model.lead) is None:
        kind = (
            "a duo" if model.is_pair else "a graph" if "layers" not in model.abilities else "unusual in its last layer"
        )
        return f"No layers were trained, as the model is {kind}."
    if classes < 2 or pictures < max(_FEWEST_TO_TRAIN, FEWEST_PER_CLASS * classes):
        return (
            f"No layers were trained: that takes {_FEWEST_TO_TRAIN} different pictures, two classes, and "
            f"{FEWEST_PER_CLASS} pictures a class on average."
        )
    if ((protection.plain != protection.targets) & ~protection.is_spared[protection.plain]).mean() < _WORTH_TRAINING:
        return "No layers were trained, as there are hardly any answers that a trained model would be allowed to mend."
    if protection.is_spared.any() and goal.budget < 2:
        finding = "No layers were trained: sparing the classes with few pictures or none would take a second pass."
        return Message(
            finding, "needs passes", " Give --budget 2 or, if no other classes occur, --only-labelled-classes."
        )
    return None

"""The search itself: first the scale of the values, then the values and their order, then the framing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from stabletta.core.paths import example_photos
from stabletta.data.dataset import NO_LABEL
from stabletta.imaging.images import load_image
from stabletta.inference.preprocessing.conventions import in_levels, is_in_levels, recoloured, reframed
from stabletta.inference.preprocessing.evidence import FEWEST_PICTURES, Comparison, are_telling, spread
from stabletta.inference.preprocessing.finding import Finding
from stabletta.inference.preprocessing.pictures import MOST_PICTURES, Pictures
from stabletta.inference.preprocessing.trial import Trial
from stabletta.models.classifier import Classifier
from stabletta.models.network import Preprocessing

_ROUNDS = (32, 64, 128, MOST_PICTURES)
# Given a quarter of its contrast, a model at work lost under a tenth of its spread, and a starved one over 3/4.
_DIMMING, _LEAST_GROWTH, _MOST_GROWTH_AT_WORK = 4, 2.5, 1.5
# No model at work was seen with a spread over 33.
_WIDEST_SPREAD = 100


def search(classifier: Classifier, start: Preprocessing, pictures: Pictures) -> Finding:
    """Return the best of the usual conventions. It is `start`, unless another is clearly better."""
    parts, loaded = classifier.assumed, classifier.as_loaded
    framings = dict.fromkeys(one.framing for one in (loaded, start, *reframed(start, loaded)))
    # The bundled photos show ImageNet's classes, and make up for a folder that is small or narrow.
    examples = example_photos() if len(classifier.labels) >= 1000 and classifier.labels.synonyms else []
    extras = ((load_image(photo), NO_LABEL) for photo in examples)
    trial, best = Trial(classifier, chain(extras, pictures.read()), framings), start
    trial.extend_to(len(examples) + _ROUNDS[0])
    has_enough = len(trial) - len(examples) >= FEWEST_PICTURES
    if "values" in parts and not is_in_levels(best) and _wants_levels(classifier, best, trial if has_enough else None):
        best = in_levels(best)
    # Labels can also tell a scale that the spread did not show.
    scales = (False, True) if are_telling(trial.targets) else (is_in_levels(best),)
    rivals = [one for levels in scales for one in recoloured(best, parts, levels, classifier.is_grey)]
    race = _Race(trial, len(examples), pictures.are_labels_fair, start)
    best, suspect = race.run(best, rivals)
    if "framing" in parts and has_enough:
        best, _ = race.run(best, reframed(best, loaded))
    has_labels = are_telling(trial.targets)
    can_tell = has_labels or (has_enough and len(classifier.labels) > 2)
    looked_at = trial.most_run - len(examples) if can_tell else 0
    finding = Finding(best, pictures.count, pictures.labelled, looked_at, suspect=suspect)
    if best == loaded or not has_labels:
        return finding
    targets = trial.targets[: trial.most_run]
    known = targets != NO_LABEL
    before, after = (
        (trial.logits(one, len(targets)).argmax(1) == targets)[known].float().mean() for one in (loaded, best)
    )
    return replace(finding, looked_at=int(known.sum()), accuracies=(float(before), float(after)))


def _wants_levels(classifier: Classifier, own: Preprocessing, users: Trial | None) -> bool:
    """Tell a model that is starved by values near 1, since it takes 0..255.

    A trained network at work hardly minds a picture's contrast. A starved one answers in proportion to it, and so does
    one that is untrained. Any photos show that, whatever the model's classes.
    """
    if classifier.rescales_itself:
        return True
    photos = Trial(classifier, ((load_image(photo), NO_LABEL) for photo in example_photos()), [own.framing])
    photos.extend_to(MOST_PICTURES)

    def spread_of(one: Preprocessing, dimming: float = 1) -> float:
        return spread(photos.logits(replace(one, std=tuple(dimming * value for value in one.std))))

    if not spread_of(own) > _LEAST_GROWTH * spread_of(own, _DIMMING):
        return False
    levels = in_levels(own)
    if not spread_of(own) < spread_of(levels) < _WIDEST_SPREAD:
        return False
    if spread_of(levels) < _MOST_GROWTH_AT_WORK * spread_of(levels, 2):
        return True
    if users is None:
        return False
    # A network without normalisation layers always minds the contrast, so its answers have to show it.
    starved, fed = users.logits(own), users.logits(levels).softmax(1)
    varies = fed.argmax(1).bincount().max() < 0.9 * len(fed)
    return bool(spread(starved) < 0.2 and len(starved.argmax(1).unique()) == 1 and varies and fed.amax(1).mean() > 0.5)


@dataclass(frozen=True)
class _Race:
    """Compares on more and more pictures, and drops each rival as soon as it cannot win."""

    trial: Trial
    extras: int
    """How many bundled photos come before the user's."""
    are_labels_fair: bool
    established: Preprocessing

    def run(
        self, incumbent: Preprocessing, rivals: Sequence[Preprocessing]
    ) -> tuple[Preprocessing, Preprocessing | None]:
        """Return the winner, and any rival that leads without clear evidence."""
        alive = [one for one in rivals if one != incumbent]
        for size in _ROUNDS:
            count = self.extras + size
            if not alive or len(self.trial) < FEWEST_PICTURES:
                break
            is_last = not self.trial.extend_to(count + 1) or size == MOST_PICTURES
            against = {one: self._compared(one, incumbent, count) for one in alive}
            alive = sorted((one for one in alive if against[one].is_hopeful), key=lambda one: -against[one].gain.mean)
            alive[1:] = [one for one in alive[1:] if self._compared(one, alive[0], count).gain.highest > 0]
            clear = [one for one in alive if against[one].is_clear(is_last)]
            if clear and (is_last or len(alive) == 1):
                return clear[0], None
            if is_last:
                return incumbent, next((one for one in alive if against[one].is_suspicious), None)
        return incumbent, None

    def _compared(self, rival: Preprocessing, other: Preprocessing, count: int) -> Comparison:
        logits = self.trial.logits(rival, count), self.trial.logits(other, count)
        return Comparison(*logits, self.trial.targets[:count], self.are_labels_fair, other == self.established)

"""The search itself: first the scale of the values, then the values and their order, then the framing."""

from collections.abc import Sequence
from dataclasses import replace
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
    best, suspect = _race(trial, best, rivals, len(examples), pictures.are_labels_fair)
    if "framing" in parts and has_enough:
        best, _ = _race(trial, best, reframed(best, loaded), len(examples), pictures.are_labels_fair)
    has_labels = are_telling(trial.targets)
    can_tell = has_labels or (has_enough and len(classifier.labels) > 2)
    looked_at = min(len(trial) - len(examples), MOST_PICTURES) if can_tell else 0
    finding = Finding(best, pictures.count, pictures.labelled, looked_at, suspect=suspect)
    if best == loaded or not has_labels:
        return finding
    known = trial.targets != NO_LABEL
    before, after = ((trial.logits(one).argmax(1) == trial.targets)[known].float().mean() for one in (loaded, best))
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


def _race(
    trial: Trial, incumbent: Preprocessing, rivals: Sequence[Preprocessing], extras: int, are_labels_fair: bool
) -> tuple[Preprocessing, Preprocessing | None]:
    """Compare on more and more pictures, and drop each rival as soon as it cannot win.

    Return the winner, and any rival that leads without clear evidence.
    """
    alive = [one for one in rivals if one != incumbent]
    for count in (extras + size for size in _ROUNDS):
        is_last = not trial.extend_to(count + 1) or count == extras + MOST_PICTURES
        if not alive or len(trial) < FEWEST_PICTURES:
            break

        def compared(one: Preprocessing, other: Preprocessing, count: int = count) -> Comparison:
            logits = trial.logits(one, count), trial.logits(other, count)
            return Comparison(*logits, trial.targets[:count], are_labels_fair)

        alive = [one for one in alive if compared(one, incumbent).is_hopeful]
        alive.sort(key=lambda one: -compared(one, incumbent).gain.mean)
        alive = [one for one in alive if one == alive[0] or compared(one, alive[0]).gain.highest > 0]
        clear = [one for one in alive if compared(one, incumbent).is_clear(is_last)]
        if clear and (is_last or len(alive) == 1):
            return clear[0], None
        if is_last:
            return incumbent, next((one for one in alive if compared(one, incumbent).is_suspicious), None)
    return incumbent, None

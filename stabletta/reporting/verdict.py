"""What `tune` found, in a few plain sentences."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from stabletta.core.errors import Message
from stabletta.core.text import counted, listing
from stabletta.evaluation.winner import sign
from stabletta.methods.learned.refit import FEWEST_PER_CLASS
from stabletta.tuning.confidence import fewest_to_promise
from stabletta.tuning.findings import Findings
from stabletta.tuning.goal import USUAL_PER_CLASS

# A set is lopsided if its commonest class is this many times the size of its rarest.
_LOPSIDED = 1.5
# With fewer different pictures of a class, a failure to tell it apart says little about the labels.
_ENOUGH_TO_JUDGE = 50
_WORTH_TELLING = 0.02
_FEWEST_LOST, _LARGE_LOSS = 3, 0.1
_MOST_NAMED = 30


def verdict(findings: Findings) -> list[str]:
    """Return the findings as sentences. The first is the headline."""
    gain = _gain if findings.lessons.is_complete else _taught_gain
    parts = gain, _preprocessing, _earlier, _background, _balance, _unlabelled_classes, _confidence, _images, _limits
    return [line for part in parts for line in part(findings)]


def _points(gain: float, interval: list[float]) -> str:
    return f"{100 * gain:+.1f} points (95% interval {100 * interval[0]:+.1f} to {100 * interval[1]:+.1f})"


def _unchanged(findings: Findings) -> str:
    return "the earlier one's bare network" if findings.recipe.chain.model_stage else "plain"


def _cost(found: Mapping[str, Any]) -> str:
    return f"It costs {found['passes']:g} pass{'es' * (found['passes'] != 1)} an image."


def _taught_gain(findings: Findings) -> Iterator[str]:
    """Keep what the user's checks measured apart from what only agrees with the teacher."""
    found, agreement = findings.recipe.measured, findings.recipe.measured["agreement"]
    if findings.lessons.repeats_plain:
        yield f"The recipe is {_unchanged(findings)}: there are no labels, and the teacher cannot be trusted here."
        next_step = " Get some with `stabletta label --ask 20`, and give them as --labels."
        yield Message("It takes labels to learn anything here.", "needs labels", next_step)
        return
    if found["top1"] is not None and not findings.has_learned:
        checks = f"It scores {found['top1']:.1%} on your {found['held_out']:,} random checks."
        yield f"Nothing is shown to be better, so the recipe is {_unchanged(findings)}. {checks}"
        return
    if found["top1"] is not None:
        scores = f"{found['top1']:.1%} against {found['plain_top1']:.1%} for the plain model"
        yield f"On your {found['held_out']:,} random checks, the recipe scores {scores}."
        yield f"That is {_points(found['gain'], found['interval'])}. It learned from no check, nor from a copy of one."
    elif findings.has_learned:
        yield "The recipe has learned from the teacher's answers, but its gain is unmeasured."
    else:
        yield f"Nothing follows the teacher's answers convincingly better, so the recipe is {_unchanged(findings)}."
    labels = found["labels"] - found["held_out"]
    source = "the teacher's answers" + f" and {counted(labels, 'label')}" * bool(labels)
    yield (
        f"Agreement, which is no accuracy: it follows {source} on {agreement['top1']:.0%} of {agreement['held_out']:,} "
        f"pictures that were kept back, and the plain model on {agreement['plain_top1']:.0%}. {_cost(found)}"
    )
    if found["top1"] is None:
        finding = "Only labels of a random sample can measure it" + ", and yours are not known to be one" * bool(labels)
        next_step = " Run `stabletta label --check 100`, fill those in, and tune again."
        next_step += " If you did draw yours at random, --labelled-only measures with them alone." * bool(labels)
        yield Message(f"{finding}.", "needs checks", next_step)


def _preprocessing(findings: Findings) -> Iterator[str]:
    for found in findings.recipe.measured.get("corrected_preprocessing", ()):
        yield f"Before that, the model's preprocessing was corrected: it takes {found['to']}, not {found['from']}."
        if found["top1"]:
            yield "That alone took it from {:.1%} to {:.1%} on {:,} labelled pictures.".format(
                *found["top1"], found["images"]
            )
        yield f"Plain is measured after the correction, and the recipe holds it. Its flags are {found['flags']}."


def _earlier(findings: Findings) -> Iterator[str]:
    found = findings.recipe.measured
    if "earlier_top1" in found:
        change = _points(found["top1"] - found["earlier_top1"], found["earlier_interval"])
        yield f"The earlier recipe's bare network scores {found['earlier_top1']:.1%} there. The new recipe is {change}."


def _background(findings: Findings) -> Iterator[str]:
    yield from findings.training
    yield from findings.lessons.notes
    worst = max(findings.classes, key=lambda one: one.loss)
    if findings.goal.max_class_loss == 1 and worst.plain - worst.recipe >= _FEWEST_LOST and worst.loss > _LARGE_LOSS:
        kind = "that the teacher calls" if findings.recipe.measured["top1"] is None else "of"
        finding = (
            f"The gain has a price: of {worst.images:,} pictures {kind} {worst.name}, the plain model answers that for "
            f"{worst.plain:,} and the recipe for {worst.recipe:,}."
        )
        yield Message(finding, "class loss", " --max-class-loss 0.05 forbids such a loss.")


def _gain(findings: Findings) -> Iterator[str]:
    found, names, pictures = findings.recipe.measured, findings.recipe.class_names, findings.labels.pictures
    held_out, plain = f"{found['held_out']:,} images that played no part in the choice", f"{found['plain_top1']:.1%}"
    gain = _points(found["search_gain"], found["search_interval"])
    if found["convincing"] or found["gain"]:
        where = " on the classes with labels" * (found["classes"] < len(names))
        yield f"The recipe gains {gain}{where}: {found['top1']:.1%} against {plain} for the plain model."
        yield f"That is on {held_out}. {_cost(found)}"
    elif sign(found["search_interval"]) > 0:
        yield f"No method is shown to tell the classes apart, so the recipe is plain ({plain})."
        yield f"The best gave {gain} on {held_out}, but answering the commonest class more often would do that too."
    else:
        yield f"Nothing is convincingly better than the plain model ({plain}), so the recipe is plain."
        yield f"Choosing among the methods gave {gain} on {held_out}."
    if not (found["beats_guessing"] or found["plain_beats_guessing"]):
        rarest = min((at for at, count in enumerate(pictures) if count), key=pictures.__getitem__)
        if pictures[rarest] < _ENOUGH_TO_JUDGE and max(pictures) >= 3 * pictures[rarest]:
            yield (
                f"The cause is the rare class. The model does no better than chance here, and {pictures[rarest]} "
                f"different pictures of {names[rarest]} are too few to learn it without missing more of it. "
                f"Label more pictures of {names[rarest]}."
            )
        else:
            yield "Neither the model nor any method clearly beats chance here. Check the labels and the class names."
    if findings.goal.max_class_loss != 1 and findings.gains_without["loss"] > found["gain"] + _WORTH_TELLING:
        losers, most = findings.spared, findings.goal.max_class_loss or 0
        finding = (
            f"No class may lose more than {100 * most:g} points of recall. Without that rule, "
            f"the gain would be {100 * findings.gains_without['loss']:+.1f} points"
            + (f", at the cost of {listing(losers, 5)}." if losers else ".")
        )
        yield Message(finding, "class loss", " --max-class-loss 1 lifts the rule.")


def _balance(findings: Findings) -> Iterator[str]:
    found, images = findings.recipe.measured, findings.labels.images
    if found["top1"] is not None and max(images) >= _LOPSIDED * min(filter(None, images)):
        commonest = findings.recipe.class_names[images.index(max(images))]
        against = f", against {found['plain_balanced']:.1%} for plain" * found["convincing"]
        yield (
            f"The classes differ in size: {commonest} alone has {max(images) / sum(images):.1%} of the images. "
            f"Balanced accuracy, which counts each class alike, is {found['balanced']:.1%}{against}."
        )


def _unlabelled_classes(findings: Findings) -> Iterator[str]:
    found, names, pictures = findings.recipe.measured, findings.recipe.class_names, findings.labels.pictures
    absent = [name for name, count in zip(names, pictures, strict=True) if not count]
    scarce = [name for name, count in zip(names, pictures, strict=True) if 0 < count < FEWEST_PER_CLASS]
    if findings.lessons.repeats_plain:
        return
    if absent:
        verb = "has" if len(absent) == 1 else "have"
        evidence = "labels" if findings.lessons.is_complete else "pictures here"
        # A list that could not be complete anyway only gives examples.
        named = listing(absent, _MOST_NAMED if len(absent) <= _MOST_NAMED else 5)
        yield f"{len(absent):,} of the model's {len(names):,} classes {verb} no {evidence}: {named}."
    if scarce:
        yield f"These have only one or two different pictures, too few to learn from: {listing(scarce, _MOST_NAMED)}."
    if absent and findings.goal.only_labelled_classes:
        yield "You said that classes without labels do not occur. If one does, its answer may be wrong and yet sure."
    elif absent or scarce:
        care = "The figures here do not hold for those classes."
        if findings.recipe.chain.needs("plain answer"):
            care += (
                " To spare them, the recipe overrules such an answer, or is sure of any, only for a picture that is "
                "very like a labelled one."
            )
        gain = findings.gains_without["unlabelled"]
        if absent and findings.lessons.is_complete and gain > found["gain"] + _WORTH_TELLING:
            care += f" With no classes to spare, it would gain {100 * gain:+.1f} points."
        next_step = " If no class without labels can occur, say so with --only-labelled-classes."
        yield Message(care, "absent classes", next_step) if absent else care


def _confidence(findings: Findings) -> Iterator[str]:
    found = findings.recipe.measured
    if found["top1"] is None:
        checks = fewest_to_promise(found["max_error"])
        yield f"Nothing is marked sure. At {100 * found['max_error']:g}% error, that takes {checks:,} checks or more."
        if findings.has_learned:
            shares = _by_error(found["agreement"], "seen")
            yield f"If the teacher were always right, this share could be sure, by the error allowed: {shares}."
        return
    yield f"Its confidence is off by {found['ece']:.3f} on average (ECE), against {found['plain_ece']:.3f} for plain."
    promise = f"at most {100 * found['max_error']:g}% of sure answers are wrong"
    if found["sure_error"] is None:
        seen = next(one["seen"] for one in found["sure_by_error"] if one["max_error"] == found["max_error"])
        yield f"These images are too few, or too hard, to promise that {promise}, so nothing is marked sure."
        if seen and found["max_error"]:
            needed = max(math.ceil(2 * fewest_to_promise(found["max_error"]) / seen), 2 * found["held_out"])
            yield f"The most confident {seen:.0%} were that good here. About {needed:,} such labels in all may show it."
    else:
        yield (
            f"{found['sure_share']:.0%} of the answers are sure, and {found['sure_error']:.1%} of those were wrong. "
            f"On new images like these, {promise}, with 90% confidence."
        )
    yield f"The share that would be sure, by the error allowed: {_by_error(found, 'share')}."


def _by_error(found: Mapping[str, Any], key: str) -> str:
    shares = ((one["max_error"], f"{one[key]:.0%}" if one[key] else "none") for one in found["sure_by_error"])
    return ", ".join(f"{share} at {100 * error:g}%" for error, share in shares)


def _images(findings: Findings) -> Iterator[str]:
    found, labels, unreadable = findings.recipe.measured, findings.labels, findings.unreadable
    is_sampled = found["images"] + len(unreadable) < found["of"]
    if found["images"] < found["of"]:
        cause = f" {len(unreadable):,} could not be read: {listing(unreadable, _MOST_NAMED)}." * bool(unreadable)
        yield f"{found['images']:,} of the {found['of']:,} images were used.{cause}"
    if found["different_images"] < sum(labels.images):
        which = " that teach" * (sum(labels.images) < found["images"])
        yield (
            f"The {sum(labels.images):,} images{which} are "
            f"{found['different_images']:,} different pictures. The rest are copies "
            "or very alike, and no picture was scored on what its copy taught."
        )
    if labels.disputed:
        yield f"The same picture has different labels: {listing(labels.disputed, 5)}."
    if findings.untaught:
        advice = "Label more."
        if is_sampled and found["of"] >= (FEWEST_PER_CLASS + 1) * labels.classes_in_all:
            advice = f"Raise --limit to {min(found['of'], USUAL_PER_CLASS * labels.classes_in_all):,}."
        yield (
            f"{' and '.join(findings.untaught)}, which learn from labels and usually gain the most, were not tried: "
            f"they need over {FEWEST_PER_CLASS} images a class, and had {found['images'] / found['classes']:.1f}. "
            + advice
        )


def _limits(findings: Findings) -> Iterator[str]:
    chain = findings.recipe.chain
    if chain.deferred:
        finding = (
            f"{chain.deferred[0].name} needs a set of photos like this one. A single photo gets an answer without it, "
            "for which these figures do not hold, and the recipe cannot be exported."
        )
        yield Message(finding, "needs a set", " --per-image leaves such stages out.")
    if not chain.needs("features") and findings.recipe.measured["threshold"] is not None:
        yield "The model offers no features, so an unfamiliar picture can still be marked sure."

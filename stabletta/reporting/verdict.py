"""What `tune` found, in a few plain sentences."""

from collections.abc import Iterator

from stabletta.core.errors import Message
from stabletta.core.text import listing
from stabletta.evaluation.winner import sign
from stabletta.methods.learned.refit import FEWEST_PER_CLASS
from stabletta.tuning.findings import Findings
from stabletta.tuning.search import USUAL_PER_CLASS

# A set is lopsided if its commonest class is this many times the size of its rarest.
_LOPSIDED = 1.5
# With fewer different pictures of a class, a failure to tell it apart says little about the labels.
_ENOUGH_TO_JUDGE = 50
_WORTH_TELLING = 0.02
_MOST_NAMED = 30


def verdict(findings: Findings) -> list[str]:
    """Return the findings as sentences. The first is the headline."""
    parts = _gain, _balance, _unlabelled_classes, _confidence, _images, _limits
    return [line for part in parts for line in part(findings)]


def _gain(findings: Findings) -> Iterator[str]:
    found, names, pictures = findings.recipe.measured, findings.recipe.class_names, findings.labels.pictures
    held_out, plain = f"{found['held_out']:,} images that played no part in the choice", f"{found['plain_top1']:.1%}"
    low, high = found["search_interval"]
    gain = f"{100 * found['search_gain']:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
    if found["convincing"]:
        where = " on the classes with labels" * (found["classes"] < len(names))
        yield f"The recipe gains {gain}{where}: {found['top1']:.1%} against {plain} for the plain model."
        yield f"That is on {held_out}. It costs {found['passes']:g} pass{'es' * (found['passes'] != 1)} an image."
    elif sign([low, high]) > 0:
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
    if findings.gains_without["loss"] > found["gain"] + _WORTH_TELLING:
        losers = findings.spared
        finding = (
            f"No class may lose more than {100 * findings.goal.max_class_loss:g} points of recall. Without that rule, "
            f"the gain would be {100 * findings.gains_without['loss']:+.1f} points"
            + (f", at the cost of {listing(losers, 5)}." if losers else ".")
        )
        yield Message(finding, "class loss", " --max-class-loss 1 lifts the rule.")


def _balance(findings: Findings) -> Iterator[str]:
    found, images = findings.recipe.measured, findings.labels.images
    if max(images) >= _LOPSIDED * min(filter(None, images)):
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
    if absent:
        verb = "has" if len(absent) == 1 else "have"
        # A list that could not be complete anyway only gives examples.
        named = listing(absent, _MOST_NAMED if len(absent) <= _MOST_NAMED else 5)
        yield f"{len(absent):,} of the model's {len(names):,} classes {verb} no labels: {named}."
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
        if absent and gain > found["gain"] + _WORTH_TELLING:
            care += f" With no classes to spare, it would gain {100 * gain:+.1f} points."
        next_step = " If no class without labels can occur, say so with --only-labelled-classes."
        yield Message(care, "absent classes", next_step) if absent else care


def _confidence(findings: Findings) -> Iterator[str]:
    found = findings.recipe.measured
    yield f"Its confidence is off by {found['ece']:.3f} on average (ECE), against {found['plain_ece']:.3f} for plain."
    promise = f"at most {100 * found['max_error']:g}% of sure answers are wrong"
    if found["sure_error"] is None:
        yield (
            f"These images are too few, or too hard, to promise that {promise}, so nothing is marked sure. "
            "Give more different pictures, or allow more error."
        )
    else:
        yield (
            f"{found['sure_share']:.0%} of the answers are sure, and {found['sure_error']:.1%} of those were wrong. "
            f"On new images like these, {promise}, with 90% confidence."
        )


def _images(findings: Findings) -> Iterator[str]:
    found, labels, unreadable = findings.recipe.measured, findings.labels, findings.unreadable
    is_sampled = found["images"] + len(unreadable) < found["of"]
    if found["images"] < found["of"]:
        cause = f" {len(unreadable):,} could not be read: {listing(unreadable, _MOST_NAMED)}." * bool(unreadable)
        yield f"{found['images']:,} of the {found['of']:,} images were used.{cause}"
    if found["different_images"] < found["images"]:
        yield (
            f"The {found['images']:,} images are {found['different_images']:,} different pictures. The rest are copies "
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
    if not chain.needs("features"):
        yield "The model offers no features, so an unfamiliar picture can still be marked sure."

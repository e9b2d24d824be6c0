"""What `tune` found, in a few plain sentences."""

from stabletta.inference.recipe import Recipe


def verdict(recipe: Recipe) -> list[str]:
    """The first sentence is the headline."""
    found = recipe.measured
    held_out = f"{found['held_out']:,} images that played no part in the choice"
    if found["convincing"]:
        gain = f"{100 * found['gain']:+.1f} points ({_interval(found['interval'])})"
        lines = [
            f"The recipe gains {gain}: {found['top1']:.1%} against {found['plain_top1']:.1%} for the plain model.",
            f"That is on {held_out}. It costs {found['passes']:g} pass{'es' * (found['passes'] != 1)} an image.",
        ]
    else:
        gain = f"{100 * found['search_gain']:+.1f} points ({_interval(found['search_interval'])})"
        lines = [
            f"Nothing is convincingly better than the plain model ({found['plain_top1']:.1%}), so the recipe is plain.",
            f"Choosing among the methods gave {gain} on {held_out}.",
        ]
    lines.append(
        f"Its confidence is off by {found['ece']:.3f} on average (ECE), against {found['plain_ece']:.3f} for plain."
    )
    promise = f"at most {100 * found['max_error']:g}% of sure answers are wrong"
    if found["sure_error"] is None:
        lines.append(
            f"These images cannot show that {promise}, so nothing is marked sure. Give more, or allow more error."
        )
    else:
        lines.append(
            f"{found['sure_share']:.0%} of the answers are sure, and {found['sure_error']:.1%} of those were wrong. "
            f"On new images like these, {promise}, with 90% confidence."
        )
    return lines + _cautions(recipe)


def _cautions(recipe: Recipe) -> list[str]:
    found, lines = recipe.measured, []
    if not found["beats_guessing"]:
        lines.append("No method clearly beats guessing the commonest class. Check the labels and the class names.")
    if found["convincing"] and found["classes"] < len(recipe.class_names):
        lines.append(
            f"The images show {found['classes']:,} of the model's {len(recipe.class_names):,} classes, and the recipe "
            "may be worse than plain on the others."
        )
    if waiting := recipe.chain.deferred:
        lines.append(
            f"{waiting[0].name} needs a set of photos like this one. A single photo gets an answer without it, for "
            "which these figures do not hold, and the recipe cannot be exported. --per-image leaves such stages out."
        )
    if not recipe.chain.needs("features"):
        lines.append("The model offers no features, so an unfamiliar picture can still be marked sure.")
    if found["images"] < found["of"]:
        lines.append(f"{found['images']:,} of the {found['of']:,} images were used.")
    return lines


def _interval(ends: list[float]) -> str:
    return f"95% interval {100 * ends[0]:+.1f} to {100 * ends[1]:+.1f}"

"""The conclusions of summary.json in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from stabletta.core.text import listing, printable
from stabletta.evaluation.entries import masked_note
from stabletta.evaluation.summary import ConclusionEntry, Recommended
from stabletta.evaluation.winner import sign
from stabletta.reporting.tables import TextTable, change, percent

_MOST_IN_WORDS = 4


@dataclass(frozen=True)
class Conclusion:
    headline: str
    lines: Sequence[str] = ()

    def __str__(self) -> str:
        return "\n".join(map(printable, [self.headline, *self.lines]))


def conclusions(entries: Sequence[ConclusionEntry]) -> list[Conclusion]:
    """Word a conclusion for each model, order and batch size. Many of those get one tally, and a table."""
    if len(entries) <= _MOST_IN_WORDS:
        return [
            _conclusion(entry, [key for key in _SCOPE if len({one[key] for one in entries}) > 1]) for entry in entries
        ]
    winners = [entry["best"]["label"] for entry in entries if entry["convincing"] and entry["best"]]
    settings = f"{len(entries)} settings of model, order and batch size"
    if not winners:
        return [Conclusion(f"Keep plain: no method is convincingly better in any of the {settings}.")]
    most = max(winners, key=winners.count)
    headline = f"{most} is the method to use in {winners.count(most)} of the {settings}."
    return [Conclusion(headline, ["The first table gives each setting's method, with its gain and its cost."])]


def conclusion_tables(entries: Sequence[ConclusionEntry]) -> list[TextTable]:
    if len(entries) <= _MOST_IN_WORDS:
        return []
    rows = []
    for entry in entries:
        best = entry["best"] if entry["convincing"] else None
        figures = (
            [percent(best["top1"]), change(best), f"{best['passes']:.3g}"]
            if best
            else [percent(entry["plain_top1"]), "", "1"]
        )
        rows.append([_scope(entry, list(_SCOPE)), best["label"] if best else "plain", *figures, str(entry["tried"])])
    notes = {
        "Use": "the most accurate method that beats plain even after allowing for the number tried; otherwise plain.",
        "Top-1": "its percent of right answers.",
        "Gain [95%]": "in points over plain. The best of many is likely to be overstated.",
        "Passes": "through the model, per image.",
        "Tried": "methods compared with plain.",
    }
    return [TextTable("What to use", ["Setting", *notes], rows, 2, notes)]


_Scope = Literal["model", "order", "batch_size"]
_SCOPE: dict[_Scope, str] = {"model": "{}", "order": "order {}", "batch_size": "batches of {}"}


def _scope(entry: ConclusionEntry, keys: Sequence[_Scope]) -> str:
    return " · ".join(_SCOPE[key].format(entry[key]) for key in keys)


def _conclusion(entry: ConclusionEntry, varying: Sequence[_Scope]) -> Conclusion:
    best, plain = entry["best"], f"{percent(entry['plain_top1'])}%"
    where = f" ({_scope(entry, varying)})" if varying else ""
    if best is None:
        return Conclusion(f"Only plain ran{where}: top-1 is {plain}.", [_evidence(entry)])
    scores = f"scores {percent(best['top1'])}% against plain's {plain}: {_gain(best)}"
    if entry["convincing"]:
        headline = f"Use {best['label']}{where}."
        lines = [f"It {scores}. It costs {_cost(best)}.", *_cautions(entry, best)]
    else:
        headline = f"Keep plain{where}: no method is convincingly better."
        if best["interval"] is None:
            headline = f"Too few images to tell whether any method is better than plain{where}."
        name = f"“{best['label']}”"
        which = f"The best of the {entry['tried']} tried, {name}," if entry["tried"] > 1 else name
        lines = [f"{which} {scores}, at {_cost(best)}."]
        if sign(best["interval"]) > 0:
            lines.append(
                f"Among so many, that could be luck: allowing for them, {_among_tried(best)}. More images would tell."
            )
    if entry["worse"]:
        lines.append(f"Convincingly worse than plain: {listing([f'“{label}”' for label in entry['worse']], 5)}.")
    return Conclusion(headline, [*lines, _evidence(entry)])


def _cautions(entry: ConclusionEntry, best: Recommended) -> list[str]:
    cheaper, lines = entry["cheaper"], []
    if entry["tried"] > 1:
        lines.append(
            f"It was chosen from {entry['tried']} tried on these same images, so its gain may be overstated. "
            f"Allowing for that, {_among_tried(best)}."
        )
    if best["needs_order"]:
        lines.append(
            "Its batches held images of one class together. Do not expect this gain on shuffled or single photos."
        )
    if best["loses_on"]:
        lines.append(f"It loses to plain on {listing(best['loses_on'], 5)}.")
    if cheaper:
        lines.append(
            f"Cheaper, and not convincingly behind it: “{cheaper['label']}”, {_gain(cheaper)}, at {_cost(cheaper)}."
        )
    return lines


def _gain(method: Recommended) -> str:
    interval = (
        f"95% interval {_ends(method['interval'])}" if method["interval"] else "one batch or image gives no interval"
    )
    return f"{100 * method['difference']:+.1f} points ({interval})"


def _among_tried(method: Recommended) -> str:
    return f"the interval is {_ends(method['interval_among_tried'] or ())}"


def _ends(interval: Sequence[float]) -> str:
    return " to ".join(f"{100 * end:+.1f}" for end in interval)


def _cost(method: Recommended) -> str:
    passes = f"{method['passes']:.3g}"
    return f"{passes} pass{'es' * (passes != '1')} per image and {method['time']:.1f} times plain's time"


def _evidence(entry: ConclusionEntry) -> str:
    conditions = entry["conditions"]
    under = conditions[0] if len(conditions) == 1 else f"mean of {len(conditions)} conditions"
    seeds = f" · {entry['seeds']} seeds" * (entry["seeds"] > 1)
    return (
        f"Measured on {entry['photos']:,} images · {_scope(entry, list(_SCOPE))} · {under}{seeds}{masked_note(entry)}."
    )

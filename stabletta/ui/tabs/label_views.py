"""The Label tab's three views: questions to learn from, random checks, and a grid. label.js shows what they hold."""

from functools import partial
from typing import Any

import torch

from stabletta.core.text import counted, printable
from stabletta.labelling.answers import Answers
from stabletta.labelling.estimate import FEWEST_CHECKS
from stabletta.labelling.likeness import similar_together
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing, Shortcut
from stabletta.ui.work.desk import QUEUED, Desk

CHOICES = {"view": "ask", "group": "", "order": "doubt", "page": 0, "visit": 0}
"""The stored choices, with their defaults. A `group` is a class's label, `_SUSPECTS`, or empty for all pictures."""
IMPROVE = "improve"
_VIEWS = {"ask": "Ask me", "check": "Check", "grid": "Review", IMPROVE: "Improve my model"}
_ORDERS = {"doubt": "Doubtful first", "similar": "Similar together"}
# No label starts with a space.
_SUSPECTS = " suspects"
_SUGGESTIONS, _NUMBER_KEYS, _PAGE, _MOST_COUNTED = 5, 9, 48, 200


def draw_navigation(choices: Choices, answers: Answers) -> Drawing:
    """Draw the buttons for the views, and the counts, each of which opens its class in the grid."""
    view, suspects = view_of(choices), len(answers.suspects)
    shown = "suspects" if view == "grid" and choices["group"] == _SUSPECTS else view
    views = [_opening(choices, title, name == shown, view=name, group="") for name, title in _VIEWS.items()]
    if suspects or shown == "suspects":
        views.insert(-1, _opening(choices, f"Suspects ({suspects})", shown == "suspects", view="grid", group=_SUSPECTS))
    order = choices["order"] if choices["order"] in _ORDERS else "doubt"
    orders = [_opening(choices, title, one == order, order=one) for one, title in _ORDERS.items()]
    yield "views", part("label_views", views, orders if shown == "grid" else [])
    counts = answers.indices.bincount(minlength=len(answers.classes))
    labelled = answers.indices[answers.is_labelled].bincount(minlength=len(answers.classes))
    present, rows = counts.argsort(descending=True, stable=True)[: int(counts.count_nonzero())].tolist(), []
    for index in present[:_MOST_COUNTED]:
        name, label = answers.classes.names[index], answers.classes.as_label(index)
        opening = _opening(choices, name, view == "grid" and label == choices["group"], view="grid", group=label)
        rows.append((opening, int(counts[index]), int(labelled[index])))
    yield "counts", part("class_counts", rows, len(present) - len(rows))


def _opening(choices: Choices, title: str, is_active: bool, **made: str) -> Shortcut:
    """Return a button that makes these choices, and has the grid arranged afresh."""
    return Shortcut(title, {**made, "page": 0, "visit": choices["visit"] + 1}, "active" * is_active)


def contents(choices: Choices, desk: Desk, answers: Answers) -> tuple[dict[str, Any], str]:
    """Return what label.js shows for the chosen view, and the HTML below it."""
    view = view_of(choices)
    if view == IMPROVE:
        return {"view": view, "cards": []}, ""
    if view == "grid":
        return _grid(choices, desk, answers)
    if view == "check":
        return _checks(desk, answers), ""
    skipped = {desk.evidence.rows[key] for key in map(str, choices["skipped"]) if key in desk.evidence.rows}
    rows, cards = desk.questions(answers, skipped), []
    for row in rows:
        likeliest = answers.likeliest(row, _SUGGESTIONS)
        options = [_class(answers, index) | {"share": share} for index, share in likeliest]
        cards.append(_picture(desk, answers, row) | {"options": options})
    state = {"view": view, "title": "What is this?", "cards": cards, "empty": "Every picture has been asked for."}
    again = Shortcut("Ask for the skipped ones again", {"skipped": []})
    return state, part("shortcut", again) if skipped and not rows else ""


def class_list(answers: Answers) -> list[dict[str, str]]:
    return [_class(answers, index) for index in range(len(answers.classes))]


def view_of(choices: Choices) -> str:
    return str(choices["view"] if choices["view"] in _VIEWS else "ask")


def _checks(desk: Desk, answers: Answers) -> dict[str, Any]:
    """A suggestion would sway the check. A few classes get keys all the same, always in the same order."""
    options = class_list(answers) if len(answers.classes) <= _NUMBER_KEYS else []
    rows = answers.to_check(QUEUED) if desk.is_whole else []
    cards = [_picture(desk, answers, row, tells=False) | {"options": options} for row in rows]
    lacking = FEWEST_CHECKS - len(answers.sample)
    hint = f" {lacking} more for a first estimate." * (lacking > 0)
    empty = "Every picture has a label." if desk.is_whole else "Checks begin once your model has seen every picture."
    about = f"Drawn at random, and shown without our answer, so that it can measure the accuracy.{hint}"
    return {"view": "check", "title": "What is this?", "about": about, "cards": cards, "empty": empty}


def _grid(choices: Choices, desk: Desk, answers: Answers) -> tuple[dict[str, Any], str]:
    group, order = choices["group"], choices["order"]
    rows = desk.grid((group, order, choices["visit"]), partial(_arranged, answers, group, order))
    pages = max(1, -(-len(rows) // _PAGE))
    page, suspects = min(max(choices["page"], 0), pages - 1), set(answers.suspects)
    tiles = [_tile(desk, answers, row, row in suspects) for row in rows[page * _PAGE : (page + 1) * _PAGE].tolist()]
    title, about = (
        printable(group) or "All pictures",
        "Click to select, with Shift for a range. Double-click to enlarge.",
    )
    if group == _SUSPECTS:
        title, about = "Labels that look wrong", "Relabel those that are wrong, and confirm those that are right."
    state = {"view": "grid", "title": f"{title} ({len(rows):,})", "about": about, "tiles": tiles, "page": page}
    others = {"Previous": page - 1, "Next": page + 1}
    turns = [Shortcut(word, {"page": to}) for word, to in others.items() if 0 <= to < pages]
    below = part("options", f"Page {page + 1} of {pages:,}", turns) if turns else ""
    return state | {"empty": "There are none."}, below


def _arranged(answers: Answers, group: str, order: str) -> torch.Tensor:
    if group == _SUSPECTS:
        return torch.tensor(answers.suspects, dtype=torch.int64)
    is_wanted = torch.tensor([group in ("", one["label"]) for one in class_list(answers)])
    rows = is_wanted[answers.indices].nonzero()[:, 0]
    if order == "similar":
        return rows[similar_together(answers.evidence.features[rows])]
    return rows[(answers.confidences + answers.is_labelled)[rows].argsort(stable=True)]


def _tile(desk: Desk, answers: Answers, row: int, is_suspect: bool) -> dict[str, Any]:
    tile = _picture(desk, answers, row) | _class(answers, int(answers.indices[row]))
    tile["share"], tile["confirmed"] = float(answers.confidences[row]), row in answers.confirmed
    tile["yours"] = answers.your_labels.get(row, "")
    return tile | {"instead": _class(answers, int(answers.guesses[row])) if is_suspect else None}


def _picture(desk: Desk, answers: Answers, row: int, tells: bool = True) -> dict[str, Any]:
    """Unless it `tells`, the plain answer is left out, and so is the file's name, which often holds a class."""
    picture = {"key": desk.evidence.keys[row], "index": desk.evidence.indices[row]}
    file, plain = desk.evidence.pictures.names[row], answers.classes.names[desk.evidence.plain_answers[row]]
    others = len(desk.evidence.bursts.get(row, [row])) - 1
    file += f" and {counted(others, 'more photo')} of its burst" * bool(others)
    return picture | ({"file": printable(file), "plain": printable(plain)} if tells else {})


def _class(answers: Answers, index: int) -> dict[str, Any]:
    label, name = answers.classes.as_label(index), printable(answers.classes.names[index])
    return {"label": label, "name": name if label == answers.classes.names[index] else f"{name} ({label})"}

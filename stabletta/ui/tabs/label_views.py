"""The Label tab's three views: questions to learn from, random checks, and a grid. label.js shows what they hold."""

from typing import Any

import torch

from stabletta.core.text import printable
from stabletta.labelling.answers import Answers
from stabletta.labelling.classes import UNTOLD
from stabletta.labelling.estimate import FEWEST_CHECKS
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing, Shortcut
from stabletta.ui.work.desk import QUEUED, Desk

CHOICES = {"view": "ask", "group": "", "order": "doubt", "page": 0}
"""The stored choices, with their defaults. A `group` is a class's label, `_SUSPECTS`, or empty for all pictures."""
_VIEWS = {"ask": "Ask me", "check": "Check", "grid": "Review"}
_ORDERS = {"doubt": "Doubtful first", "similar": "Similar together"}
# No label starts with a space.
_SUSPECTS = " suspects"
_SUGGESTIONS, _NUMBER_KEYS, _PAGE, _MOST_COUNTED = 5, 9, 48, 200


def draw_navigation(choices: Choices, answers: Answers) -> Drawing:
    """Draw the buttons for the views, and the counts, each of which opens its class in the grid."""
    view, suspects = _view(choices), len(answers.suspects)
    shown = "suspects" if view == "grid" and choices["group"] == _SUSPECTS else view
    made = {name: (title, {"view": name, "group": "", "page": 0}) for name, title in _VIEWS.items()}
    if suspects or shown == "suspects":
        made["suspects"] = f"Suspects ({suspects})", {"view": "grid", "group": _SUSPECTS, "page": 0}
    views = [Shortcut(title, own, "active" * (name == shown)) for name, (title, own) in made.items()]
    order = choices["order"] if choices["order"] in _ORDERS else "doubt"
    orders = [Shortcut(title, {"order": one, "page": 0}, "active" * (one == order)) for one, title in _ORDERS.items()]
    yield "views", part("label_views", views, orders if shown == "grid" else [])
    counts, labelled = (
        own.bincount(minlength=len(answers.classes)) for own in (answers.indices, answers.indices[answers.is_labelled])
    )
    present, rows = counts.argsort(descending=True, stable=True)[: int(counts.count_nonzero())].tolist(), []
    for index in present[:_MOST_COUNTED]:
        label = answers.classes.as_label(index)
        style = "active" * (view == "grid" and label == choices["group"])
        opening = Shortcut(answers.classes.names[index], {"view": "grid", "group": label, "page": 0}, style)
        rows.append((opening, int(counts[index]), int(labelled[index])))
    yield "counts", part("class_counts", rows, len(present) - len(rows))


def contents(choices: Choices, desk: Desk, answers: Answers) -> tuple[dict[str, Any], str]:
    """Return what label.js shows for the chosen view, and the HTML below it."""
    view = _view(choices)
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


def _view(choices: Choices) -> str:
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
    group, rows, title = choices["group"], torch.arange(len(desk.evidence)), "All pictures"
    about = "Click to select, with Shift for a range. Double-click to enlarge."
    if group == _SUSPECTS:
        rows, title = torch.tensor(answers.suspects, dtype=torch.int64), "Labels that look wrong"
        about = "Relabel those that are wrong, and confirm those that are right."
    else:
        labels = [answers.classes.as_label(index) for index in range(len(answers.classes))]
        if group in labels:
            rows, title = rows[answers.indices == labels.index(group)], answers.classes.names[labels.index(group)]
        if choices["order"] == "similar":
            rows = desk.similar_together(rows)
        else:
            rows = rows[answers.doubts.masked_fill(answers.is_labelled, -1)[rows].argsort(descending=True, stable=True)]
    pages = max(1, -(-len(rows) // _PAGE))
    page, suspects, tiles = min(max(choices["page"], 0), pages - 1), set(answers.suspects), []
    for row in rows[page * _PAGE : (page + 1) * _PAGE].tolist():
        target = int(answers.targets[row])
        tile = _picture(desk, answers, row) | _class(answers, int(answers.indices[row]))
        tile["share"], tile["confirmed"] = float(answers.confidences[row]), row in answers.confirmed
        tile["yours"] = answers.classes.as_label(target) if target >= 0 or target == UNTOLD else ""
        tile["instead"] = printable(answers.classes.names[answers.guesses[row]]) if row in suspects else ""
        tiles.append(tile)
    state = {"view": "grid", "title": f"{printable(title)} ({len(rows):,})", "about": about, "tiles": tiles}
    turns = [
        Shortcut(word, {"page": to}) for word, to in (("Previous", page - 1), ("Next", page + 1)) if 0 <= to < pages
    ]
    return state | {"empty": "There are none."}, part(
        "options", f"Page {page + 1} of {pages:,}", turns
    ) if turns else ""


def _picture(desk: Desk, answers: Answers, row: int, tells: bool = True) -> dict[str, Any]:
    """Unless it `tells`, the plain answer is left out, and so is the file's name, which often holds a class."""
    picture = {"key": desk.evidence.keys[row], "index": desk.indices[row]}
    file, plain = desk.evidence.pictures.names[row], answers.classes.names[desk.evidence.plain_answers[row]]
    return picture | ({"file": printable(file), "plain": printable(plain)} if tells else {})


def _class(answers: Answers, index: int) -> dict[str, Any]:
    label, name = answers.classes.as_label(index), printable(answers.classes.names[index])
    return {"label": label, "name": name if label == answers.classes.names[index] else f"{name} ({label})"}

"""What the Adapt tab says of a run: its conclusion, what the methods decided, curves and means."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from stabletta.core.choices import MODES
from stabletta.core.text import counted
from stabletta.evaluation.changes import Changes
from stabletta.evaluation.summary import Gain
from stabletta.evaluation.winner import Contender, Standings, standings
from stabletta.imaging.conditions import CLEAN
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.adapting import learning_curves
from stabletta.reporting.figures.style import category, colour_of
from stabletta.reporting.tables import TextTable, change
from stabletta.ui.answers import joined
from stabletta.ui.contents import unreadable_files
from stabletta.ui.markup import part
from stabletta.ui.screen.drawing import Drawing, explained
from stabletta.ui.screen.jobs import Known, Pending
from stabletta.ui.work.adapting import UNADAPTED, Adaptation, Setup, Update

MOST_BATCHES = 200
_MODES = {
    "joint": "both models learn from the duo's answer",
    "large-anchor": "the large model learns from the duo's answer, and the small one stays as it is",
    "small-anchor": "the small model learns from the duo's answer, and the large one stays as it is",
    "indep-large": "the large model alone learns, from its own answer",
    "indep-small": "the small model alone learns, from its own answer",
    "indep-duo": "both models learn, each from its own answer",
}
_NO_YARDSTICK = (
    "These images have no labels, so there is no telling what wins.",
    "Upload a zip with one folder for each class, or choose a corruption.",
)


def draw(setup: Setup, known: Known[Adaptation], until: int, where: str, shown: str, button: str) -> Drawing:
    """Draw a run so far. The notices are those of the method whose title is `shown`, and `button` began it."""
    updates, measure = known.value.updates, _measure(setup)
    if known.is_final:
        count, images = len(_images(updates)), known.value.images
        seen = f"{count:,} of the {images:,} images" if count < images else "every image"
        so_far = f"{counted(len(updates), 'batch', 'es')}, with {seen} · {where}."
        further = f"“{button}” goes on from here." if until < MOST_BATCHES else "That is the limit for one run."
        next_step = f"{further} Starting another run replaces this one."
        headline, figures = conclusion(updates, measure) if measure else _NO_YARDSTICK
        status = part("conclusion", headline, [figures, so_far, next_step])
    else:
        status = explained(
            known.problem or Pending(f"Batch {len(updates)} of {until} · {where}…", len(updates) / until)
        )
    skipped = list(dict.fromkeys(cause for update in updates for cause in update.skipped))
    yield "status", status + unreadable_files(skipped) + _decisions(updates, shown) + _gate(known.value, shown)
    colours = {title: colour(title) for title, _ in setup.methods}
    series = {
        title: [(fmean(one.correct or [0]), one.entropy, one.variety) for one in (at.readings[title] for at in updates)]
        for title in updates[0].readings
    }
    curves = learning_curves(series, colours, max(until, len(updates)), measure)
    about = "Each batch is scored before the model learns from it. Its dots stand side by side, so equal scores show."
    yield "curves", Chart("Batch by batch", curves, about)
    meanings = {title: _MODES.get(title, method.summary) for title, method in setup.methods}
    yield "means", part("table", _means(updates, series, measure)) + part("definitions", meanings)


def leader(setup: Setup, updates: Sequence[Update]) -> str:
    """Return the title of the method that wins or leads, or of the first if the stream gives no score."""
    return _standings(updates)[1].name if _measure(setup) else setup.methods[0][0]


def colour(title: str) -> str:
    return category(MODES.index(title)) if title in MODES else colour_of(title)


def _measure(setup: Setup) -> str:
    return "Accuracy" if setup.source.data else "Agreement" if setup.source.condition != CLEAN else ""


def _standings(updates: Sequence[Update]) -> tuple[Standings, Contender]:
    found = standings([_contender(updates, title) for title in updates[0].readings if title != UNADAPTED])
    assert found.best is not None
    return found, found.best


def conclusion(updates: Sequence[Update], measure: str) -> tuple[str, str]:
    """Say who wins, and give the figures."""
    scores = {title: _correct(updates, title).mean() for title in updates[0].readings}
    found, best = _standings(updates)
    gain, ends = 100 * best.changes.difference, best.changes.interval(best.in_batches)
    interval = " (95% interval {:+.0f} to {:+.0f})".format(*100 * np.array(ends)) if ends else ""
    figures = f"{measure}: {scores[best.name]:.0%} for {best.name} against {scores[UNADAPTED]:.0%} unadapted, "
    figures += f"{gain:+.0f} points{interval}."
    points, level = counted(round(gain), "point"), [one.name for one in found.level]
    if best in found.worse:
        return "The unadapted model wins: adapting does harm here.", figures
    if gain <= 0:
        return "There is no winner: nothing beats the unadapted model here.", figures
    if not found.better:
        leaders = [title for title, score in scores.items() if abs(score - scores[best.name]) < 1e-9]
        ahead = f"{joined(leaders)} {'is' if len(leaders) == 1 else 'are'} {points} ahead of the unadapted model"
        # The rule allows for luck in the best of several, so one method's own interval can lie above zero.
        tried = f" when {len(scores) - 1} methods are tried" * (len(scores) > 2)
        too_few = counted(len(_images(updates)), "image")
        return f"There is no clear winner: {ahead}, but {too_few} cannot prove it{tried}.", figures
    if level:
        close = f"{joined(level)} {'is' if len(level) == 1 else 'are'} too close to call"
        return f"Adapting helps, with no single winner: {best.name} gains {points}, and {close}.", figures
    return f"{best.name} wins, by {points} over the unadapted model.", figures


def _contender(updates: Sequence[Update], title: str) -> Contender:
    changes = Changes.of(_correct(updates, title) - _correct(updates, UNADAPTED), None, None)
    return Contender(title, changes, in_batches=True)


def _images(updates: Sequence[Update]) -> np.ndarray:
    return np.unique([image for update in updates for image in update.images])


def _correct(updates: Sequence[Update], title: str) -> np.ndarray:
    """Return how often each image was right. One that comes again is no new evidence, and counts no more for it."""
    _, places = np.unique([image for update in updates for image in update.images], return_inverse=True)
    is_right = [one for update in updates for one in update.readings[title].correct or ()]
    return np.bincount(places, is_right) / np.bincount(places)


def _gain(updates: Sequence[Update], title: str) -> Gain:
    changes = _contender(updates, title).changes
    return {"difference": changes.difference, "interval": changes.interval(in_batches=True)}


def _decisions(updates: Sequence[Update], title: str) -> str:
    """Word one method's decisions and alarms. The table counts the others' alarms."""
    page, readings = "", [update.readings[title] for update in updates]
    decisions = [one.decision for one in readings if one.decision]
    if decisions:
        kinds = Counter(one.kind for one in decisions)
        tally = ", ".join(f"{kind} on {counted(count, 'batch', 'es')}" for kind, count in kinds.items())
        earlier = f" Its answers were: {tally}." * (len(kinds) > 1)
        page += part("notice", f"What {title} decided: {decisions[-1].message}{earlier}", "calm")
    alarms = [one.alarm for one in readings if one.alarm]
    if alarms:
        page += part("notice", f"{title} raised {counted(len(alarms), 'alarm')}. {alarms[-1].message}", "alert")
    return page


def _gate(run: Adaptation, title: str) -> str:
    return (
        part("notice", f"{run.windows[title].weighing.in_words} That is under {title}.", "calm") if run.windows else ""
    )


def _means(updates: Sequence[Update], series: Mapping[str, Sequence[tuple[float, ...]]], measure: str) -> TextTable:
    rows, alarms = [], Counter(title for update in updates for title, one in update.readings.items() if one.alarm)
    for title, readings in series.items():
        _, entropy, variety = map(fmean, zip(*readings, strict=True))
        gain = change(_gain(updates, title)) if measure and title != UNADAPTED else ""
        scored = [f"{_correct(updates, title).mean():.0%}", gain] if measure else []
        rows.append([title, *scored, f"{entropy:.2f}", f"{variety:.0%}", *[str(alarms[title])] * bool(alarms)])
    notes = {
        "Accuracy": "answers that match the images' labels, with each image counted once",
        "Agreement": "answers that match the unadapted model's on the clean image, since the stream has no labels",
        "Change": "in points against the unadapted model, with its 95% interval",
        "Entropy": "how unsure the answers are",
        "Variety": "different answers per image in a batch",
        "Alarms": "batches on which the method saw signs of harm",
    }
    headings = ["Method", *([measure, "Change"] if measure else []), "Entropy", "Variety", *["Alarms"] * bool(alarms)]
    return TextTable("Means over the stream", headings, rows, notes={one: notes[one] for one in headings[1:]})

"""What the Adapt tab shows of a visitor's course."""

from collections.abc import Sequence
from statistics import fmean

from stabletta.evaluation.tables import TextTable
from stabletta.figures.adapting import learning_curves
from stabletta.markup import part
from stabletta.ui.answers import Answer
from stabletta.ui.host import title
from stabletta.ui.visit import Course
from stabletta.ui.work.adapting import UNADAPTED, Exam

_SOURCES = {
    "demo": "a demo stream of crops from the example photos",
    "uploads": "your images",
    "host": "the host's labelled folder",
}
_YARDSTICKS = {"demo": "Same answer as on the clean photo", "host": "Accuracy"}
_ABOUT_MODES = (
    "Joint and indep-duo adapt both models; the other modes adapt the one that they name. Joint and the anchors learn "
    "from the duo's answer, and the indep modes from each model's own."
)


def status(course: Course, last: int, alarms: Sequence[str]) -> str:
    lesson, is_done = course.lesson, course.batches == last
    progress = f"Done: {last} batch{'es' * (last != 1)}" if is_done else f"Batch {course.batches} of {last}"
    where = f"{title(lesson.subject)} on PyTorch · {_SOURCES[lesson.source]}, {lesson.condition.in_words}"
    page = part("notice", f"{progress} · {where}.", "calm" if is_done else "running")
    if alarms:
        times = f"{len(alarms)} time{'s' * (len(alarms) > 1)}"
        page += part("notice", f"The guard stepped in {times}. {alarms[-1]}", "alert")
    return page


def curves(course: Course, last: int) -> str:
    series = {
        name: [(batch[name].accuracy, batch[name].entropy, batch[name].diversity) for batch in course.history]
        for name in course.history[-1]
    }
    first = course.batches - len(course.history) + 1
    return learning_curves(series, first, last, _YARDSTICKS.get(course.lesson.source)).to_json()


def means(course: Course) -> str:
    yardstick, rows = _YARDSTICKS.get(course.lesson.source), []
    for name in course.history[-1]:
        readings = [batch[name] for batch in course.history]
        accuracy = [f"{fmean(one.accuracy or 0 for one in readings):.0%}"] if yardstick else []
        entropy, variety = fmean(one.entropy for one in readings), fmean(one.diversity for one in readings)
        rows.append([name, *accuracy, f"{entropy:.2f}", f"{variety:.0%}"])
    headings = ["Method", *([yardstick] if yardstick else []), "Entropy", "Variety"]
    about = part("note", _ABOUT_MODES) if len(course.lesson.settings) > 1 else ""
    return about + part("table", TextTable("Means over the stream", headings, rows))


def photo(course: Course, exam: Exam | None) -> str:
    if exam is None:
        return ""
    adapted = f"{next(iter(course.lesson.settings))}, batch {course.batches}"
    columns = [
        Answer.of("Before", "plain", exam.before, exam.names, UNADAPTED),
        Answer.of("After", "tent", exam.after, exam.names, adapted),
    ]
    return part("heading", f"Your photo, {course.lesson.condition.in_words}") + part("columns", columns, exam.seen)

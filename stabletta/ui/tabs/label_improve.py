"""The Label tab's last view: improve the user's own model with the answers, and hand it over."""

import gradio as gr

from stabletta.core.errors import StablettaError
from stabletta.data.dataset import by_folder
from stabletta.exporting.weights import about_bare
from stabletta.labelling.answers import Answers
from stabletta.tuning.goal import Goal
from stabletta.ui.handover import EXPORTS, RECIPE
from stabletta.ui.host import Subject
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices, stamp
from stabletta.ui.screen.drawing import Drawing, explained
from stabletta.ui.screen.form import Form
from stabletta.ui.screen.jobs import Jobs, Pending
from stabletta.ui.screen.started import Started, buttons
from stabletta.ui.work.desk import Weighed
from stabletta.ui.work.improving import Improved, Improvement, improve

_SETTINGS = ("budget", "max_error", "minutes", "only_labelled_classes", "folders")
_ABOUT = (
    "Your model learns from these answers, and then runs alone, without the teacher. Your checks teach nothing: they "
    "measure the result, and let it say when it is sure. About 100 are enough."
)


def build(form: Form) -> None:
    form.stored("started", {})
    with gr.Column(elem_id="improving", min_width=0):
        form.region("about")
        form.checkbox("folders", "Take the folders' names as labels", visible=False)
        with gr.Accordion("Settings", open=False):
            with gr.Row():
                form.slider("minutes", "Minutes to train", 0, 10, 5, min_width=240)
                form.slider("budget", "Passes for a picture", 1, 8, Goal.budget, min_width=240)
                form.slider("max_error", "Errors when sure, %", 1, 50, 100 * Goal.max_error, min_width=240)
            form.checkbox("only_labelled_classes", "Only these pictures' classes occur")
        with gr.Row(elem_classes="actions"):
            form.button("start", "Start", variant="primary")
            form.button("stop", "Stop", interactive=False)
        for name in ("earlier", "outcome", "handover", "report"):
            form.region(name)


def draw(choices: Choices, jobs: Jobs, weighed: Weighed, subject: Subject, answers: Answers, is_ready: bool) -> Drawing:
    """Draw the view. Until it `is_ready`, the teacher is still at work."""
    yield "about", part("heading", "Improve my model", _ABOUT)
    folders = _folder_labels(answers)
    yield "folders", {"visible": bool(folders)}
    started = Started(choices, "started", (weighed, choices.of(_SETTINGS)), ["files", "model", *_SETTINGS])
    if choices["pressed"][:1] == ["start"] and jobs.latest(improve):
        jobs.forget(improve)  # It was made from earlier labels.
    yield from started.follow(jobs, improve, "Your improved model", may_start=is_ready)
    if not (is_ready and started.is_current):
        yield from buttons(can_start=is_ready, can_stop=False)
        yield "outcome", "" if is_ready else part("notice", "You can start once every picture has been seen.", "calm")
        return
    if folders and choices["folders"]:
        answers = Answers.of(answers.evidence, folders | answers.your_labels)
    how = choices.of(["minutes", "only_labelled_classes"])
    goal, looking = Goal(choices["budget"], choices["max_error"] / 100, per_image=True, **how), weighed.looking
    try:
        asked = Improvement(subject, goal, stamp(started.inputs), not looking.files, answers)
        improved = jobs.result(improve, asked).value
    except (Pending, StablettaError) as reason:
        yield from buttons(can_start=not isinstance(reason, Pending), can_stop=isinstance(reason, Pending))
        yield "outcome", explained(reason)
        return
    is_behind = improved.labels != answers.your_labels
    yield from buttons(can_start=is_behind, can_stop=False)
    if is_behind:
        yield (
            "earlier",
            part("notice", "Your labels have changed since this began. Start learns from them too.", "alert"),
        )
    yield from _result(improved)


def _result(improved: Improved) -> Drawing:
    handover = improved.handover
    yield "outcome", part("conclusion", improved.verdict[0], improved.verdict[1:])
    exports = {title: file for title, (file, *_) in EXPORTS.items()} if "layers" in handover.model.abilities else {}
    yield (
        "handover",
        part("handover", handover.address, RECIPE, exports, handover.is_published, about_bare(handover.recipe)),
    )
    yield "report", part("folded", "The full report", part("report", improved.report))


def _folder_labels(answers: Answers) -> dict[int, str]:
    """Return each row's folder, if the folders are named as the model's classes are."""
    names, known = answers.evidence.pictures.names, answers.classes.known
    folders = by_folder(names)[0]
    are_classes = any(len(known.matches(name)) == 1 for name in set(folders.values()))
    return {row: folders[name] for row, name in enumerate(names) if name in folders} if are_classes else {}

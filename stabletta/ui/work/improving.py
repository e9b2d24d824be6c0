"""The Label tab's last step: teach the user's model from the answers, as `tune` does."""

import pickle
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from stabletta.core.paths import cached_in
from stabletta.inference.driver import Advance, Driver
from stabletta.inference.preprocessing.settling import Settled
from stabletta.inference.recipe import BESIDE
from stabletta.inference.store import Store
from stabletta.labelling.answers import Answers
from stabletta.models.classifier import Classifier
from stabletta.reporting.tuning_report import render_tuning
from stabletta.reporting.verdict import verdict
from stabletta.tuning.checking import check_recipe
from stabletta.tuning.findings import Findings
from stabletta.tuning.goal import Goal
from stabletta.tuning.lessons import Lessons
from stabletta.tuning.search import choose_recipe
from stabletta.tuning.training.pupil import teach
from stabletta.tuning.trials import run_trials
from stabletta.ui.handover import Handover
from stabletta.ui.host import Host, Subject, is_local
from stabletta.ui.wording import in_app_terms
from stabletta.ui.work.computation import LONG, Progress, Turn, Updates, computation
from stabletta.ui.work.reporting import with_progress
from stabletta.ui.work.running import on_device

_TRYING, _TRAINING, _CHOOSING = "Trying methods…", "Training your model…", "Choosing what to keep…"
_CHECKING = "Measuring it on your checks…"


@dataclass(frozen=True)
class Improvement:
    """What a visitor asks for. The answers are those of the moment when the work begins, so labelling can go on."""

    subject: Subject
    goal: Goal
    stamp: str
    are_stored: bool
    """Nothing that comes of a visitor's own pictures is kept."""
    answers: Answers = field(compare=False)


@dataclass(frozen=True)
class Improved:
    handover: Handover
    verdict: list[str]
    report: str
    labels: Mapping[int, str]
    """The labels that it was made from."""


@dataclass(frozen=True)
class _Phase:
    """One part of the search that runs passes. It goes to the device whole, so it holds no model."""

    subject: Subject
    doing: str
    new_classes: tuple[str, ...]
    are_stored: bool
    run: Callable[..., Any]
    """Takes the model, and the keywords `driver` and `advance`."""


@computation(LONG, _TRYING)
def improve(host: Host, asked: Improvement, turn: Turn) -> Updates[Improved]:
    """Yield the recipe. Each finished phase is kept for the next turn, and the choice takes no GPU."""
    lessons, own = Lessons.of_answers(asked.answers), host.classifier(asked.subject)
    model = own.grown(lessons.new_classes)

    def phase(doing: str, run: Callable[..., Any]) -> Generator[Progress, None, Any]:
        work = _Phase(asked.subject, doing, lessons.new_classes, asked.are_stored, run)
        return _once(doing, turn, partial(_run_phase, host, work))

    trials = yield from phase(_TRYING, partial(run_trials, lessons=lessons, goal=asked.goal, earlier=None))
    pupil = None
    if trials.obstacle is None:
        pupil = yield from phase(_TRAINING, partial(teach, trials=trials, seconds=60 * asked.goal.minutes))

    def choose(_: Turn) -> Updates[Findings]:
        found = yield from with_progress(_CHOOSING, partial(choose_recipe, model, trials, pupil))
        yield found

    findings: Findings = yield from _once(_CHOOSING, turn, choose)
    if len(trials.checks):
        findings = yield from phase(_CHECKING, partial(check_recipe, trials=trials, findings=findings))
    findings = findings.after(Settled(own, [asked.subject.finding], ()))
    name, place = asked.subject.name, host.place(asked.subject.name)
    members = (replace(findings.recipe.members[0], name=BESIDE * is_local(place) + name),)
    findings = replace(findings, recipe=replace(findings.recipe, members=members, loaded=None))
    handover = Handover(findings.recipe, own.named(place), host.is_published(name))
    lines, report = list(map(in_app_terms, verdict(findings))), render_tuning(findings, in_app_terms)
    yield Improved(handover, lines, report, asked.answers.your_labels)


def _once(doing: str, turn: Turn, work: Callable[[Turn], Updates[Any]]) -> Generator[Progress, None, Any]:
    """Yield the progress of a phase and return its value, unless an earlier turn has left that in the folder."""
    done, begun = (turn.folder / f"{doing.split()[0]}.{state}" for state in ("done", "begun"))
    if done.is_file():
        return pickle.loads(done.read_bytes())
    # The share that earlier turns reached is this phase's only if one of them began it.
    own = turn if begun.is_file() else replace(turn, reached=0)
    begun.touch()
    for update in work(own):
        if isinstance(update, Progress):
            yield update
        else:
            value = update
    done.write_bytes(pickle.dumps(value))
    return value


@on_device(LONG, "Starting the next step…")
def _run_phase(model: Classifier, phase: _Phase, turn: Turn) -> Updates[Any]:
    def run(advance: Advance) -> Any:
        # The model's own engine is the host's to keep.
        model.engine()
        scratch: AbstractContextManager[None] = cached_in(turn.folder, "store", "compiled", "training")
        with nullcontext() if phase.are_stored else scratch:
            driver = Driver(model.device, Store(), workers=0)
            return phase.run(model.grown(phase.new_classes), driver=driver, advance=advance)

    yield (yield from with_progress(phase.doing, run, turn))

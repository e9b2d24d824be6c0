"""What is known about a folder's answers, in plain sentences for the terminal and the app."""

from collections.abc import Iterator

from stabletta.core.text import counted, listing
from stabletta.data.dataset import NO_LABEL
from stabletta.labelling.answers import SETTLING_LABELS, Answers
from stabletta.labelling.classes import UNTOLD, Classes
from stabletta.labelling.estimate import FEWEST_CHECKS, checks_to_halve
from stabletta.labelling.evidence import DUO, PLAIN, TEACHER

_SOURCES = {PLAIN: "your model", DUO: "your model and the teacher", TEACHER: "the teacher"}


def verdict(answers: Answers) -> list[str]:
    """Return the sentences. The first is the headline."""
    lines = [headline(answers), *about_shots(answers), *about_the_teacher(answers), *about_new_classes(answers.classes)]
    if answers.suspects:
        files = listing([answers.evidence.pictures.names[row] for row in answers.suspects])
        lines.append(f"These labels look wrong, and are marked suspect: {files}.")
    return [*lines, *about_accuracy(answers)]


def headline(answers: Answers) -> str:
    labels, changed = int(answers.is_labelled.sum()), int((answers.indices != answers.evidence.plain_answers).sum())
    source = _SOURCES[answers.opinion] + f", with {counted(labels, 'label')}" * bool(labels)
    differing = f" The plain model differs on {counted(changed, 'picture')}." * bool(changed)
    return f"{counted(len(answers.evidence), 'answer')} from {source}.{differing}"


def about_shots(answers: Answers) -> Iterator[str]:
    counts = (len(answers.evidence.bursts), "burst"), (len(answers.evidence.scenes), "video shot")
    kinds = " and ".join(counted(count, kind) for count, kind in counts if count)
    if kinds:
        yield f"The folder has {kinds}. Each gets one answer and one question, and counts as one picture."


def about_the_teacher(answers: Answers) -> Iterator[str]:
    weighing = answers.evidence.weighing
    if weighing is None:
        return
    if answers.opinion != answers.evidence.first_opinion:
        yield f"Your labels side clearly with {_SOURCES[answers.opinion]}, so the other answers start from there."
    elif weighing.obstacle:
        kappa = "" if weighing.agreement is None else f" (kappa {weighing.agreement:.2f})"
        yield (
            f"The teacher's answers are set aside, and your model's are kept: {weighing.obstacle}{kappa}. "
            "The class names may mean little to the teacher, or the folder may hold few of the classes."
        )
        if answers.is_unsettled:
            yield f"{SETTLING_LABELS} labels where the two differ usually settle it, and those are asked for first."
    else:
        yield f"The teacher has {1 - weighing.share:.0%} of the weight, by how sure and how varied its answers are."
        if weighing.misleading:
            names = listing([answers.classes.names[index] for index in weighing.misleading], 5)
            yield f"It seems to misread some names, so there your model decides: {names}. A description may help."


def about_new_classes(classes: Classes) -> Iterator[str]:
    known, described = classes.known, []
    for name in classes.added:
        described.append(name + "".join(f" (did you mean {known[index]}?)" for index in known.resembling(name)[:1]))
    if described:
        yield f"Your labels add {counted(len(described), 'class', 'es')} to the model's: {listing(described)}."


def about_accuracy(answers: Answers) -> Iterator[str]:
    ours, plain = answers.accuracy, answers.plain_accuracy
    if ours is None or plain is None:
        yield f"The accuracy is unknown. It takes at least {FEWEST_CHECKS} checks, which are a random sample."
        return
    untold, unlabelled = (int((answers.targets == mark).sum()) for mark in (UNTOLD, NO_LABEL))
    if unlabelled:
        yield f"Accuracy, with your labels counted as right: {ours}, against {plain} for the plain model."
        more = min(unlabelled, checks_to_halve(ours.images, len(answers.evidence)))
        yield f"These are 95% intervals, from {ours.images:,} checks. About {more:,} more would halve their width."
    else:
        yield f"Every picture has your label. The plain model agrees with {plain} of them."
    if untold:
        yield f"This leaves out {counted(untold, 'picture')} that you could not tell."

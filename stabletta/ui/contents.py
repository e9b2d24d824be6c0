"""What the tabs say of an uploaded set of images before any work on it."""

from collections.abc import Sequence
from pathlib import Path

from stabletta.core.text import counted
from stabletta.ui.host import Host, Subject
from stabletta.ui.markup import part
from stabletta.ui.screen.drawing import left_out
from stabletta.ui.screen.jobs import Jobs, Pending
from stabletta.ui.work.archives import Contents, Naming, look_inside, unknown_classes


def contents_of(jobs: Jobs, upload: Path | tuple[Path, ...]) -> Contents:
    """Return what a zip or some photos hold, or raise `Pending` until every image has been checked."""
    known = jobs.result(look_inside, upload)
    contents = known.value
    if contents.checked < contents.images:
        raise known.problem or Pending(look_inside.doing, contents.checked / contents.images)
    return contents


def omissions(contents: Contents) -> str:
    """Return notices that name every image that is left out."""
    heading = f"Left out: {counted(len(contents.unlabelled), 'image')} without a label"
    unlabelled = left_out(f"{heading}. Put each image in its class's folder", contents.unlabelled)
    return unreadable_files(list(contents.unreadable.values())) + unlabelled


def unreadable_files(causes: Sequence[str]) -> str:
    return left_out(f"Left out: {counted(len(causes), 'file')} that cannot be read", causes)


def class_problems(host: Host, jobs: Jobs, subject: Subject, contents: Contents) -> str:
    """Return a notice that names the zip's classes that the model cannot place, or nothing if it knows them all."""
    unknown = jobs.result(unknown_classes, Naming(subject, contents.classes)).value if contents.classes else []
    if not unknown:
        return ""
    count = f"{len(unknown)} of the zip's {counted(len(contents.classes), 'class', 'es')}"
    others = [host.title(name) for name in host.models if name != subject.name and host.takes_names(name)]
    way_out = f", or choose {others[0]}, which takes any categories" if others else ""
    heading = f"{host.title(subject.name)} does not know {count}. Rename them in the zip{way_out}"
    return part("listed", heading, unknown, "problem")

"""From a DATA argument to lessons: its labels if nearly every picture has one, and else the teacher's answers too."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stabletta.core import seeds
from stabletta.core.errors import StablettaError, warn
from stabletta.core.labels import Labels, numbered_labels
from stabletta.core.text import listing
from stabletta.data.conditions import Data
from stabletta.data.dataset import Dataset
from stabletta.inference.driver import Advance
from stabletta.labelling.folder import Folder
from stabletta.labelling.given import Given
from stabletta.labelling.label import Request, answer
from stabletta.labelling.label_table import read_entries, table_for
from stabletta.models.model import Model
from stabletta.tuning.goal import Goal
from stabletta.tuning.lessons import NEARLY_ALL, Lessons


@dataclass(frozen=True)
class Material:
    """The pictures that `tune` was given, and who may answer for those without a label."""

    path: Path
    labels: Path | None = None
    teacher: str | None = None
    features: str | None = None
    descriptions: Mapping[str, str] | None = None
    labelled_only: bool = False


def open_material(material: Material) -> Data:
    data = Data(material.path, material.labels)
    if data.is_tree:
        raise StablettaError(
            "A recipe is tuned on one set of images, not an ImageNet-C tree. Copy one severity's folder out of it."
        )
    return data


def gather(
    material: Material,
    data: Data,
    model: Model,
    goal: Goal,
    loading: Mapping[str, Any] | None,
    workers: int | None,
    advance: Advance,
) -> Lessons:
    """Return the lessons. `advance` hears of the teacher's passes, if there are any."""
    pictures, saved = data.everything, read_entries(table_for(material.path))
    if not (data.has_table or material.labelled_only):
        pictures = _without_false_labels(pictures, model.labels)
    labels = {name: text for name, text in zip(pictures.names, pictures.classes, strict=True) if text}
    if not saved and (material.labelled_only or len(labels) >= NEARLY_ALL * len(pictures)):
        return Lessons.of_labels(data.dataset(), model.labels)
    if model.is_pair:
        raise StablettaError("A duo is tuned on labels alone. Give --labelled-only, or leave out --small.")
    limit = goal.limit_for(0)
    if not (labels or saved) and len(pictures) > limit:
        # The teacher is slow, and need not answer for pictures that would be left out.
        warn(f"Taking {limit:,} of the {len(pictures):,} pictures at random. --limit sets how many.")
        pictures = pictures.subset(sorted(seeds.generator("sample", goal.seed).permutation(len(pictures))[:limit]))
    # Against the app's labels, a table's count if they are later, and the names of folders never do.
    given = Given.read(material.labels, pictures.names) if material.labels and saved else Given(labels, time=0)
    teacher = (None, None) if material.labelled_only else (material.teacher, material.features)
    request = Request(material.path, None, *teacher, material.descriptions or {}, 0, 0, allow_truncated=False)
    answers = answer(request, Folder(pictures), given, model.lead, loading, workers, advance)
    assert answers is not None
    return Lessons.of_answers(answers, material.labelled_only)


def _without_false_labels(pictures: Dataset, known: Labels) -> Dataset:
    """Subfolders may name days or cameras. They are labels only if one of them names a class of the model."""
    names = pictures.class_names
    if not names or any(known.matches(name) or known.lookup(name) is not None for name in names):
        return pictures
    if known == numbered_labels(len(known)):
        pictures.targets(known)  # The model's class names are missing, which this tells.
    warn(
        f"The folders {listing(names, 3)} name none of the model's classes, so they are not read as labels. "
        "If they are all new classes, give --labelled-only."
    )
    return replace(pictures, classes=[""] * len(pictures), groups=None)

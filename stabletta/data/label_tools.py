"""The exports of labelling tools, each as a plain table with one row for every label of a picture."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.text import listing
from stabletta.data.file_names import has_image_suffix
from stabletta.data.headings import FILE_HEADINGS, TRUTH_HEADINGS, VALUE_HEADINGS, plain_heading
from stabletta.data.table_files import Row, TableFile, read_text

_STUDIOS_SIGNS = {"annotation_id", "annotator", "lead_time"}
_STUDIOS_OWN = {*_STUDIOS_SIGNS, "id", "created_at", "updated_at", "agreement", "history"}
_MOST_TITLE_ROWS = 20
_MARK = re.compile(r"[01]([.,]0+)?")


class _Picture(NamedTuple):
    line: int
    file: str
    labels: Sequence[str]
    split: str = ""


def cvat_rows(file: TableFile) -> list[Row]:
    """Read "CVAT for images", in which a picture's class is its tag."""
    try:
        images = ElementTree.fromstring(read_text(file).lstrip()).findall("image")
    except ElementTree.ParseError as error:
        raise StablettaError(f"{file} is not well-formed XML: {first_line(error)}.") from error
    pictures = []
    for number, image in enumerate(images, 1):
        # A project's export keeps each subset in a folder of its own.
        subset, tags = image.get("subset", ""), [tag.get("label", "") for tag in image.findall("tag")]
        pictures.append(_Picture(number, f"{subset}/{image.get('name', '')}".lstrip("/"), tags, subset))
    if not any(picture.labels for picture in pictures):
        raise StablettaError(f"{file} gives no picture a tag. In CVAT, label with tags and export as CVAT for images.")
    return _as_rows(pictures)


def tool_rows(file: TableFile, rows: Sequence[Row]) -> list[Row] | None:
    """Read Label Studio's exports, or a table with a column for each class. Return None for any other table."""
    for at, (_, headings) in enumerate(rows[:_MOST_TITLE_ROWS]):
        if any(map(has_image_suffix, headings)):
            break
        records = ((line, dict(zip(headings, cells, strict=False))) for line, cells in rows[at + 1 :])
        if {"data", "annotations"} <= set(headings):
            return _as_rows(_studios_tasks(file, records))
        if set(headings) >= _STUDIOS_SIGNS:
            return _as_rows(_studios_records(file, list(records)))
        marked = _marked(file, headings, rows[at + 1 :])
        if marked:
            return _as_rows(marked)
    return None


def _as_rows(pictures: Iterable[_Picture]) -> list[Row]:
    rows = ((one.line, [one.file, label.strip(), one.split]) for one in pictures for label in one.labels or [""])
    return [(0, ["file", "label", "split"]), *rows]


def _studios_tasks(file: TableFile, tasks: Iterable[tuple[int, Mapping[str, str]]]) -> list[_Picture]:
    """Read the full JSON form. Its predictions, drafts and skipped annotations are no labels."""
    try:
        found = [
            (line, json.loads(task["data"]), _choices_in(json.loads(task["annotations"] or "[]")))
            for line, task in tasks
        ]
        source = _picture_column(file, [data for _, data, _ in found])
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise StablettaError(f"{file} is no export of Label Studio: {first_line(error)}") from error
    control = _label_column(file, [name for _, _, choices in found for name in choices])
    return [_Picture(line, str(data.get(source, "")), choices.get(control, [])) for line, data, choices in found]


def _choices_in(annotations: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Return what was chosen for the whole picture, by the name of the control. A box has choices of its own."""
    choices: dict[str, list[str]] = {}
    for annotation in annotations:
        for result in () if annotation.get("was_cancelled") else annotation["result"]:
            if result.get("value", {}).keys() == {"choices"}:
                choices.setdefault(str(result["from_name"]), []).extend(map(str, result["value"]["choices"]))
    return choices


def _studios_records(file: TableFile, records: Sequence[tuple[int, Mapping[str, str]]]) -> list[_Picture]:
    """Read the CSV, TSV and JSON-MIN forms, in which nothing tells a control's column from one of the task's data."""
    source = _picture_column(file, [record for _, record in records])
    filled = [(name, cell) for _, record in records for name, cell in record.items() if cell]
    others = {source, *_STUDIOS_OWN, *(name for name, cell in filled if _chosen(cell) is None)}
    control = _label_column(file, [name for name, _ in filled if name not in others])
    return [_Picture(line, record.get(source, ""), _chosen(record.get(control, "")) or []) for line, record in records]


def _chosen(cell: str) -> list[str] | None:
    """Return the choices in a cell, which is JSON if there are several. Return None for boxes and other results."""
    if not cell.startswith(('{"', '[{"')):
        return [cell]
    try:
        return list(map(str, json.loads(cell)["choices"]))
    except (ValueError, TypeError, KeyError):
        return None


def _picture_column(file: TableFile, records: Sequence[Mapping[str, Any]]) -> str:
    columns = Counter(name for record in records for name, cell in record.items() if has_image_suffix(str(cell)))
    if not columns:
        raise StablettaError(f"No task of {file} names a picture.")
    return columns.most_common(1)[0][0]


def _label_column(file: TableFile, columns: Sequence[str]) -> str:
    """Pick the one that holds the classes. Label Studio's template for classification calls it `choice`."""
    names = list(dict.fromkeys(columns))
    if not names:
        raise StablettaError(f"{file} holds no choices for whole pictures. Boxes and masks are no classes.")
    known = [name for heading in (*TRUTH_HEADINGS, "choice") for name in names if plain_heading(name) == heading]
    if not known and len(names) > 1:
        raise StablettaError(f"Which holds the classes in {file}: {listing(names)}? Rename it to true_label.")
    return (known or names)[0]


def _marked(file: TableFile, headings: Sequence[str], rows: Sequence[Row]) -> list[_Picture] | None:
    """Read a table with a column of 0 and 1 for each class, as Roboflow's. Return None for any other."""
    plain = list(map(plain_heading, headings))
    source = next((plain.index(heading) for heading in FILE_HEADINGS if heading in plain), None)
    is_roboflows = file.name == "_classes.csv"
    if source is None or not (is_roboflows or set(plain).isdisjoint(VALUE_HEADINGS)):
        return None
    rows = [(line, cells) for line, cells in rows if len(cells) >= len(headings)]
    others = [at for at, heading in enumerate(headings) if heading and at != source]
    classes = [at for at in others if all(_MARK.fullmatch(cells[at]) for _, cells in rows)]
    marked = [[headings[at] for at in classes if cells[at].startswith("1")] for _, cells in rows]
    # Beside other columns, two of 0 and 1 may be mere flags.
    are_classes = is_roboflows or classes == others or all(len(names) == 1 for names in marked)
    if not rows or len(classes) < 2 or not are_classes:
        return None
    # Roboflow gives the pictures without a label a column of their own.
    labels = ([name for name in names if name.casefold() != "unlabeled"] for names in marked)
    return [_Picture(line, cells[source], own) for (line, cells), own in zip(rows, labels, strict=True)]

"""The exports of labelling tools, each as a plain table with one row for every label of a picture."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
        if _has_a_column_for_each_class(file, headings, rows, at + 1):
            return _as_rows(_marked(headings, rows[at + 1 :]))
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
                choices.setdefault(result["from_name"], []).extend(map(str, result["value"]["choices"]))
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


def _has_a_column_for_each_class(file: TableFile, headings: Sequence[str], rows: Sequence[Row], first: int) -> bool:
    """Tell whether all but the first column hold 0 or 1 from the row `first` on, as in Roboflow's tables."""
    classes = list(filter(None, headings[1:]))
    if len(classes) < 2 or first == len(rows) or plain_heading(headings[0]) not in FILE_HEADINGS:
        return False
    if any(plain_heading(name) in VALUE_HEADINGS for name in classes) and file.name != "_classes.csv":
        return False
    marks = (rows[at][1][1 : len(classes) + 1] for at in range(first, len(rows)))
    return all(len(own) == len(classes) and all(map(_MARK.fullmatch, own)) for own in marks)


def _marked(headings: Sequence[str], rows: Sequence[Row]) -> Iterator[_Picture]:
    for line, (file, *marks) in rows:
        names = (name for name, mark in zip(headings[1:], marks, strict=False) if mark.startswith("1"))
        # Roboflow gives the pictures without a label a column of their own.
        yield _Picture(line, file, [name for name in names if name != "Unlabeled"])

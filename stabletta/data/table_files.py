"""The rows of a text table or a workbook, on disk or inside an archive."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.records import FORMULA_STARTS
from stabletta.data.containers import MAX_MEMBER_BYTES
from stabletta.data.file_names import has_image_suffix

Row = tuple[int, list[str]]
"""A line number and its cells."""


@dataclass(frozen=True)
class Packed:
    """A file from inside an archive."""

    path: Path
    content: bytes

    @property
    def name(self) -> str:
        return self.path.name

    def read_bytes(self) -> bytes:
        return self.content

    def __str__(self) -> str:
        return str(self.path)


TableFile = Path | Packed


def is_workbook(file: TableFile) -> bool:
    return file.name.lower().endswith((".xlsx", ".xlsm"))


def readings(file: TableFile) -> dict[str, list[Row]]:
    """Return each way to read a file as rows: a workbook's sheets, JSON records, or text under each separator."""
    if is_workbook(file):
        return read_sheets(file)
    text = read_text(file)
    if file.name.lower().endswith((".json", ".jsonl")):
        return {"JSON": _json_rows(file, text)}
    return {mark: split_text(file, text, mark) for mark in ",;\t| "}


def read_records(file: TableFile, headings: Sequence[str]) -> list[dict[str, str]]:
    """Return the rows of a table that has these headings, among others, in its first row."""
    for (_, first), *rows in filter(None, readings(file).values()):
        if set(headings) <= set(first):
            width = max(len(cells) for _, cells in [(0, first), *rows])
            names = [heading or f"column {at}" for at, heading in enumerate(first + [""] * (width - len(first)), 1)]
            return [dict(zip(names, cells + [""] * (width - len(cells)), strict=True)) for _, cells in rows]
    raise StablettaError(f"{file} needs the headings {' and '.join(headings)} in its first row.")


def read_text(file: TableFile) -> str:
    """Return the text of a file in any encoding that Excel saves: UTF-8, UTF-16 with its mark, or Windows-1252."""
    from bs4 import UnicodeDammit

    content = _read(file)
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup if content else ""
    return io.StringIO(text, newline=None).read()


def split_text(file: TableFile, text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = _filled((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise StablettaError(f"{file}, line {reader.line_num}: {error}. Look for an unclosed quote.") from error
    is_ours = bool(rows) and not {"your_label", "plain_label"}.isdisjoint(rows[0][1])
    return [(line, list(map(_unquoted, cells))) for line, cells in rows] if is_ours else rows


def read_sheets(file: TableFile) -> dict[str, list[Row]]:
    """Return each visible sheet by its title. A formula gives the value that was saved with it."""
    import openpyxl

    content, sheets = io.BytesIO(_read(file)), {}
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MAX_MEMBER_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_MEMBER_BYTES // 10**6} MB")
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(content, read_only=True, data_only=True)) as workbook,
        ):
            for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # Some programs state a wrong size.
                rows = ([_cell_text(value) for value in row] for row in sheet.iter_rows(values_only=True))
                sheets[sheet.title] = _filled(enumerate(rows, 1))
    except Exception as error:  # openpyxl reports damage with many kinds of exception.
        raise StablettaError(f"Cannot read {file} as an Excel workbook: {first_line(error)}.") from error
    # As in the sheet's CSV, every row is as wide as the widest.
    for table in sheets.values():
        width = max((len(cells) for _, cells in table), default=0)
        for _, cells in table:
            cells += [""] * (width - len(cells))
    return sheets


def _json_rows(file: TableFile, text: str) -> list[Row]:
    try:
        has_lines = not text.lstrip().startswith("[") and re.search(r"}[ \t]*\n\s*{", text)
        records = [json.loads(line) for line in text.split("\n") if line.strip()] if has_lines else json.loads(text)
        if isinstance(records, dict):
            is_a_map = any(map(has_image_suffix, records))
            records = [{"file": key, "label": value} for key, value in records.items()] if is_a_map else [records]
        headings = list(dict.fromkeys(key for record in records for key in record))
        return _filled(
            enumerate([headings, *([_cell_text(record.get(key)) for key in headings] for record in records)])
        )
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise StablettaError(f"{file} is no list of JSON records: {first_line(error)}.") from error


def _unquoted(cell: str) -> str:
    """Take off the quote with which our own CSV files keep a spreadsheet from running a name as a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _read(file: TableFile) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise StablettaError(f"Cannot read {file}: {error.strerror}.") from error


def _filled(rows: Iterable[Row]) -> list[Row]:
    return [(line, [cell.strip() for cell in cells]) for line, cells in rows if any(map(str.strip, cells))]


def _cell_text(value: object) -> str:
    """Return a value as a CSV file would hold it. A list of one label is that label."""
    if isinstance(value, list) and len(value) <= 1 and not any(isinstance(one, list | dict) for one in value):
        value = next(iter(value), None)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)

"""Rows of results as CSV, JSON or an Excel workbook, written as they come."""

import csv
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from stabletta.core.errors import StablettaError
from stabletta.core.storage import replacing
from stabletta.core.text import printable

Record = Mapping[str, Any]

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_EXCEL_ROWS = 1_048_576


def write_records(path: Path, records: Iterable[Record]) -> None:
    """Write CSV, a workbook, a JSON array or JSON lines, by the suffix. The file appears only when it is whole."""
    require_record_file(path)
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        with replacing(path) as scratch:
            _write_workbook(scratch, records, path.name)
        return
    # Excel needs the byte order mark to read accents.
    encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        {".csv": write_csv, ".json": _write_array, ".jsonl": write_json_lines}[suffix](file, records)


def require_record_file(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx", ".json", ".jsonl"):
        raise StablettaError(f"{path} must end in .csv, .xlsx, .json or .jsonl.")


def write_csv(file: TextIO, records: Iterable[Record]) -> None:
    """Write the values that are not nested. Text that a spreadsheet would run as a formula gets a leading quote."""
    writer = None
    for record in records:
        cells = {key: _as_text(value) for key, value in record.items() if not isinstance(value, list | dict)}
        if writer is None:
            writer = csv.DictWriter(file, list(cells))
            writer.writeheader()
        writer.writerow(cells)


def write_json_lines(file: TextIO, records: Iterable[Record]) -> None:
    for record in records:
        print(json.dumps(record), file=file, flush=True)


def _write_array(file: TextIO, records: Iterable[Record]) -> None:
    file.write("[")
    for number, record in enumerate(records):
        file.write(f"{',' * bool(number)}\n{json.dumps(record)}")
    file.write("\n]\n")


def _write_workbook(path: Path, records: Iterable[Record], name: str) -> None:
    """Write the same columns as the CSV has. Rows go to a temporary file as they come."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # XML has no place for control codes, and Excel would read `_x0041_` in a name as the code of a letter.
        text = WriteOnlyCell(sheet, re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", printable(value)))
        text.data_type = "s"
        if value.startswith(FORMULA_STARTS):
            text.quotePrefix = True  # It stays text when the cell is edited.
        return text

    workbook = Workbook(write_only=True)
    sheet, columns = workbook.create_sheet("Results"), None
    sheet.freeze_panes = "A2"
    try:
        for row, record in enumerate(records, 2):
            if row > _EXCEL_ROWS:
                raise StablettaError(f"{name} would pass Excel's limit of {_EXCEL_ROWS:,} rows. Write a .csv instead.")
            if columns is None:
                columns = [key for key, value in record.items() if not isinstance(value, list | dict)]
                sheet.append([cell(key) for key in columns])
            sheet.append([cell(record.get(key)) for key in columns])
    finally:
        sheet.close()
    workbook.save(path)


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A file's name need not be valid Unicode.
    return "'" * value.startswith(FORMULA_STARTS) + value.encode(errors="replace").decode()

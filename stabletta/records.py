"""Rows of results as CSV or JSON lines, written as they come."""

import csv
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from stabletta.errors import StablettaError
from stabletta.storage import replacing

Record = Mapping[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_records(path: Path, records: Iterable[Record]) -> None:
    """By its suffix: CSV, a JSON array, or JSON lines. The file appears only when it is whole."""
    require_record_file(path)
    suffix = path.suffix.lower()
    # Excel needs the byte order mark to read accents.
    encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        {".csv": write_csv, ".json": _write_array, ".jsonl": write_json_lines}[suffix](file, records)


def require_record_file(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".json", ".jsonl"):
        raise StablettaError(f"{path} must end in .csv, .json or .jsonl.")


def write_csv(file: TextIO, records: Iterable[Record]) -> None:
    """Nested values are left out, and text that a spreadsheet would run as a formula gets a leading quote."""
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


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A file's name need not be valid Unicode.
    return "'" * value.startswith(_FORMULA_STARTS) + value.encode(errors="replace").decode()

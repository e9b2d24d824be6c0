import os
import zipfile

import openpyxl
import pytest
from openpyxl.utils.escape import unescape

from stabletta import StablettaError
from stabletta.core.records import write_records


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    same = ["=1+1", "@SUM(A1)", "-2", "007", "#N/A", "2024-01-02", "café <b>", "tile_x0012_.png"]
    names = [*same, "a\nb\x1b[0m\0", os.fsdecode(b"caf\xe9")]
    records = ({"file": name, "confidence": 0.5, "sure": True, "time": None, "top": [1]} for name in names)
    path = tmp_path / "a.XLSX"
    write_records(path, records)
    header, *rows = openpyxl.load_workbook(path).active
    assert [cell.value for cell in header] == ["file", "confidence", "sure", "time"]
    assert [unescape(row[0].value) for row in rows] == [*same, r"a\nb\x1b[0m\x00", r"caf\xe9"]
    assert {(row[0].data_type, *(cell.value for cell in row[1:])) for row in rows} == {("s", 0.5, True, None)}
    assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


def test_the_row_limit_is_an_error_that_keeps_the_earlier_file(tmp_path, monkeypatch):
    monkeypatch.setattr("stabletta.core.records._EXCEL_ROWS", 4)
    path = tmp_path / "a.xlsx"
    write_records(path, [{"n": 1}] * 3)
    with pytest.raises(StablettaError, match=r"a\.xlsx would pass Excel's limit .*\.csv"):
        write_records(path, [{"n": 2}] * 4)
    assert list(openpyxl.load_workbook(path).active.values) == [("n",), (1,), (1,), (1,)]
    assert list(tmp_path.iterdir()) == [path]


def test_no_records_make_an_empty_workbook(tmp_path):
    write_records(tmp_path / "a.xlsx", [])
    assert not list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.values)

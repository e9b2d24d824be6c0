import csv
import errno
import json
import os

import pytest
import torch

from stabletta import StablettaError
from stabletta.core.records import write_records
from stabletta.core.storage import read_json, write_bytes
from stabletta.core.tensor_files import read_tensors, write_tensors


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_bytes(tmp_path / "a", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StablettaError, match="No space left"):
        write_bytes(tmp_path / "a", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"old")]


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "Cannot read"), ("[]", "no format number"), ('{"format": 2}', "newer stabletta")]
)
def test_unusable_json_is_refused(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(StablettaError, match=cause):
        read_json(tmp_path / "a.json", "a test file", 1)


def test_tensors_round_trip_and_damage_is_named(tmp_path):
    values, path = torch.arange(6.0).view(2, 3), tmp_path / "a.safetensors"
    write_tensors(path, {"a": values, "b": values.T}, {"format": 1, "note": "é"})
    tensors, header = read_tensors(path, "a test file", 1)
    assert torch.equal(tensors["b"], values.T) and header == {"format": 1, "note": "é"}
    with pytest.raises(StablettaError, match="newer"):
        read_tensors(path, "a test file", 0)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(StablettaError, match=r"a\.safetensors as a test file"):
        read_tensors(path, "a test file", 1)


def test_csv_keeps_names_as_text(tmp_path):
    names = ['a, "b".jpg', "é <b>.jpg", "=1+1.jpg", "@x", "two\nlines"]
    write_records(tmp_path / "a.csv", [{"file": name, "gain": -1, "top5": []} for name in names])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["file", "gain"], *([f"'{name}" if name[0] in "=@" else name, "-1"] for name in names)]


@pytest.mark.parametrize("records", [[], [{"file": "=é", "top5": [1]}, {"file": "b", "top5": []}]])
def test_json_records_round_trip(tmp_path, records):
    write_records(tmp_path / "a.json", iter(records))
    write_records(tmp_path / "a.jsonl", iter(records))
    assert json.loads((tmp_path / "a.json").read_text()) == records
    assert [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()] == records

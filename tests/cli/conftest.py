import csv
import json
import warnings
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from huggingface_hub import constants

from stabletta.cli import main
from tests.cli import ranks


@dataclass
class Result:
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def error(self):
        """The one line that a mistake gets, apart from progress and notices."""
        lines = [line for line in self.err.splitlines() if line.strip() and "% |" not in line and "Note: " not in line]
        assert len(lines) == 1 and lines[0].startswith("Error: "), self.err
        return lines[0]


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: pytest.fail("tried to download"))


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """For the commands that run in processes of their own."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        with warnings.catch_warnings(action="default"), pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        result = Result(*capsys.readouterr())
        assert (stop.value.code or 0) == status, result.err
        return result

    return run


@pytest.fixture
def forked(tmp_path):
    """Runs commands at once, as the ranks of one run, and returns their exit statuses and standard errors."""
    return partial(ranks.run, tmp_path / "errors")


@pytest.fixture(scope="session")
def tiny(tiny_cnn_folder):
    """The options for the tiny model. A later `--model` overrides it."""
    return ["--model", tiny_cnn_folder, "--device", "cpu", "--backend", "eager"]


@pytest.fixture
def evaluate(cli, tiny, class_folders, tmp_path):
    """Runs `eval` into `tmp_path / out`. Returns the summary, or after a failure the error."""

    def run(*options, data=class_folders, out="out", status=0):
        result = cli("eval", data, "--out", tmp_path / out, *tiny, "--workers", 0, *options, status=status)
        return result.error if status else json.loads((tmp_path / out / "summary.json").read_text())

    return run


@pytest.fixture(scope="session")
def rows():
    def read(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return read

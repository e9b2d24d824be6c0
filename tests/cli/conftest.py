import csv
import json
import os
import socket
import sys
import warnings
from dataclasses import dataclass
from multiprocessing import get_context

import pytest
import torch
from huggingface_hub import constants

from stabletta.cli import main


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
    """Runs commands at once, each in a copy of this process, and returns their exit statuses and standard errors.

    Several commands are the ranks of one run. A new interpreter would spend eight seconds on imports.
    """

    def child(rank, commands, port):
        if len(commands) > 1:
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(len(commands)), MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
            os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        sys.stderr = (errors / str(rank)).open("w", buffering=1)
        main(list(map(str, commands[rank])))

    def run(*commands):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        ranks = [get_context("fork").Process(target=child, args=(at, commands, port)) for at in range(len(commands))]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(120)
            rank.kill()
        return [(rank.exitcode, (errors / str(at)).read_text()) for at, rank in enumerate(ranks)]

    errors = tmp_path / "errors"
    errors.mkdir()
    return run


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

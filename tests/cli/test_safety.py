"""Nothing of the user's is overwritten, and nothing hangs."""

import os
import shutil
import signal
import subprocess
import sys

import pytest


@pytest.fixture
def here(tmp_path, monkeypatch, class_folders, tiny_cnn_folder):
    shutil.copytree(class_folders, tmp_path / "data")
    shutil.copytree(tiny_cnn_folder, tmp_path / "model")
    (tmp_path / "mine" / "work").mkdir(parents=True)
    for name in ("mine.csv", "mine.xlsx", "mine.json", "mine/pairs.html", "mine/spread.json"):
        (tmp_path / name).write_text("file,label\nred0.png,red\n")
    (tmp_path / "link.csv").symlink_to("mine.csv")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict data --save-state model/model.safetensors", "not an adaptation state"),
        ("predict data --save-state data/red/red0.png", "not an adaptation state"),
        ("predict data/red/red0.png --save-state ./data/red/red0.png", "is an input"),
        ("predict data --out a.csv --segments data/../a.csv", "two outputs"),
        ("predict data --groups mine.csv --out link.csv", "is an input"),
        ("predict data --out mine.csv", "not a table of answers"),
        ("predict data --out mine.xlsx", "not a table of answers"),
        ("predict data --out mine.csv/a.csv", "mine.csv is a file"),
        ("predict data --save-state mine", "is a folder"),
        ("eval data --out mine", "not part of an evaluation"),
        ("calibrate data --small model --out model/config.json", "not a temperature file"),
        ("sweep pairs data --out mine", "not a report"),
        ("paper holder data --out mine", "not a study"),
    ],
)
def test_an_output_that_would_destroy_something_is_refused_before_any_work(cli, here, forwards, command, cause):
    def contents():
        return {path: path.read_bytes() for path in here.rglob("*") if path.is_file()}

    before = contents()
    assert cause in cli(*command.split(), "--model", "model", status=1).error
    assert contents() == before and not forwards


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "xlsx"])
def test_a_command_may_replace_its_own_outputs(cli, tiny, here, suffix):
    outputs = ["--out", f"a.{suffix}", "--segments", f"b.{suffix}", "--method", "tent", "--save-state", "state"]
    cli("predict", "data/red", *tiny, *outputs)
    before = (here / "state").read_bytes()
    cli("predict", "data/teal", *tiny, *outputs, "--state", "state")
    assert (here / "state").read_bytes() != before


def test_a_damaged_state_is_refused(cli, tiny, here):
    cli("predict", "data/red", *tiny, "--method", "tent", "--save-state", "state")
    content = (here / "state").read_bytes()
    (here / "state").write_bytes(content[:-200] + bytes([content[-200] ^ 64]) + content[-199:])
    assert "checksum" in cli("predict", "data/red", *tiny, "--state", "state", status=1).error


def test_ctrl_c_ends_a_command_even_if_a_library_swallows_it(tmp_path):
    program = """
import pathlib, signal, time
from stabletta.cli import terminal
from stabletta.core.storage import replacing

terminal._SECONDS_TO_STOP = 0.1
with terminal.obeying_ctrl_c(), replacing(pathlib.Path("out.csv")) as scratch:
    scratch.write_text("half")
    try:
        signal.raise_signal(signal.SIGINT)
    except BaseException:
        time.sleep(100)
"""
    root = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | root, timeout=90)
    assert done.returncode == 128 + signal.SIGINT and not list(tmp_path.iterdir())


def test_a_rank_that_fails_stops_the_other_with_one_line(forked, tiny, class_folders, tmp_path):
    commands = (["eval", data, "--out", tmp_path / "out", *tiny] for data in (class_folders, tmp_path / "absent"))
    statuses, (first, second) = zip(*forked(*commands), strict=True)
    assert statuses == (1, 1) and "Traceback" not in first + second
    assert "Another process of this run has stopped" in first and "no data at" in second


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder that not even root can write to")
@pytest.mark.parametrize(
    "command", ["tune data --out /proc/new/a.json", "predict data --out /proc/a.csv", "eval data --out /proc/a"]
)
def test_an_output_that_cannot_be_written_is_refused_before_any_work(cli, here, forwards, command):
    assert "no file can be made in /proc" in cli(*command.split(), "--model", "model", status=1).error
    assert not forwards

"""An interrupted evaluation goes on where it stopped, and ends with the same result."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest

from stabletta.core.processes import Processes
from stabletta.evaluation.folder import ResultFolder
from tests.cli.ranks import LOOPBACK, free_port

MIXING = ["--method", "stable,coherent", "-n", 2, "--partner", "batch"]
LEARNING = ["--method", "tent", "--eta", "on,off", "--guard", "on,off", "--rate", 0.01]


@pytest.fixture(scope="module")
def data(tmp_path_factory, paint, tiny_cnn):
    """Four chunks of work, the last of them short."""
    root = tmp_path_factory.mktemp("long")
    for name in tiny_cnn.labels.names:
        (root / name).mkdir()
        for number in range(35):
            paint(name, number).save(root / name / f"{number}.png")
    return root


def results(folder):
    runs = json.loads((folder / "summary.json").read_text())["runs"]
    untimed = [{key: value for key, value in run.items() if "second" not in key} for run in runs]
    return untimed, [(folder / run["predictions"]).read_text() for run in runs]


def chunks(folder):
    return {path: path.stat().st_mtime_ns for path in sorted(folder.glob("work/*/0*.safetensors"))}


def die_at_the_third_chunk():
    replace = Path.replace

    def dying(scratch, path):
        return os.kill(os.getpid(), signal.SIGKILL) if path.name == "00002.safetensors" else replace(scratch, path)

    Path.replace = dying


def test_killed_and_resumed(evaluate, forked, tiny, data, tmp_path):
    options = [*MIXING, "--method", "stable,coherent,tent"]
    command = "eval", data, "--out", tmp_path / "out", *tiny, "--workers", 0, *options
    ((status, told),) = forked(command, before=die_at_the_third_chunk)
    assert status == -signal.SIGKILL, told
    finished = chunks(tmp_path / "out")
    evaluate(*options, "--workers", 2, data=data)
    evaluate(*options, data=data, out="whole")
    assert results(tmp_path / "out") == results(tmp_path / "whole")
    assert len(finished) == 2 and finished.items() < chunks(tmp_path / "out").items()


@pytest.mark.parametrize(
    ("options", "room"),
    [
        (MIXING, 1),
        (LEARNING, 2),
        ([*LEARNING, "--corruption", "clean,contrast", "--severity", 1, "--limit", 80, "--reset", "continual"], 2),
        ([*LEARNING, "--corruption", "clean,contrast", "--severity", 1, "--limit", 80, "--reset", "continual"], 3),
    ],
)
def test_a_full_disk_loses_no_finished_work(evaluate, data, tmp_path, monkeypatch, options, room):
    def fsync(_):
        if len(chunks(tmp_path / "out")) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in evaluate(*options, data=data, status=1)
    finished = chunks(tmp_path / "out")
    assert len(finished) == room and not list(tmp_path.rglob("*.partial"))
    evaluate(*options, data=data)
    evaluate(*options, data=data, out="whole")
    assert results(tmp_path / "out") == results(tmp_path / "whole")
    assert finished.items() < chunks(tmp_path / "out").items()


def test_tent_starts_afresh_on_each_corruption_unless_continual(evaluate):
    def last_nll(corruptions, reset):
        options = ["--method", "tent", "--rate", 0.01, "--guard", "off", "--corruption", corruptions, "--reset", reset]
        return evaluate(*options, "--limit", 32, "--severity", 1, out=corruptions + reset)["runs"][-1]["nll"]

    assert last_nll("contrast", "corruption") == last_nll("clean,contrast", "corruption")
    assert last_nll("contrast", "continual") != last_nll("clean,contrast", "continual")


@pytest.mark.parametrize(("options", "kept"), [(MIXING, 4), (LEARNING, -4)])
def test_a_damaged_chunk_is_computed_again(evaluate, data, tmp_path, options, kept):
    evaluate(*options, data=data)
    before, chunk = results(tmp_path / "out"), list(chunks(tmp_path / "out"))[1]
    chunk.write_bytes(chunk.read_bytes()[:kept] + b"junk")
    evaluate(*options, data=data)
    assert results(tmp_path / "out") == before


@pytest.mark.parametrize("options", [MIXING, [*LEARNING[:2], "--corruption", "clean,contrast", "--reset", "continual"]])
def test_a_repaired_image_is_scored(evaluate, class_folders, tmp_path, options):
    photo = shutil.copytree(class_folders, data := tmp_path / "data") / "red" / "red3.png"
    content = photo.read_bytes()
    photo.write_bytes(b"junk")
    assert evaluate(*options, data=data)["runs"][0]["images"] == 71
    photo.write_bytes(content)
    assert evaluate(*options, data=data)["unreadable"] == []
    evaluate(*options, data=data, out="whole")
    assert results(tmp_path / "out") == results(tmp_path / "whole")


def test_each_chunk_keeps_the_engine_that_computed_it(evaluate, tmp_path):
    def engine(backend):
        return evaluate("--method", "plain", "--backend", backend)["runs"][0]["engine"]

    assert engine("eager") == engine("torch") == "eager-fp32"
    list(chunks(tmp_path / "out"))[1].unlink()
    assert engine("torch") == "eager-fp32 + torch-cpu-fp32"


def test_ctrl_c_says_how_to_go_on(cli, tiny, class_folders, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ResultFolder, "write_chunk", interrupt)
    assert "same command resumes" in cli("eval", class_folders, "--out", tmp_path, *tiny, "-n", 1, status=130).err


def test_other_settings_data_or_weights_are_refused(
    evaluate, class_folders, tiny_cnn_folder, tiny_vit_folder, tmp_path, paint
):
    data, model = (
        shutil.copytree(class_folders, tmp_path / "data"),
        shutil.copytree(tiny_cnn_folder, tmp_path / "model"),
    )

    def refusal(*options):
        return evaluate("-n", 2, "--model", model, *options, data=data, status=1)

    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}

    evaluate("-n", 2, "--model", model, data=data)
    before = contents()
    assert "batch_sizes was [16], now [8]" in refusal("--batch-size", 8)
    assert "methods" in refusal("-n", 3) and "seeds" in refusal("--seed", 1) and "order" in refusal("--order", "sorted")
    paint("red", 50).save(data / "red" / "new.png")
    assert "other data" in refusal()
    (data / "red" / "new.png").unlink()
    config = (model / "config.json").read_text()
    (model / "config.json").write_text(config.replace('"crop_pct": 1.0', '"crop_pct": 0.8'))
    assert "(preprocessing was" in refusal()
    shutil.copytree(tiny_vit_folder, model, dirs_exist_ok=True)
    assert "(weights was" in refusal()
    assert contents() == before


def test_someone_elses_summary_is_not_overwritten(evaluate, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "summary.json").write_text("mine")
    assert "another --out" in evaluate(status=1) and (tmp_path / "out" / "summary.json").read_text() == "mine"


@pytest.mark.parametrize("reset", ["corruption", "continual"])
def test_each_chain_of_tent_states_stays_in_one_process(
    cli, evaluate, tiny, class_folders, tmp_path, monkeypatch, reset
):
    options = [
        *LEARNING,
        "--corruption",
        "clean,contrast",
        "--severity",
        1,
        "--seed",
        "0,1",
        "--limit",
        16,
        "--reset",
        reset,
    ]
    evaluate(*options, out="one")
    monkeypatch.setattr(Processes, "wait_for_all", lambda _, failure=None: failure)
    for rank, finished in ((1, 2), (0, 4)):
        monkeypatch.setattr("stabletta.evaluation.evaluate.joined", partial(nullcontext, Processes(rank, 2)))
        cli("eval", class_folders, "--out", tmp_path / "out", *tiny, "--workers", 0, *options)
        assert len(chunks(tmp_path / "out")) == finished
    assert results(tmp_path / "out") == results(tmp_path / "one")


def test_two_processes_agree_with_one_and_resume_its_work(evaluate, tiny, data, tmp_path):
    options = [*MIXING, "--order", "shuffled,sorted"]
    evaluate(*options, data=data, out="one")
    shutil.copytree(tmp_path / "one", tmp_path / "out")
    for chunk in list(chunks(tmp_path / "out"))[1:]:
        chunk.unlink()
    port = free_port()
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    command = [*launch, "-m", "stabletta", "eval", data, "--out", tmp_path / "out", *tiny, "--workers", 0, *options]
    done = subprocess.run(
        [sys.executable, *map(str, command)], capture_output=True, text=True, env=os.environ | LOOPBACK, timeout=300
    )
    assert done.returncode == 0 and done.stdout.count("(order sorted)") == 1, done.stderr

    def assert_agreement(processes):
        ours, theirs = (json.loads((tmp_path / name / "summary.json").read_text()) for name in ("out", "one"))
        assert ours["processes"] == processes
        for run, other in zip(ours["runs"], theirs["runs"], strict=True):
            assert (run["images"], run["top1"], run["vs_plain"]) == (210, other["top1"], other["vs_plain"])
            assert run["nll"] == pytest.approx(other["nll"], abs=1e-5)

    assert_agreement(2)
    list(chunks(tmp_path / "out"))[2].unlink()
    evaluate(*options, data=data)
    assert_agreement(1)

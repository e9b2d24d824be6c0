"""`predict --out` in parts: stopped and resumed, or shared under torchrun, it gives one whole run's rows."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import av
import pytest

from stabletta.inference import job
from stabletta.inference.stored_parts import read_items

SAMPLE = Path(__file__).parents[1] / "inference" / "samples" / "predict-part-1.jsonl.gz"


@pytest.fixture
def photos(class_folders, paint, tmp_path):
    """72 photos, one file that is none, and a clip."""
    folder = shutil.copytree(class_folders, tmp_path / "photos")
    (folder / "blue" / "blue0.jpg").write_text("no picture")
    with av.open(str(folder / "a.mp4"), "w") as file:
        stream = file.add_stream("mpeg4", 4, width=48, height=40, pix_fmt="yuv420p")
        for frame in [*(av.VideoFrame.from_image(paint("red", number)) for number in range(4)), None]:
            file.mux(stream.encode(frame))
    return folder


@pytest.fixture
def predict(cli, tiny, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "_PART_PHOTOS", 16)
    return lambda *options, out="out.jsonl", status=1: cli(
        "predict", photos, *tiny, *(["--out", tmp_path / out] if out else ["--json"]), *options, status=status
    )


@pytest.fixture
def stop(predict, tmp_path):
    """Runs until the fourth part has begun, and returns the files of the first three."""

    def run(*options):
        work = job.Job.work

        def interrupted(self, part):
            for item in work(self, part):
                yield item
                if part.numbers.start == 48:
                    raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(job.Job, "work", interrupted)
            predict(*options, status=130)
        assert not (tmp_path / "out.jsonl").exists()
        return sorted((tmp_path / ".out.jsonl.parts").iterdir())

    return run


@pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--method stable --partner batch -n 2",
        "--method neighbours",
        "--groups folder",
        "--sequence",
        "--method tent",
    ],
)
def test_a_stopped_run_goes_on_to_the_same_rows(predict, stop, photos, tmp_path, forwards, options):
    if "--groups" in options:
        (photos / "a.mp4").unlink()
    whole, passes = predict(*options.split(), out=None), sum(forwards)
    assert len(stop(*options.split())) == 3
    forwards.clear()
    resumed = predict(*options.split())
    assert (tmp_path / "out.jsonl").read_text() == whole.out and sum(forwards) < 0.6 * passes
    assert "48 of 7" in resumed.err and resumed.err.count("blue0.jpg") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.jsonl", "photos"]


def test_a_resumed_run_saves_the_same_state(predict, stop, tmp_path):
    predict("--method", "tent", "--save-state", tmp_path / "whole.safetensors", out=None)
    stop("--method", "tent", "--save-state", tmp_path / "resumed.safetensors")
    assert "48 of" in predict("--method", "tent", "--save-state", tmp_path / "resumed.safetensors").err
    assert (tmp_path / "whole.safetensors").read_bytes() == (tmp_path / "resumed.safetensors").read_bytes()


@pytest.mark.parametrize("change", ["damage", "repair", "setting", "model"])
def test_what_has_changed_is_done_again(predict, stop, photos, paint, tiny_vit_folder, tmp_path, change):
    part = stop()[0]
    options = {"setting": ["--method", "scales"], "model": ["--model", tiny_vit_folder]}.get(change, [])
    if change == "damage":
        data = bytearray(part.read_bytes())
        data[len(data) // 2] ^= 1
        part.write_bytes(data)
    if change == "repair":
        paint("blue", 50).save(photos / "blue" / "blue0.jpg")
    resumed = predict(*options, status=change != "repair")
    assert ("32 of" in resumed.err) if not options else ("Resumed" not in resumed.err)
    assert (tmp_path / "out.jsonl").read_text() == predict(*options, out=None, status=change != "repair").out


def test_a_stored_part_of_format_1_opens():
    error, *rows = read_items(SAMPLE)
    assert "blue0.jpg" in str(error) and [row["frame"] for row in rows] == [1, 2, 3]


def test_two_processes_give_one_processs_rows(cli, tiny, photos, tmp_path):
    shutil.copytree(photos, shutil.copytree(photos, tmp_path / "again") / "more")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    for junk in tmp_path.rglob("blue0.jpg"):
        junk.unlink()
    arguments = ["predict", photos, tmp_path / "again", *tiny, "--method", "centre"]
    command = [sys.executable, *launch, "-m", "stabletta", *arguments, "--out", tmp_path / "out.jsonl"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=loopback, timeout=300)
    assert done.returncode == 0 and done.stderr.count("Wrote") == 1, done.stderr
    assert (tmp_path / "out.jsonl").read_text() == cli(*arguments, "--json").out

"""`predict --out`: stopped and resumed, or shared under torchrun, it gives one whole run's rows."""

import os
import shutil
import socket
import subprocess
import sys

import av
import pytest

from stabletta.inference import checkpoints
from stabletta.inference.predictor import Predictor
from stabletta.inference.store import Store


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
    monkeypatch.setattr(checkpoints, "_IMAGES_BETWEEN", 32)
    return lambda *options, out="out.jsonl", status=1: cli(
        "predict", photos, *tiny, *(["--out", tmp_path / out] if out else ["--json"]), *options, status=status
    )


@pytest.fixture
def stop(predict, tmp_path):
    """Starts with an empty store, and runs until the fifth batch has begun."""

    def run(*options):
        classify, batches = Predictor.classify, []

        def interrupted(self, passes, marks):
            if len(batches) == 4:
                raise KeyboardInterrupt
            batches.append(passes)
            return classify(self, passes, marks)

        Store().clear()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Predictor, "classify", interrupted)
            predict(*options, status=130)
        assert not (tmp_path / "out.jsonl").exists()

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
    stop(*options.split())
    forwards.clear()
    resumed = predict(*options.split())
    assert (tmp_path / "out.jsonl").read_text() == whole.out and sum(forwards) < 0.6 * passes
    assert resumed.err.count("blue0.jpg") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.jsonl", "photos"]


def test_a_resumed_run_saves_the_same_state(predict, stop, tmp_path):
    predict("--method", "tent", "--save-state", tmp_path / "whole.safetensors", out=None)
    stop("--method", "tent", "--save-state", tmp_path / "resumed.safetensors")
    assert "Resumed: 63 of 74" in predict("--method", "tent", "--save-state", tmp_path / "resumed.safetensors").err
    assert (tmp_path / "whole.safetensors").read_bytes() == (tmp_path / "resumed.safetensors").read_bytes()


def test_a_run_that_skips_a_model_stage_still_gives_its_warnings(predict):
    first, second = (predict("--method", "batch-stats", "--batch-size", 4).err for _ in range(2))
    assert first.count("A batch of 4 is too small") == second.count("A batch of 4 is too small") == 1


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
    Store().clear()
    assert (tmp_path / "out.jsonl").read_text() == cli(*arguments, "--json").out

"""`predict --out`: stopped and resumed, or shared under torchrun, it gives one whole run's rows."""

import json
import shutil

import av
import pytest

from stabletta.inference import replay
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
    monkeypatch.setattr(replay, "_IMAGES_BETWEEN", 32)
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
    assert "64 of 74 files" in predict("--method", "tent", "--save-state", tmp_path / "resumed.safetensors").err
    assert (tmp_path / "whole.safetensors").read_bytes() == (tmp_path / "resumed.safetensors").read_bytes()


@pytest.mark.parametrize("method", ["tent", "stable(partner=neighbour,n=2)"])
def test_an_unreadable_file_changes_no_other_answer(predict, photos, method):
    def answers(status):
        rows = predict("--method", method, "--batch-size", 8, out=None, status=status).records
        return [(row["file"], row["top5"]) for row in rows]

    (photos / "red" / "red0.jpg").write_text("no picture either")
    with_junk = answers(1)
    for junk in photos.rglob("*.jpg"):
        junk.unlink()
    Store().clear()
    assert with_junk == answers(0)


def test_a_run_that_skips_a_model_stage_still_gives_its_warnings(predict):
    first, second = (predict("--method", "batch-stats", "--batch-size", 4).err for _ in range(2))
    assert first.count("A batch of 4 is too small") == second.count("A batch of 4 is too small") == 1


@pytest.mark.parametrize("method", ["centre", "tent"])
def test_two_processes_give_one_processs_rows(cli, forked, tiny, photos, tmp_path, method):
    shutil.copytree(photos, shutil.copytree(photos, tmp_path / "again") / "more")
    arguments = ["predict", photos, tmp_path / "again", *tiny, "--method", method]
    (status, told), (other, _) = forked(*[[*arguments, "--out", tmp_path / "out.jsonl"]] * 2)
    assert (status, other) == (1, 0) and told.count("blue0.jpg") == 3 and told.count("Wrote") == 1, told
    Store().clear()
    shared = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    for row, alone in zip(shared, cli(*arguments, "--json", status=1).records, strict=True):
        # A copy's pass may come from another batch, which changes PyTorch's last digit.
        assert row | {"top5": 0} == pytest.approx(alone | {"top5": 0}, abs=1e-5)

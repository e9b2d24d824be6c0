"""`corrupt`, `bench` and the command itself."""

import pytest
from PIL import Image

import stabletta

COMMANDS = ["serve", "predict", "eval", "audit", "paper", "corrupt", "calibrate", "sweep", "bench"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    assert command in cli("--help").out and f"Usage: stabletta {command}" in cli(command, "-h").out


def test_the_version_and_incomplete_commands(cli):
    assert cli("--version").out.strip() == stabletta.__version__
    assert "Usage:" in cli(status=2).err
    assert "eval" in cli("evl", status=2).error and "--out" in cli("eval", "data", status=2).error


def test_corrupt_writes_the_official_layout(cli, class_folders, tmp_path):
    files, options = [class_folders / "red" / f"red{n}.png" for n in (0, 1)], ["--corruption", "shot_noise,fog"]
    assert "8 images" in cli("corrupt", *files, *options, "--severity", "1,5", "--out", tmp_path / "a").out
    written = {path.relative_to(tmp_path / "a").as_posix() for path in tmp_path.rglob("*.*")}
    assert written == {f"{name}/{at}/red{n}.JPEG" for name in ("shot_noise", "fog") for at in (1, 5) for n in (0, 1)}
    with Image.open(tmp_path / "a/fog/5/red1.JPEG") as image:
        assert (image.format, image.size) == ("JPEG", (224, 224))
    for out, more in (("alone", []), ("seed", ["--seed", 1]), ("size", ["--keep-size"])):
        cli("corrupt", files[1], *options, "--severity", 5, "--out", tmp_path / out, *more)
    first, alone, reseeded = ((tmp_path / out / "fog/5/red1.JPEG").read_bytes() for out in ("a", "alone", "seed"))
    assert first == alone != reseeded
    assert stabletta.load_image(tmp_path / "size/fog/5/red1.JPEG").size == (48, 40)


def test_corrupt_goes_on_past_a_bad_file_and_refuses_namesakes(cli, paint, tmp_path):
    for name in ("a.png", "a.jpg"):
        paint("red", 0).save(tmp_path / name)
    options = ["--corruption", "fog", "--severity", 1, "--out", tmp_path / "out"]
    assert "both be written" in cli("corrupt", tmp_path, *options, status=1).error
    assert "b.png" in cli("corrupt", tmp_path / "a.png", tmp_path / "b.png", *options, status=1).error
    assert [path.name for path in (tmp_path / "out").rglob("*.*")] == ["a.JPEG"]


def test_bench_compares_like_with_like(cli, tiny_cnn_folder):
    command = ["bench", "--model", tiny_cnn_folder, "--device", "cpu", "-n", 2, "--rounds", 2]
    paths = {record["path"]: record for record in cli(*command, "--json").records}
    assert {"PyTorch loop", "PyTorch batch", "ttach", "torch-cpu-fp32", "openvino-fp32"} <= paths.keys()
    assert all(paths[name]["largest_gap"] < 1e-3 for name in ("PyTorch batch", "torch-cpu-fp32", "openvino-fp32"))
    table = cli(*command).out
    assert all(name in table for name in paths)


def test_bench_names_an_unknown_architecture(cli):
    assert "resnet19" in cli("bench", "--model", "resnet19", "--random-weights", status=1).error

"""A model that states no preprocessing, through the commands. The tiny model takes -1..1, here with blue first."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.testing import assert_close

import stabletta
from stabletta import Recipe
from stabletta.core.paths import cache_folder
from stabletta.methods.chain import Chain
from tests.conftest import COLOURS
from tests.models.oracles import Then

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::stabletta.StablettaWarning")


def save_blue_first(tiny_cnn, path):
    module = nn.Sequential(Then(lambda pixels: pixels.flip(1)), tiny_cnn.network.model).eval()
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
    torch.onnx.export(module, (torch.rand(1, 3, 32, 32),), path, dynamo=False, **axes)
    return path


@pytest.fixture(scope="module")
def silent(tiny_cnn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("silent")
    (folder / "names.json").write_text(json.dumps(list(COLOURS)))
    return ["--model", save_blue_first(tiny_cnn, folder / "model.onnx"), "--class-names", folder / "names.json"]


@pytest.fixture(scope="module")
def right(tiny_cnn, class_folders):
    """The accuracy with the right preprocessing, less the three points that the search may miss it by."""
    return stabletta.evaluate(class_folders, tiny_cnn, "plain", workers=0).runs[0]["top1"] - 0.03


def top1(cli, *arguments, out):
    told = cli("eval", *arguments, "--method", "plain", "--workers", 0, "--out", out).err
    return json.loads((out / "summary.json").read_text())["runs"][0]["top1"], told


def test_it_is_found_told_remembered_and_pinned(cli, silent, right, class_folders, tmp_path, forwards):
    photo = [class_folders / "red" / "red1.png", "--json"]
    before = cli("predict", *photo, *silent)
    assert before.records[0]["label"] == "blue" and "12 pictures or more to tell, so this is assumed" in before.err

    found, told = top1(cli, class_folders, *silent, out=tmp_path / "found")
    assert found >= right
    flags = re.search(r"found to take .*BGR.* give (--mean .*)\.\n", told)[1].split()
    forwards.clear()
    alone = cli("predict", *photo, *silent)
    assert alone.records[0]["label"] == "red" and "BGR" in alone.err and sum(forwards) <= 4
    in_folder = {row["file"]: row for row in cli("predict", class_folders / "red", "--json", *silent).records}
    assert in_folder[str(photo[0])]["confidence"] == pytest.approx(alone.records[0]["confidence"], abs=1e-5)

    cli("store", "--clear")
    pinned = cli("predict", *photo, *silent, *flags)
    assert pinned.records[0]["confidence"] == pytest.approx(alone.records[0]["confidence"], abs=1e-4)
    assert "preprocessing" not in pinned.err and cli("predict", *photo, *silent).records[0]["label"] == "blue"
    # A result folder goes on as it began, whatever is remembered by now.
    assert top1(cli, class_folders, *silent, out=tmp_path / "found")[0] == found


def test_a_flag_is_obeyed_even_if_it_is_wrong(cli, silent, class_folders, tmp_path):
    assert top1(cli, class_folders, *silent, "--rgb", out=tmp_path / "out")[0] < 0.5


def test_a_folder_and_a_recipe_from_before_the_search_keep_their_preprocessing(
    cli, silent, class_folders, tmp_path, monkeypatch
):
    with monkeypatch.context() as earlier:
        earlier.setattr("stabletta.models.onnx_metadata.PARTS", frozenset())
        then = top1(cli, class_folders, *silent, out=tmp_path / "old")[0]
        Recipe.of(Chain.parse("plain"), stabletta.load(silent[1], labels=list(COLOURS)), {}).save(tmp_path / "r.json")
    assert top1(cli, class_folders, *silent, out=tmp_path / "new")[0] > then + 0.3
    assert top1(cli, class_folders, *silent, out=tmp_path / "old")[0] == then
    assert top1(cli, class_folders, "--recipe", tmp_path / "r.json", out=tmp_path / "recipe")[0] == then


def test_a_damaged_memory_is_not_believed(cli, silent, class_folders, tmp_path):
    found = top1(cli, class_folders, *silent, out=tmp_path / "first")[0]
    (file,) = cache_folder("preprocessing").glob("*.json")
    file.write_text(file.read_text().replace('"bgr": true', '"bgr": false'))
    assert top1(cli, class_folders, *silent, out=tmp_path / "second")[0] == found


def test_tune_measures_plain_after_the_correction_and_tells_it_apart(cli, silent, right, class_folders, tmp_path):
    folder, recipe = shutil.copytree(class_folders, tmp_path / "set"), tmp_path / "recipe.json"
    rows = [{"image": file.name, "choice": file.parent.name} for file in sorted(folder.glob("*/*.png"))]
    fixed = {"annotation_id": 1, "annotator": 1, "lead_time": 2}
    table = tmp_path / "export.json"
    table.write_text(json.dumps([row | fixed for row in (*rows, {"image": "red0.png", "choice": "teal"})]))
    told = cli("tune", folder, *silent, "--labels", table, "--out", recipe, "--budget", 1, "--workers", 0).out
    measured = Recipe.load(recipe).measured
    assert measured["plain_top1"] >= right and measured["gain"] < 0.15 and "different labels: red/red0.png" in told
    assert re.search(r"preprocessing was corrected: it takes .*BGR.*\nThat alone took it from \d\d\.\d% to", told)
    cli("store", "--clear")
    assert cli("predict", folder / "red" / "red1.png", "--recipe", recipe, "--json").records[0]["label"] == "red"


def test_label_and_the_library_search_too(silent, right, class_folders):
    files, model = sorted(class_folders.glob("*/*.png")), stabletta.load(silent[1], labels=list(COLOURS))
    labels = {f"{file.parent.name}/{file.name}": file.parent.name for file in files[::2]}
    rows = stabletta.label(class_folders, model, labels=labels, teacher=None, workers=0).records()
    plain = {class_folders / row["file"]: row["plain_label"] for row in rows}
    assert np.mean([label == file.parent.name for file, label in plain.items()]) >= right
    assert [one.label for one in stabletta.predict(iter(files), model, "plain")] == [plain[file] for file in files]


@pytest.mark.parametrize("framing", ["squash", "pad"])
def test_the_flags_prepare_a_picture_as_pillow_does_and_every_export_carries_them(
    framing, tiny_cnn_folder, paint, tmp_path
):
    how = {"size": (32, 40), "bgr": True, "framing": framing, "mean": (0.2, 0.4, 0.6), "backend": "eager"}
    model, picture = stabletta.load(tiny_cnn_folder, **how), paint("yellow", 3, (90, 50))
    picture.save(photo := tmp_path / "photo.png")
    cut = (ImageOps.pad if framing == "pad" else Image.Image.resize)(picture, (40, 32), Image.Resampling.BILINEAR)
    prepared = (np.array(cut)[..., ::-1] / 255 - how["mean"]) / 0.5
    expected = model.network.model(torch.from_numpy(prepared).float().permute(2, 0, 1)[None])[0].softmax(0)

    Recipe.of(Chain.parse("plain"), model, {}).save(recipe := tmp_path / "recipe.json")
    stabletta.export(recipe, tmp_path / "model.onnx")
    for answer in (stabletta.predict(photo, recipe=recipe), stabletta.predict(photo, tmp_path / "model.onnx", "plain")):
        assert_close(answer.log_probabilities.exp(), expected, atol=1e-4, rtol=0)
    stabletta.export(recipe, tmp_path / "whole.onnx", whole_photo=True)
    for script in ("model_predict.py", "whole_predict.py"):
        printed = subprocess.check_output([sys.executable, tmp_path / script, photo])
        assert json.loads(printed)["confidence"] == pytest.approx(float(expected.max()), abs=2e-3)
    stabletta.export(recipe, tmp_path / "better.safetensors")
    again = stabletta.load(tmp_path / "better.safetensors", architecture=f"local-dir:{tiny_cnn_folder}")
    assert again.preprocessing == model.preprocessing and not again.assumed

import shutil

import pytest
import torch

import stabletta
from stabletta import StablettaError
from stabletta.inference.recipe import Recipe
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated


@pytest.fixture
def recipe(tiny_cnn, tmp_path):
    chain = Chain((*Chain.parse("scales").methods, Calibrated(0.5, 0.9)))
    Recipe.of(chain, tiny_cnn, {}).save(tmp_path / "recipe.json")
    return tmp_path / "recipe.json"


def test_a_recipe_needs_no_other_flag(cli, recipe, tiny_cnn, class_folders):
    records = cli("predict", class_folders, "--recipe", recipe, "--json", "--backend", "eager").records
    files = [record["file"] for record in records]
    logits = torch.stack([one.log_probabilities for one in stabletta.predict(files, tiny_cnn, "scales")])
    expected = (logits / 0.5).softmax(-1).amax(-1)
    assert [record["confidence"] for record in records] == pytest.approx(expected.tolist(), abs=1e-4)
    assert [record["sure"] for record in records] == (expected >= 0.9).tolist()
    assert {(r["method"], r["chain"], r["sure"]) for r in records} == {
        ("recipe", "scales+calibrated", sure) for sure in (True, False)
    }
    printed = cli("predict", class_folders, "--recipe", recipe, "--backend", "eager").out
    assert printed.count("not sure") == int((expected < 0.9).sum())
    for model in (None, tiny_cnn):
        answers = stabletta.predict(files, model, recipe=recipe)
        assert [(one.method, one.sure) for one in answers] == [("recipe", record["sure"]) for record in records]
    assert "sure" not in stabletta.predict(files[0], tiny_cnn).as_dict()


def test_a_recipe_takes_its_weights_from_elsewhere_but_no_others(
    cli, recipe, tiny_cnn_folder, tiny_vit, tiny_vit_folder, class_folders, tmp_path
):
    photo = class_folders / "red" / "red1.png"
    command = ["predict", photo, "--recipe", recipe, "--backend", "eager"]
    assert cli(*command, "--model", shutil.copytree(tiny_cnn_folder, tmp_path / "moved")).out == cli(*command).out
    assert "other weights" in cli(*command, "--model", tiny_vit_folder, status=1).error
    with pytest.raises(StablettaError, match="other weights"):
        stabletta.predict(photo, tiny_vit, recipe=recipe)


def test_a_recipe_runs_on_every_frame(cli, recipe, paint, tmp_path):
    first, *others = (paint("teal", 100 + number) for number in range(5))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=40)
    command = ["predict", tmp_path / "a.gif", "--sequence", "--recipe", recipe, "--json", "--backend", "eager"]
    frames, (whole,) = cli(*command).records, cli(*command, "--per-file").records
    assert [(frame["classified"], frame["label"]) for frame in frames] == [(True, "teal")] * 5
    assert whole["sure"] == (sum(frame["sure"] for frame in frames) > 2)


@pytest.mark.parametrize("options", ["--method plain", "-n 4", "--lookahead 0", "--groups folder", "--save-state a"])
def test_a_recipe_takes_no_method_or_setting(cli, recipe, class_folders, options):
    assert "so it takes no" in cli("predict", class_folders, "--recipe", recipe, *options.split(), status=1).error

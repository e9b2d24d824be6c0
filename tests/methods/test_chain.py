import json
import os
import subprocess
import sys
import tomllib
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import stabletta
from stabletta import StablettaError
from stabletta.methods import table
from stabletta.methods.chain import Chain
from stabletta.methods.wording import as_step


def test_stages_run_in_stage_order_and_brackets_beat_shared_settings():
    chain = Chain.parse(
        " centre(strength=0.5) + tta(views=flip+crop, n=4, weights=(0.5, 1), early-stop=on)+tent", {"n": 8, "k": 3}
    )
    assert chain.name == "tent+tta+centre" and chain.set_stages[0].strength == 0.5
    tta = chain.view_stage
    assert (tta.views, tta.n, tta.k, tta.weights, tta.early_stop) == ("flip+crop", 4, 3, (0.5, 1.0), True)


def test_numpys_numbers_are_numbers(tiny_cnn, paint, class_folders):
    chain = Chain.parse("stable+centre", {"n": np.int64(4), "seed": np.uint8(2), "strength": np.float32(0.5)})
    assert chain == Chain.parse("stable(n=4,seed=2)+centre(strength=0.5)") and json.dumps(chain.stored)
    assert stabletta.predict(paint("red", 0), tiny_cnn, "stable", n=np.int32(3), batch_size=np.int64(2)).passes == 3
    runs = stabletta.evaluate(class_folders, tiny_cnn, "plain", limit=np.int64(5), seed=np.arange(2), workers=0).runs
    assert [(run["seed"], run["images"]) for run in runs] == [(0, 5), (1, 5)]


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("scales+stable", {}, "both view-stage methods"),
        ("tent+batch-stats", {}, "both model-stage methods"),
        ("scales+", {}, "Cannot read"),
        ("centre(strength=1", {}, "Cannot read"),
        ("center", {}, "Did you mean 'centre'"),
        ("centre(n=3)", {}, "no setting 'n'. Its settings are: span, strength"),
        ("centre(strength=high)", {}, "strength must be a number from 0 to 2"),
        ("stable", {"veiws": "flip"}, "Unknown setting 'veiws'. Did you mean 'views'.*early_stop"),
        ("stable", {"n": True}, "N must be a whole number"),
        ("stable", {"weights": 0.5}, "must be 2 values"),
        ("tent", {"guard": "maybe"}, "true or false"),
    ],
)
def test_a_senseless_chain_gets_one_line(text, settings, cause):
    with pytest.raises(StablettaError, match=cause):
        Chain.parse(text, settings)


@pytest.mark.parametrize(
    ("method", "lack"), [("neighbours", "features"), ("tent", "BatchNorm"), ("duo", "second model")]
)
def test_a_method_says_what_the_model_lacks(paint, method, lack):
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    with pytest.raises(StablettaError, match=f"{method} needs .*{lack}"):
        stabletta.predict(paint("red", 0), stabletta.load(module, backend="eager"), method)


def test_the_guides_example_runs_in_python(guide, tiny_cnn, class_folders, paint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paint("teal", 0).save("photo.jpg")
    (tmp_path / "labelled").symlink_to(class_folders)
    exec(guide[1], {"stabletta": stabletta, "model": tiny_cnn})
    assert "with-grey+centre, share=0.2" in (tmp_path / "results" / "grey" / "report.html").read_text()
    pixels = tiny_cnn.framing.cut(stabletta.load_image("photo.jpg"))[None] / 255
    expected = 0.8 * tiny_cnn(pixels) + 0.2 * tiny_cnn(pixels.mean(1, keepdim=True).repeat(1, 3, 1, 1))
    answer = stabletta.predict("photo.jpg", tiny_cnn, "with-grey", share=0.2)
    assert_close(answer.log_probabilities, expected[0].log_softmax(-1))
    assert answer.passes == 2


def test_the_guides_entry_point_reaches_the_command_line(guide, tiny_cnn_folder, class_folders, tmp_path):
    ((group, entries),) = tomllib.loads(guide[2])["project"]["entry-points"].items()
    (installed := tmp_path / "grey-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: grey\nVersion: 1\n")
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items()), "broken = absent_module"]
    (installed / "entry_points.txt").write_text("\n".join(lines))
    command = f"-m stabletta eval {class_folders} --out {tmp_path}/out --model {tiny_cnn_folder} --backend eager"
    search = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    arguments = [sys.executable, *command.split(), "--method", "with-grey(share=0.2)+centre"]
    done = subprocess.run(arguments, env=os.environ | search, capture_output=True, text=True)
    assert "with-grey+centre, share=0.2" in done.stdout and "broken (absent_module) cannot be loaded" in done.stderr


def test_a_set_method_needs_only_correct_and_its_mistakes_are_named(own_table, tiny_cnn, paint):
    @stabletta.register
    @dataclass(frozen=True)
    class Reverse(stabletta.SetMethod):
        name, summary = "reverse", "Gives each image the logits of its opposite number"
        dropped: int = 0

        def correct(self, outputs):
            return outputs.logits.flip(0)[self.dropped :]

    pictures = [paint(name, 100) for name in ("red", "green", "teal")]
    assert [one.label for one in stabletta.predict(pictures, tiny_cnn, "reverse", batch_size=2)] == [
        "teal",
        "green",
        "red",
    ]
    with pytest.raises(StablettaError, match="reverse must return one row"):
        stabletta.predict(pictures, tiny_cnn, "reverse(dropped=1)", batch_size=2)


def test_registration_refuses_what_would_go_wrong_later(own_table):
    for namespace, cause in (
        ({"name": "plain", "summary": ""}, "already is a method"),
        ({"name": "a+b", "summary": ""}, "letters, digits and hyphens"),
        ({"name": "new", "summary": "", "__annotations__": {"share": float}}, "@dataclass"),
    ):
        with pytest.raises(StablettaError, match=cause):
            stabletta.register(type("Mine", (stabletta.ViewMethod,), namespace))


def test_a_setting_that_is_added_later_does_not_break_a_folder(own_table, tiny_cnn, class_folders, tmp_path):
    def runs():
        return stabletta.evaluate(class_folders, tiny_cnn, "centre", out=tmp_path, workers=0).runs

    before = runs()

    @dataclass(frozen=True)
    class Later(table.find("centre")):
        later: int = 3

    table._TABLE["centre"] = Later
    assert torch.tensor([run["nll"] for run in runs()]).equal(torch.tensor([run["nll"] for run in before]))


def test_a_recipes_step_names_the_settings_that_play_a_part():
    assert as_step(Chain.parse("stable").view_stage).endswith("(partner reference, N=32, K=10)")
    assert as_step(Chain.parse("tta(vote=soft, n=4, k=3)").view_stage).endswith("(flip+crop, soft vote, N=4)")

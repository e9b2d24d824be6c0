"""`eval --recipe` scores the answers that `predict --recipe` gives."""

import csv
import json
import shutil

import pytest
import torch
from PIL import ExifTags, Image

import stabletta
from stabletta import StablettaError
from stabletta.cli import main
from stabletta.inference.recipe import Recipe
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.methods.learned.familiar import Familiar

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


def recipe_for(model, chain, *learned):
    return Recipe.of(Chain((*Chain.parse(chain).methods, *learned)), model, {})


@pytest.mark.parametrize("chain", ["scales", "centre", "duo"])
def test_the_command_needs_only_the_recipe_and_agrees_with_predict(
    chain, tiny_cnn, tiny_vit, class_folders, tmp_path, capsys
):
    data, exif = shutil.copytree(class_folders, tmp_path / "data"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    for file in data.glob("*/*1.png"):
        Image.open(file).copy().save(file, exif=exif)
    model = stabletta.load_duo(tiny_cnn, tiny_vit, (0.5, 2)) if chain == "duo" else tiny_cnn
    recipe_for(model, chain, Calibrated(0.7, 0.6)).save(path := tmp_path / "recipe.json")
    with pytest.raises(SystemExit):
        main(f"eval {data} --recipe {path} --out {tmp_path / 'out'} --backend eager --workers 0".split())
    plain, *_, run = json.loads((tmp_path / "out" / "summary.json").read_text())["runs"]
    with (tmp_path / "out" / run["predictions"]).open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    answers = stabletta.predict([data / row["file"] for row in rows], model, recipe=path)
    assert (plain["method"], run["method"]) == ("plain", "recipe") and "sure_share" not in plain
    assert [(row["label"], row["sure"]) for row in rows] == [(one.label, str(one.sure)) for one in answers]
    assert [float(row["confidence"]) for row in rows] == pytest.approx([one.confidence for one in answers], abs=1e-4)
    wrong = [one.label != row["true_label"] for one, row in zip(answers, rows, strict=True) if one.sure]
    assert [run["sure_share"], run["sure_error"]] == pytest.approx([len(wrong) / 72, sum(wrong) / len(wrong)])
    assert len(wrong) < 72 and "Wrong if sure" in capsys.readouterr().out


def test_it_runs_beside_methods_resumes_and_keeps_what_it_learned_out_of_the_summary(tiny_cnn, class_folders, tmp_path):
    familiar = Familiar.like(torch.rand(64, 16, generator=torch.Generator()))
    recipe = recipe_for(tiny_cnn, "plain", Calibrated(), familiar)
    for _ in range(2):
        result = stabletta.evaluate(class_folders, methods="scales", recipe=recipe, out=tmp_path, workers=0)
    assert [run["method"] for run in result.runs] == ["plain", "scales", "recipe"]
    assert (result.runs[2]["sure_share"], result.runs[2]["sure_error"]) == (0, None)
    assert (
        len(familiar.directions) > 200 and familiar.directions[:100] not in json.dumps(result.summary) + result.report()
    )
    other = recipe_for(tiny_cnn, "plain", Calibrated(2), familiar)
    with pytest.raises(StablettaError, match="another --out"):
        stabletta.evaluate(class_folders, methods="scales", recipe=other, out=tmp_path, workers=0)


def test_moved_weights_are_taken_and_other_ones_refused(tiny_cnn, tiny_vit, tiny_cnn_folder, class_folders, tmp_path):
    arguments = {"recipe": recipe_for(tiny_cnn, "plain", Calibrated()), "loading": {"backend": "eager"}, "workers": 0}
    moved = shutil.copytree(tiny_cnn_folder, tmp_path / "moved")
    assert stabletta.evaluate(class_folders, moved, limit=4, **arguments).runs[1]["model"] == str(moved)
    for model, cause in ((tiny_vit, "other weights"), (tiny_vit.name, "other weights"), (["a", "b"], "one model")):
        with pytest.raises(StablettaError, match=cause):
            stabletta.evaluate(class_folders, model, **arguments)
    with pytest.raises(StablettaError, match="--mask-classes"):
        stabletta.evaluate(class_folders, mask_classes=True, **arguments)

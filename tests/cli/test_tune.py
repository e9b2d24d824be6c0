"""From labelled images to a recipe, its answers and its graph."""

import json
import pickle
import shutil
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageEnhance
from torch import nn

import stabletta
from stabletta import Recipe, StablettaError
from stabletta.core.packing import pack, pack_directions
from stabletta.imaging.framing import Batch
from stabletta.inference.pipeline import Pipeline, run_batch
from stabletta.methods import table
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.methods.learned.fixed_norms import FixedNorms
from stabletta.methods.learned.look_alikes import LookAlikes
from stabletta.methods.learned.offsets import Offsets
from stabletta.methods.learned.refit import Refit
from stabletta.methods.learned.restraint import Restraint
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes
from stabletta.reporting.tuning_report import render_tuning
from stabletta.reporting.verdict import verdict
from stabletta.tuning.gathering import Material
from stabletta.tuning.goal import Goal
from stabletta.tuning.tune import investigate


def top1(folder, model, **how):
    files = sorted(folder.glob("*/*.png"))
    return np.mean(
        [one.label == file.parent.name for file, one in zip(files, stabletta.predict(files, model, **how), strict=True)]
    )


def test_tune_predict_eval_and_export(cli, tiny, tiny_cnn, tinted, tmp_path):
    recipe, graph = tmp_path / "recipe.json", tmp_path / "model.onnx"
    result = cli("tune", tinted / "0", *tiny, "--out", recipe, "--per-image", "--max-error", 0.4, "--workers", 0)
    measured, page = json.loads(recipe.read_text())["measured"], recipe.with_suffix(".html").read_text()
    assert f"gains {100 * measured['gain']:+.1f} points" in result.out and "Training" in result.err
    assert all(part in page for part in ("The recipe gains", "Classes that gained", "data:image/jpeg"))

    records = cli("predict", tinted / "1", "--recipe", recipe, "--json").records
    right = np.array([record["label"] in record["file"] for record in records])
    plain, run = stabletta.evaluate(tinted / "1", recipe=recipe, workers=0).runs
    assert (run["method"], run["top1"], plain["top1"]) == (
        "recipe",
        right.mean(),
        top1(tinted / "1", tiny_cnn, method="plain"),
    )
    low, high = measured["interval"]
    # The interval is for the true gain, which 180 other images give only to about 0.035.
    assert low > 0 and low - 0.035 < run["top1"] - plain["top1"] < high + 0.035
    sure = np.array([record["sure"] for record in records])
    assert sure.mean() > 0.3 and 1 - right[sure].mean() <= 0.4 and run["nll"] < plain["nll"]

    assert "ends in .onnx" in cli("export", "--recipe", recipe, "--out", tmp_path / "m.h5", status=1).error
    cli("export", "--recipe", recipe, "--out", graph)
    session = onnxruntime.InferenceSession(graph)
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert (metadata["class_names"], metadata["threshold"]) == (list(tiny_cnn.labels.names), measured["threshold"])
    assert [(one.shape, one.type) for one in (*session.get_inputs(), *session.get_outputs())] == [
        (["batch", 3, 32, 32], "tensor(float)"),
        (["batch", 6], "tensor(float)"),
        (["batch"], "tensor(bool)"),
    ]
    pixels = np.stack([tiny_cnn.framing.cut(Image.open(record["file"])) for record in records]) / np.float32(255)
    probabilities, flags = session.run(None, {"pixels": pixels})
    assert (flags == sure).mean() > 0.98
    assert probabilities.max(1) == pytest.approx([record["confidence"] for record in records], abs=2e-3)
    cli("export", "--recipe", recipe, "--out", graph)


def test_labels_without_signal_give_plain_and_nothing_sure(tiny_cnn, tinted, tmp_path):
    """Most are one class, so always guessing it would beat the model by far."""
    files, names = sorted((tinted / "0").glob("*/*.png")), tiny_cnn.labels.names
    labels = np.random.default_rng(0).choice(names, len(files), p=[0.06, 0.7, 0.06, 0.06, 0.06, 0.06])
    (tmp_path / "labels.csv").write_text(
        "\n".join(f"{file},{label}" for file, label in zip(files, labels, strict=True))
    )
    tuning = investigate(Material(tinted / "0", tmp_path / "labels.csv"), tiny_cnn, Goal(2), workers=0)
    assert tuning.recipe.chain.name == "plain+calibrated+familiar" and tuning.recipe.measured["gain"] == 0
    for part in ("recipe is plain", "nothing is marked sure", "are too few to learn it"):
        assert part in " ".join(verdict(tuning))
    answers = stabletta.predict(files, recipe=tuning.recipe)
    assert not any(one.sure or one.index != one.plain.index for one in answers)
    assert "recipe is plain" in render_tuning(tuning)


def subset(source, target, counts):
    for name, count in counts.items():
        (target / name).mkdir(parents=True)
        for file in sorted((source / name).iterdir())[:count]:
            shutil.copy(file, target / name)
    return target


def test_the_verdict_names_the_classes_without_labels_and_they_are_spared(cli, tiny, tiny_cnn, tinted, tmp_path):
    labelled = subset(tinted / "0", tmp_path / "data", {"green": 30, "blue": 30, "teal": 30, "yellow": 2})
    shutil.copy(next((labelled / "green").iterdir()), labelled / "blue" / "twice.png")
    others = subset(tinted / "1", tmp_path / "others", {"red": 30, "purple": 30})
    scores = []
    for flag in ([], ["--only-labelled-classes"]):
        told = cli(
            "tune", labelled, *tiny, "--out", tmp_path / "a.json", "--budget", 1, "--minutes", 0, "--workers", 0, *flag
        ).out
        assert "2 of the model's 6 classes have no labels: red, purple" in told and "learn from: yellow" in told
        assert "Balanced accuracy" in told and "blue/twice.png" in told and "93 images are " in told
        scores.append(top1(others, tiny_cnn, recipe=tmp_path / "a.json"))
    assert scores[0] >= top1(others, tiny_cnn, method="plain") - 0.1 > scores[1]


def test_a_limit_that_starves_the_stages_that_learn_is_named(tinted, tmp_path):
    files = sorted((tinted / "0").glob("*/*.png"))
    (tmp_path / "labels.csv").write_text("\n".join(f"{file},{at % 9}" for at, file in enumerate(files)))
    module = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 9))
    model = stabletta.load(module, size=16, backend="eager", device="cpu")
    told = verdict(investigate(Material(tinted / "0", tmp_path / "labels.csv"), model, Goal(1, limit=24), workers=0))[
        -1
    ]
    assert "were not tried" in told and "had 2.7. Raise --limit to 45." in told


def test_another_search_on_renamed_files_runs_no_pass_and_finds_the_same(tiny_cnn, tinted, tmp_path, forwards):
    expected = stabletta.tune(tinted / "0", tiny_cnn, 2, minutes=0, workers=0)
    files, lines = sorted((tinted / "0").glob("*/*.png")), []
    for number, at in enumerate(np.random.default_rng(1).permutation(len(files))):
        shutil.copy(files[at], tmp_path / f"{number}.png")
        lines.append(f"{number}.png,{files[at].parent.name}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    forwards.clear()
    again = stabletta.tune(tmp_path, tiny_cnn, 2, max_error=0.3, minutes=0, workers=0)
    assert (again.chain.name, again.measured["gain"]) == (expected.chain.name, expected.measured["gain"])
    assert not forwards and again.measured["passes"] <= 2 and again.measured["max_error"] == 0.3


def test_a_users_method_takes_part_within_the_budget_and_a_module_is_a_model(tiny_cnn, tinted, monkeypatch, tmp_path):
    monkeypatch.setattr(
        table, "_TABLE", {name: table.find(name) for name in ("plain", "mirror", "calibrated", "familiar")}
    )

    def untinted(pixels):
        return 2 * pixels - torch.tensor([255, 90, 60]).view(3, 1, 1) / 255

    @stabletta.register
    @dataclass(frozen=True)
    class Untint(stabletta.ViewMethod):
        name, summary = "untint", "Takes the red light out"

        def outputs(self, classifier, passes):
            return passes.changed(classifier, untinted)

    loading = {"labels": tiny_cnn.labels.names, "backend": "eager", "device": "cpu"}
    tuning = investigate(
        Material(tinted / "0"), tiny_cnn.network.model, Goal(1, max_class_loss=1, minutes=0), loading=loading, workers=0
    )
    assert tuning.recipe.chain.view_stage.name == "untint" and [one.label for one in tuning.tried] == [
        "plain",
        "untint",
    ]
    stabletta.export(tuning.recipe, tmp_path / "model.onnx")
    with pytest.raises(StablettaError, match="Python module"):
        tuning.recipe.save(tmp_path / "recipe.json")
        Recipe.load(tmp_path / "recipe.json").model()


def test_adaptation_is_kept_as_it_was_learned_and_answers_one_photo(tiny_cnn, paint, monkeypatch, tmp_path):
    names = ("plain", "batch-stats", "fixed-norms", "calibrated", "familiar")
    monkeypatch.setattr(table, "_TABLE", {name: table.find(name) for name in names})
    for name, number in ((name, number) for name in tiny_cnn.labels.names for number in range(40)):
        (tmp_path / name).mkdir(exist_ok=True)
        dim = Image.blend(paint(name, number), Image.new("RGB", (48, 40), "white"), 0.8)
        ImageEnhance.Brightness(dim).enhance(0.9).save(tmp_path / name / f"{number}.png")
    recipe = stabletta.tune(tmp_path, tiny_cnn, max_class_loss=1, minutes=0, workers=0)
    assert recipe.chain.model_stage.origin == "batch-stats" and pickle.loads(pickle.dumps(recipe)) == recipe
    assert top1(tmp_path, tiny_cnn, recipe=recipe, batch_size=1) > top1(tmp_path, tiny_cnn, method="plain") + 0.2


def learned_stages(model, files):
    """One of each, with values that matter."""
    batch = Batch.cut(map(stabletta.load_image, files), [member.framing for member in model.members])
    adapted = Pipeline(model.lead, Chain.parse("batch-stats"))(Passes(batch)).step.own[0].classifier()
    outputs = run_batch([Pipeline(model, Chain.parse("duo" if len(model.members) > 1 else "plain"))], batch)[0].outputs
    refit = Refit().fitted(Outputs(outputs.logits, outputs.features), torch.arange(len(files)) % 3)
    return FixedNorms.of("batch-stats", adapted), [
        Offsets("centre", pack(torch.arange(6.0) / 4)),
        refit,
        LookAlikes().fitted(outputs, torch.arange(len(files)) % 3),
        Restraint(
            pack(torch.tensor([0, 2, 20, torch.inf, torch.inf, 0])),
            True,
            pack_directions(outputs.features[:6]),
            pack(torch.arange(6) % 3, "int32"),
            0.99,
            0.5,
        ),
        Calibrated(1.7, 0.5),
    ]


@pytest.mark.parametrize(
    "view",
    [
        "four-views(vote=soft)",
        "scales",
        "tta(n=2,views=affine)",
        "tta(views=ten-crop,vote=hard)",
        "stable(n=3,k=2)",
        "feature-crop",
        "duo",
    ],
)
def test_every_view_stage_is_exported_with_the_recipes_answers(tiny_cnn, tiny_vit, class_folders, tmp_path, view):
    files = sorted(class_folders.glob("*/*.png"))[::4]
    model = stabletta.load_duo(tiny_vit, tiny_cnn, (0.7, 1.3)) if view == "duo" else tiny_cnn
    norms, stages = learned_stages(model, files)
    methods = (*[norms] * (view != "duo"), replace(Chain.parse(view).view_stage, portable=True), *stages)
    Recipe.of(Chain(methods), model, {}).save(tmp_path / "recipe.json")
    stabletta.export(tmp_path / "recipe.json", tmp_path / "model.onnx")
    assert json.loads((tmp_path / "model.metadata.json").read_text())["threshold"] is None
    answers = stabletta.predict(files, recipe=tmp_path / "recipe.json")
    expected = [one.log_probabilities.exp() for one in answers]
    pixels = np.stack([model.lead.framing.cut(Image.open(file)) for file in files]) / np.float32(255)
    for count in (1, len(files)):
        actual, sure = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixels": pixels[:count]})
        assert actual == pytest.approx(torch.stack(expected[:count]).numpy(), abs=2e-3)
        assert sure.tolist() == [one.sure for one in answers[:count]]


def test_a_recipe_moves_with_its_model_and_refuses_any_other(cli, tiny_cnn_folder, tiny_vit, class_folders, tmp_path):
    model = stabletta.load(shutil.copytree(tiny_cnn_folder, tmp_path / "old" / "model"), backend="eager", size=40)
    chain = Chain(
        (*Chain.parse("mirror+neighbours").methods, Offsets("centre", pack(torch.ones(6))), Calibrated(2, 0.2))
    )
    Recipe.of(chain, model, {}).save(tmp_path / "old" / "recipe.json")
    recipe, photo = (tmp_path / "old").rename(tmp_path / "new") / "recipe.json", class_folders / "red" / "red0.png"
    (record,) = cli("predict", photo, "--recipe", recipe, "--json").records
    expected = (stabletta.predict(photo, model, "mirror").log_probabilities / 2).softmax(-1).max()
    assert record["confidence"] == pytest.approx(float(expected), abs=1e-3) and record["sure"] is True
    for options, cause in ((["--model", tiny_vit.name], "other weights"), (["--mean", 0.4], "another preprocessing")):
        assert cause in cli("predict", photo, "--recipe", recipe, *options, status=1).error
    assert "--per-image" in cli("export", "--recipe", recipe, "--out", tmp_path / "a.onnx", status=1).error
    for part, rows in (("chain", slice(-1)), ("models", slice(0))):
        content = json.loads(recipe.read_text())
        (tmp_path / "cut.json").write_text(json.dumps(content | {part: content[part][rows]}))
        assert (
            "a stage or a model is missing" in cli("predict", photo, "--recipe", tmp_path / "cut.json", status=1).error
        )
    recipe.write_text(recipe.read_text().replace("AACAPw", "AACAQw", 1))
    assert "checksum" in cli("predict", photo, "--recipe", recipe, status=1).error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--budget 0", "budget"),
        ("--max-error 5", "from 0 to 1"),
        ("--limit 5", "limit"),
        ("--max-class-loss 5", "from 0 to 1"),
        ("--minutes -1", "minutes"),
        ("--out recipe.html", ".json"),
    ],
)
def test_a_mistake_gets_one_line(cli, tiny, class_folders, tmp_path, options, cause):
    assert (
        cause in cli("tune", class_folders, *tiny, "--out", tmp_path / "recipe.json", *options.split(), status=1).error
    )

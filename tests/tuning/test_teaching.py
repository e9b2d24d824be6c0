"""`tune` with few labels or none, with new classes, and from an earlier recipe."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import stabletta
from stabletta import StablettaError
from stabletta.core.paths import cache_folder
from stabletta.inference.store import Store
from stabletta.labelling.answers import Answers
from stabletta.methods import table as methods
from stabletta.models.last_layer import last_layer
from stabletta.reporting.tuning_report import render_tuning
from stabletta.reporting.verdict import verdict
from stabletta.tuning.gathering import Material
from stabletta.tuning.goal import Goal
from stabletta.tuning.lessons import Lessons
from stabletta.tuning.training.course import Course, train
from stabletta.tuning.training.learner import Learner
from stabletta.tuning.training.views import random_views
from stabletta.tuning.tune import investigate
from tests.cli.test_tune import subset, top1

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


def truth(files):
    return {file: file.split("/")[0] for file in files}


def table(path, labels):
    path.write_text("\n".join(f"{file},{label}" for file, label in labels.items()))
    return path


@pytest.fixture(scope="module")
def asked(tinted, tiny_cnn):
    """80 chosen labels, and then 40 checks."""
    result, labels = stabletta.label(tinted / "0", tiny_cnn, teacher=None, ask=20, workers=0), {}
    for _ in range(4):
        labels |= truth(result.to_learn)
        result = result.with_labels(labels, ask=20)
    return result, labels, truth(result.with_labels({}, check=30).to_check)


def test_chosen_labels_teach_a_network_but_measure_and_promise_nothing(
    tinted, tiny_cnn, asked, tmp_path, monkeypatch, forwards
):
    monkeypatch.setattr("stabletta.tuning.training.course._EPOCHS", 10)
    # On pictures of one colour each, the stages that learn from labels leave a network nothing to gain.
    others = {name: kind for name, kind in methods.table(learned=True).items() if name not in ("look-alikes", "refit")}
    monkeypatch.setattr(methods, "_TABLE", others)
    material, goal = Material(tinted / "0", table(tmp_path / "mine.csv", asked[1])), Goal(1, max_error=0.5)
    findings = investigate(material, tiny_cnn, goal, workers=0)
    recipe, told = findings.recipe, " ".join(verdict(findings))
    assert recipe.chain.name == "taught+plain+calibrated+familiar" and recipe.measured["passes"] == 1
    assert [recipe.measured[key] for key in ("top1", "plain_top1", "interval", "threshold")] == [None] * 4
    assert all(part in told for part in ("unmeasured", "no accuracy", "--check 100")) and "interval" not in told
    assert "Agreement with the teacher" in render_tuning(findings)
    recipe.save(tmp_path / "recipe.json")
    answers = stabletta.predict(sorted((tinted / "1").glob("*/*.png")), recipe=tmp_path / "recipe.json")
    assert not any(one.sure for one in answers) and {one.passes for one in answers} == {1}
    assert top1(tinted / "1", tiny_cnn, recipe=recipe) > top1(tinted / "1", tiny_cnn, method="plain") + 0.1
    monkeypatch.setattr(Learner, "step", None)
    assert investigate(material, tiny_cnn, goal, workers=0).recipe == recipe, "the training comes from the store"


def test_checks_measure_the_recipe_and_teach_nothing(tinted, tiny_cnn, asked, tmp_path):
    result, labels, checks = asked
    answers = result.with_labels(checks).answers
    lessons = Lessons.of_answers(answers)
    names = np.array(lessons.pictures.names)
    assert set(names[lessons.is_check]) >= set(checks)
    rows = {row: "blue" for row, name in enumerate(names) if lessons.is_check[row]}
    other = Lessons.of_answers(Answers.of(answers.evidence, answers.your_labels | rows))
    differs = np.array(other.pictures.classes) != lessons.pictures.classes
    assert differs.any() and not differs[~lessons.is_check].any() and (other.trust == lessons.trust).all()

    mine = table(tmp_path / "mine.csv", labels | checks)
    recipe = stabletta.tune(tinted / "0", tiny_cnn, 1, labels=mine, teacher=None, max_error=0.5, workers=0)
    files = [tinted / "0" / name for name in names[lessons.is_check]]
    found = [(one, file.parent.name) for one, file in zip(stabletta.predict(files, recipe=recipe), files, strict=True)]
    expected = np.mean([(one.label == name, one.plain.label == name, one.sure) for one, name in found], 0)
    assert [recipe.measured[key] for key in ("top1", "plain_top1", "sure_share")] == pytest.approx(expected, abs=1e-3)
    assert recipe.measured["held_out"] == len(files) and expected[0] >= expected[1] and expected[2] > 0
    shares = [one["share"] for one in recipe.measured["sure_by_error"]]
    assert shares == sorted(shares) and shares[0] == 0


def test_without_labels_a_teacher_that_cannot_help_leaves_the_model_alone(tinted, tiny_cnn, tiny_teachers, tmp_path):
    for day, name in enumerate(tiny_cnn.labels.names):
        shutil.copytree(tinted / "0" / name, tmp_path / "photos" / f"day {day}")
    findings = investigate(Material(tmp_path / "photos", None, *tiny_teachers), tiny_cnn, Goal(), workers=0)
    assert findings.recipe.chain.name == "plain+calibrated+familiar" and not findings.recipe.new_classes
    assert "recipe is plain" in verdict(findings)[0] and "set aside" in " ".join(verdict(findings))
    with pytest.raises(StablettaError, match="nothing to learn from"):
        stabletta.tune(tmp_path / "photos", tiny_cnn, teacher=None, workers=0)


def test_the_model_grows_and_next_month_goes_on_from_it(tinted, tiny_cnn, paint, tmp_path):
    months = [subset(tinted / half, tmp_path / half, dict.fromkeys(tiny_cnn.labels.names, 14)) for half in "01"]
    for number, (month, name, colour) in enumerate(14 * [(months[0], "night", "black"), (months[1], "snow", "white")]):
        (month / name).mkdir(exist_ok=True)
        Image.blend(paint("teal", number), Image.new("RGB", (48, 40), colour), 0.85).save(
            month / name / f"{number}.png"
        )
    how = {"budget": 2, "per_image": True, "max_class_loss": 1, "workers": 0}
    old = stabletta.tune(months[0], tiny_cnn, **how)
    old.save(tmp_path / "old.json")
    new = stabletta.tune(months[1], recipe=tmp_path / "old.json", loading={"backend": "eager"}, **how)
    new.save(tmp_path / "new.json")
    assert (old.new_classes, new.new_classes) == (("night",), ("night", "snow")) and "earlier_top1" in new.measured
    for month, name in ((months[0], "night"), (months[1], "snow")):
        answers = stabletta.predict(sorted((month / name).iterdir()), tiny_cnn, recipe=tmp_path / "new.json")
        assert np.mean([one.label == name for one in answers]) > 0.8, "also the class that the new month lacks"
        plain = stabletta.predict(sorted((month / name).iterdir()), tiny_cnn, "plain")
        assert [one.plain.confidence for one in answers] == pytest.approx([one.confidence for one in plain], abs=1e-3)
    runs = stabletta.evaluate(
        months[1], tiny_cnn, recipe=[tmp_path / "old.json", tmp_path / "new.json"], workers=0
    ).runs
    scores = {run["method"]: run["top1"] for run in runs}
    assert scores["old.json"] == top1(months[1], tiny_cnn, recipe=old) < scores["new.json"] > scores["plain"]
    with pytest.raises(StablettaError, match=r"recipe 2 cannot run beside"):
        renamed = replace(old, class_names=(*old.class_names[:-1], "dusk"), new_classes=("dusk",))
        stabletta.evaluate(months[1], tiny_cnn, recipe=[new, renamed])


def test_a_graph_learns_from_its_features(tinted, tiny_cnn, asked, tmp_path):
    torch.onnx.export(tiny_cnn.network.model, (torch.zeros(1, 3, 32, 32),), tmp_path / "model.onnx", dynamo=False)
    model = stabletta.load(tmp_path / "model.onnx", labels=tiny_cnn.labels.names, mean=0.5, std=0.5)
    labels = {file: "plum" if label == "purple" else label for file, label in asked[1].items()}
    findings = investigate(Material(tinted / "0", table(tmp_path / "mine.csv", labels)), model, Goal(1), workers=0)
    answers = stabletta.predict(sorted((tinted / "1" / "purple").iterdir()), recipe=findings.recipe)
    assert "as the model is a graph" in " ".join(verdict(findings)) and "plum" in {one.label for one in answers}


@pytest.mark.parametrize("name", ["tiny_cnn", "tiny_vit"])
def test_a_stopped_training_ends_as_a_whole_one_and_leaves_the_model_alone(name, request):
    model, file = request.getfixturevalue(name), cache_folder("training") / "stopped"
    before, random = {key: one.clone() for key, one in model.network.state_dict().items()}, np.random.default_rng(0)
    crops = torch.from_numpy(random.integers(256, size=(96, 3, *model.framing.size), dtype=np.uint8))
    course, shares = Course(crops, torch.arange(96) % 6, np.ones(96), True, 0, model.framing.size), []

    def trained(advance, seconds=1000):
        learner = Learner(model, last_layer(model), course.first_views(model.device))
        return train(learner, course, seconds, file, advance), learner.network.state_dict() | {
            "views": learner.late_features
        }

    def stop(share):
        shares.append(share)
        if len(shares) == 4:
            raise KeyboardInterrupt

    steps, whole = trained(lambda _: None)
    with pytest.raises(KeyboardInterrupt):
        trained(stop)
    resumed = trained(shares.append)[1]
    assert steps == 6 and shares[4] == pytest.approx(0.5) and not file.exists() and not Store().count()
    assert all(torch.equal(one, resumed[key]) for key, one in whole.items())
    changed = [not torch.equal(one, whole[key]) for key, one in before.items() if key.endswith("weight")]
    assert any(changed) and not changed[0] and not changed[-1]
    assert all(torch.equal(one, model.network.state_dict()[key]) for key, one in before.items())
    assert trained(lambda _: None, seconds=1e-9)[0] == 1, "the time limit ends it"


def test_views_are_mirrored_only_if_that_is_allowed():
    ramp = torch.linspace(0, 200, 32).to(torch.uint8).expand(64, 3, 32, 32)
    for flips, expected in ((False, {True}), (True, {True, False})):
        views = random_views(ramp, (32, 32), flips, np.random.default_rng(0))
        assert set((views[..., 16:].mean((1, 2, 3)) > views[..., :16].mean((1, 2, 3))).tolist()) == expected

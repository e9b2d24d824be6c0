"""`serve` on a user's checkpoint, ONNX file, image-text model or recipe."""

import shutil
from dataclasses import replace

import pytest
import timm
import torch

import stabletta
from stabletta import StablettaError
from stabletta.exporting.export import export
from stabletta.inference.preprocessing.finding import Finding, recall
from stabletta.inference.recipe import Recipe
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.methods.view_stage.four_views import FourViews
from stabletta.ui.app import build
from stabletta.ui.host import Host, Subject
from tests.cli.test_preprocessing import save_blue_first
from tests.conftest import COLOURS
from tests.models.test_image_text import folder  # noqa: F401
from tests.ui.conftest import LOADING
from tests.ui.headless import Visitor, shown
from tests.ui.test_label import desk

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


def each_tab(app, archive):
    """Return what each tab says in the end, with every run started."""
    visitors = {
        tab: Visitor(app, tab, n=2, batches=1, methods=["auto"])
        for tab in ("classify", "duo", "adapt", "sequence", "evaluate")
    }
    visitors["adapt"].upload("files", archive).press("Start")
    visitors["evaluate"].upload("zip", archive).press("Start")
    told = {tab: visitor.settle().text("status") or visitor.text("report") for tab, visitor in visitors.items()}
    assert "A duo needs two models" in told.pop("duo") and "Save this report" in told.pop("evaluate")
    assert "The model sees" in told.pop("sequence")
    return told


def test_a_checkpoint_works_in_every_tab_and_a_mistake_stops_the_start(tmp_path, archive):
    weights = tmp_path / "best.pth"
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        torch.save(timm.create_model("test_resnet", num_classes=6).state_dict(), weights)
    with pytest.raises(StablettaError, match="needs its architecture"):
        Host.configured([str(weights)], loading=LOADING)
    loading = LOADING | {"architecture": "test_resnet", "labels": list(COLOURS), "size": 32}
    told = each_tab(build(Host.configured([str(weights)], loading=loading)), archive)
    assert "best.pth on" in told["classify"] and "6 classes: red, green" in told["classify"]
    assert "Accuracy" in told["adapt"]


def test_an_onnx_file_works_wherever_no_layers_are_needed(tmp_path, tiny_cnn, archive):
    export(Recipe.of(Chain.parse("plain"), tiny_cnn, {}), tmp_path / "model.onnx")
    told = each_tab(build(Host.configured([str(tmp_path / "model.onnx")], loading={"device": "cpu"})), archive)
    assert "model.onnx on" in told["classify"]
    assert "does not offer. Choose another" in told["adapt"] and str(tmp_path) not in told["adapt"]


def test_one_visitors_pictures_correct_a_preprocessing_for_that_visitor_alone(
    tmp_path, tiny_cnn, archive, class_folders, monkeypatch
):
    model, loading = save_blue_first(tiny_cnn, tmp_path / "model.onnx"), {"device": "cpu", "labels": list(COLOURS)}
    host = replace(Host.configured([str(model)], loading=loading), teacher_names=(None, None))
    app, remembered = build(host), recall(host.classifier(Subject("model.onnx")))
    report = Visitor(app, "evaluate", methods=[]).upload("zip", archive).press("Start").settle().report()
    assert "It was found to take" in report and "BGR" in report and str(tmp_path) not in report

    # Blotches of colour cannot show BGR without labels, so the search is given its result.
    found = Finding(replace(remembered.preprocessing, mean=(0.5,) * 3, std=(0.5,) * 3, bgr=True), 72, 0, 72)
    monkeypatch.setattr("stabletta.ui.work.looking.search", lambda *_: found)
    visitor = Visitor(app, "label", view="grid", order="similar").upload("files", archive).settle()
    assert "it takes pixels in -1..1, BGR" in visitor.text("findings")
    tiles, pinned = desk(visitor)["tiles"], stabletta.load(model, **loading, mean=0.5, std=0.5, bgr=True)
    files = [class_folders / tile["file"].removeprefix("set/") for tile in tiles]
    assert [tile["plain"] for tile in tiles] == [one.label for one in stabletta.predict(files, pinned, "plain")]
    shared = host.classifier(Subject("model.onnx"))
    assert recall(shared) == remembered and not shared.preprocessing.bgr


def test_an_image_text_model_takes_the_visitors_names(folder, photo, tiny_cnn_folder):  # noqa: F811
    app = build(Host.configured([str(folder), str(tiny_cnn_folder)], loading=LOADING))
    visitor = Visitor(app, n=1, names="Teal,\n a <b> ; teal,plum,").upload("photo", photo).settle()
    expected = stabletta.predict(photo, stabletta.load(folder, labels=["teal", "a <b>", "plum"], **LOADING))
    assert shown(expected) in visitor.text("status") and "a <b>" not in visitor.html()
    assert visitor.control("names")["visible"]
    assert "second category" in visitor.choose(names="teal").settle().text("status")
    assert "limit here is 50" in visitor.choose(names=",".join(map(str, range(51)))).settle().text("status")
    visitor.choose(model=tiny_cnn_folder.name).settle()
    assert not visitor.control("names")["visible"] and "red, green" in visitor.text("status")
    assert "Duo" in visitor.choose(tab="duo").settle().text("status")


@pytest.mark.parametrize(("threshold", "mark"), [(0, "% sure"), (None, "% not sure")])
def test_a_recipe_opens_on_its_model_and_leads(tmp_path, tiny_cnn_folder, tiny_vit_folder, photo, threshold, mark):
    place, path = shutil.copytree(tiny_cnn_folder, tmp_path / "model"), tmp_path / "recipe.json"
    model = stabletta.load(place, **LOADING)
    recipe = Recipe.of(Chain((FourViews(), Calibrated(3, threshold))), model, {})
    recipe.save(path)
    for models in ([], [str(tiny_cnn_folder)]):
        host = Host.configured(models, loading=LOADING, recipe=path)
        status = Visitor(build(host), n=1).upload("photo", photo).settle().text("status")
        assert f"Recipe 4 passes {shown(stabletta.predict(photo, recipe=recipe))}" in status and mark in status
        assert host.places == (tuple(models) or (str(place),))
    with pytest.raises(StablettaError, match="other weights"):
        Host.configured([str(tiny_vit_folder)], loading=LOADING, recipe=path)

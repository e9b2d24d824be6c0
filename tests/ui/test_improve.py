"""The Label tab's last view, as the server draws it. test_label.py presses its buttons in Chromium."""

import re

import pytest

import stabletta
from stabletta.inference.store import Store
from stabletta.ui import handover
from stabletta.ui.work import computation
from tests.ui.headless import Visitor, zipped
from tests.ui.test_evaluate import flags_in, names_without_a_path
from tests.ui.test_label import desk, shelved

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


def handed_over(visitor):
    return handover._OPEN[re.search(r'href="improved/([^/]+)/', visitor.html("handover"))[1]]


def test_the_view_gives_tunes_recipe_in_turns_of_any_length(
    app, tinted, tiny_cnn, tiny_cnn_folder, tmp_path, monkeypatch
):
    files = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in (tinted / "0").glob("*/*.png")}
    archive = zipped(tmp_path / "a.zip", files)
    visitor = Visitor(app, "label", view="improve", budget=2).upload("files", archive).settle()
    assert "nothing to learn from. Answer a few questions" in visitor.press("Start").settle().text("outcome")
    tiles = desk(visitor.press("Stop").choose(view="grid", order="similar").settle())["tiles"]
    labels = {tile["file"]: tile["file"].split("/")[0] for tile in tiles}
    visitor.choose(shelves=shelved(*((tile["key"], labels[tile["file"]]) for tile in tiles)))
    monkeypatch.setattr(computation, "TURN_SECONDS", 0)
    visitor.choose(view="improve").press("Start").until(lambda one: "Training" in one.text("outcome"))
    # Labelling goes on meanwhile.
    visitor.choose(view="ask").settle().choose(view="improve").settle()
    assert visitor.turns.count(computation.LONG) > 12 and not Store().count()

    saved = tmp_path / "recipe.json"
    handed_over(visitor).content("recipe.json", tmp_path)
    assert all(names_without_a_path(text, tiny_cnn_folder) for text in (visitor.html(), saved.read_text()))
    assert "unmeasured" in visitor.text("outcome") and not flags_in(visitor.html("outcome") + visitor.report())
    (tmp_path / "labels.csv").write_text("\n".join(f"{file},{label}" for file, label in labels.items()))
    expected = stabletta.tune(archive, tiny_cnn, 2, labels=tmp_path / "labels.csv", teacher=None, workers=0)
    assert stabletta.Recipe.load(saved).steps == expected.steps
    assert not visitor.control("start")["interactive"]

    visitor.choose(shelves=shelved((tiles[0]["key"], "plum"))).settle()
    assert "labels have changed" in visitor.text("earlier") and visitor.control("start")["interactive"]
    assert not visitor.choose(budget=3).settle().html("handover") and "other choices" in visitor.text("earlier")
    assert visitor.press("Go back to those choices").settle().html("handover")

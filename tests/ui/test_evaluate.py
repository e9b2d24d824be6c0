"""The Evaluate tab, as the server draws it."""

import zipfile

import pytest
from PIL import Image

import stabletta
from stabletta.inference.recipe import Recipe
from stabletta.inference.store import Store
from stabletta.ui.work import scoring
from tests.ui.headless import Visitor, shown

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def names_without_a_path(text, folder):
    return folder.name in text and str(folder.parent) not in text


def test_a_zip_gives_a_recipe_that_answers_as_the_tab_does(app, archive, photo, tiny_cnn_folder, tmp_path):
    visitor = Visitor(app, "evaluate", budget=2, max_error=30).upload("zip", archive).upload("photo", photo)
    assert "72 images of 6 classes" in visitor.settle().text("status")
    saved = tmp_path / "recipe.json"
    saved.write_bytes(visitor.press("Start").settle().download())
    assert all(names_without_a_path(text, tiny_cnn_folder) for text in (visitor.html(), saved.read_text()))
    (tmp_path / tiny_cnn_folder.name).symlink_to(tiny_cnn_folder)
    recipe = Recipe.load(saved)
    expected = stabletta.predict(photo, recipe=recipe)
    assert recipe.measured["max_error"] == 0.3 and f"{recipe.measured['plain_top1']:.1%}" in visitor.text("status")
    assert f"{shown(expected)} {'sure' if expected.sure else 'not sure'}" in visitor.text("answer")
    assert "<h1>" in visitor.report()
    visitor.upload("zip", archive).settle()
    assert not visitor.html("report") and not visitor.html("recipe") and "Press Start" in visitor.text("status")


def test_a_comparison_reads_photos_upright_and_tells_of_masks_and_loose_images(app, paint, tmp_path, monkeypatch):
    evaluations, evaluate = [], scoring.evaluate
    monkeypatch.setattr(scoring, "evaluate", lambda *a, **k: evaluations.append(evaluate(*a, **k)) or evaluations[-1])
    files, exif = {}, Image.Exif()
    exif[274] = 6  # Turned by a quarter.
    for name, other in (("red", "blue"), ("teal", "purple")):
        paint(name, 0).save(tmp_path / "one.jpg", exif=exif)
        files |= dict.fromkeys([f"{name}/{other}.jpg", "loose.jpg"], (tmp_path / "one.jpg").read_bytes())
    visitor = Visitor(app, "evaluate", task="compare", mask=True, n=2).upload("zip", zipped(tmp_path / "a.zip", files))
    report = visitor.press("Start").settle().report()
    assert "1 image has no label and is left out: loose.jpg" in visitor.text("status")
    settings = evaluations[0].summary["settings"]
    assert settings["upright"] and settings["mask_classes"] and "mask" in report.rpartition("<body>")[2].lower()
    assert "auto" in [run["method"] for run in evaluations[0].runs]
    assert not visitor.choose(mask=False).settle().html("report")


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({f"red/{number}.png": b"1" for number in range(501)}, "limit here is 500 images. Zip fewer"),
        ({f"red/{number}.png": 80_000_000 for number in range(4)}, "limit here is 300 MB. Save"),
        ({"a.png": b"1"}, "beside a labels.csv, and zip them again."),
        ({"train/red/a.png": b"1", "val/red/b.png": b"1"}, "a.zip holds several splits: train, val. Zip just one"),
        ({"notes.txt": b"1"}, "holds no images. Upload a zip"),
        ({"cats/a.png": b"1", "red/a.png": b"1"}, "Rename them in the zip"),
    ],
    ids=["many", "large", "unlabelled", "splits", "empty", "unknown class"],
)
def test_a_refusal_says_what_to_do_in_the_apps_terms(app, tmp_path, files, told):
    folder = tmp_path / ("f" * 64)
    folder.mkdir()
    path = zipped(folder / "a.zip", {name: bytes(content) for name, content in files.items()})
    status = Visitor(app, "evaluate").upload("zip", path).press("Start").settle().text("status")
    assert told in status and "--" not in status and str(tmp_path) not in status


def test_a_deflate64_zip_is_named_as_that(app, tmp_path):
    content = bytearray(zipped(tmp_path / "a.zip", {"red/a.png": b"1"}).read_bytes())
    content[8] = content[content.index(b"PK\x01\x02") + 10] = 9
    (tmp_path / "a.zip").write_bytes(content)
    status = Visitor(app, "evaluate").upload("zip", tmp_path / "a.zip").settle().text("status")
    assert "compressed with Deflate64" in status and "Zip it again" in status and "folder" not in status


def test_views_that_mix_with_no_partner_can_be_compared_alone(app, archive, tiny_cnn_folder):
    visitor = Visitor(app, "evaluate", task="compare", methods=["tta"], n=2).upload("zip", archive)
    assert "tta, flip+crop" in visitor.press("Start").settle().report()
    assert names_without_a_path(visitor.html(), tiny_cnn_folder)
    assert not Store().count(), "nothing that comes of a visitor's pictures is kept"

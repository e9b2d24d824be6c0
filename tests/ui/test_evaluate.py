"""The Evaluate tab, as the server draws it."""

import re
from typing import get_args

import pytest
from PIL import Image

from stabletta.core.errors import Situation
from stabletta.inference.store import Store
from stabletta.ui.wording import NEXT_STEPS
from stabletta.ui.work import computation, scoring
from tests.ui.headless import Visitor, zipped

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


def words_of(page):
    return re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)


def flags_in(page):
    return re.findall(r"--[a-z][a-z-]+", words_of(page))


def names_without_a_path(text, folder):
    return folder.name in text and str(folder.parent) not in text


def test_a_comparison_in_short_turns_ends_as_in_one(app, class_folders, tmp_path, monkeypatch):
    files = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in class_folders.glob("*/*[0-4].png")}
    archive = zipped(tmp_path / "a.zip", files | {"red/cut.png": b"", "blue/notes.png": b"notes"})

    def outcome():
        visitor = Visitor(app, "evaluate", methods=["mirror", "tent"]).upload("zip", archive)
        report = visitor.press("Start").settle().report()
        assert "red/cut.png: the file is empty" in visitor.text("omissions")
        assert "2 unreadable (" in report and not flags_in(report)
        return re.findall(r"\d+\.\d%", words_of(report)), visitor.turns.count(computation.LONG)

    whole, turns = outcome()
    monkeypatch.setattr(computation, "TURN_SECONDS", 0)
    in_turns, more_turns = outcome()
    assert in_turns == whole and whole and turns == 1 and more_turns > 2


def test_an_abandoned_comparison_does_not_start_again(app, archive):
    visitor = Visitor(app, "evaluate").upload("zip", archive).press("Start")
    visitor.until(lambda one: "Evaluating" in one.text("status")).choose(n=1).draw()
    assert "Press Start" in visitor.choose(n=8).settle().text("status")
    assert "the last run was stopped" in visitor.text("earlier") and not visitor.press("Start").html("earlier")


def test_a_corruption_that_is_tried_in_another_tab_leaves_a_comparison_alone(app, archive):
    visitor = Visitor(app, "evaluate", methods=["mirror"]).upload("zip", archive).press("Start")
    visitor.until(lambda one: "Evaluating" in one.text("status")).choose(tab="why", corruption="fog").draw()
    assert "mirror" in visitor.choose(tab="evaluate").settle().report()


def test_a_zip_laid_out_by_corruption_has_every_folder_scored(app, photo, tmp_path):
    files = {
        f"{folder}/{name}/a.png": photo.read_bytes() for folder in ("fog/3", "snow/5") for name in ("red", "purple")
    }
    visitor = Visitor(app, "evaluate", methods=["mirror"]).upload("zip", zipped(tmp_path / "tree.zip", files))
    assert "each scored: snow 5, fog 3" in visitor.choose(corruption="frost").settle().text("status")
    report = words_of(visitor.press("Start").settle().report())
    assert "fog 3" in report and "snow 5" in report and "frost" not in report


def test_unknown_classes_are_told_before_the_start(app, photo, tmp_path):
    archive = zipped(tmp_path / "a.zip", {f"{name}/a.png": photo.read_bytes() for name in ("cats", "reds", "blue")})
    visitor = Visitor(app, "evaluate").upload("zip", archive).settle()
    status = visitor.text("status")
    assert "does not know 2 of the zip's 3 classes. Rename them in the zip" in status and "wnid" not in status
    assert "“cats” is none of its classes. “reds” is none of its classes. It has “red”." in status
    assert visitor.press("Start").settle().text("status") == status and not visitor.control("stop")["interactive"]


def test_every_situation_has_a_next_step_without_flags():
    assert set(NEXT_STEPS) == set(get_args(Situation)) and not flags_in(" ".join(NEXT_STEPS.values()))


def test_a_comparison_reads_photos_upright_and_tells_of_masks_and_loose_images(app, paint, tmp_path, monkeypatch):
    evaluations, evaluate = [], scoring.evaluate
    monkeypatch.setattr(scoring, "evaluate", lambda *a, **k: evaluations.append(evaluate(*a, **k)) or evaluations[-1])
    files, exif = {}, Image.Exif()
    exif[274] = 6  # Turned by a quarter.
    for name, other in (("red", "blue"), ("teal", "purple")):
        paint(name, 0).save(tmp_path / "one.jpg", exif=exif)
        files |= dict.fromkeys([f"{name}/{other}.jpg", "loose.jpg"], (tmp_path / "one.jpg").read_bytes())
    visitor = Visitor(app, "evaluate", mask=True, n=2).upload("zip", zipped(tmp_path / "a.zip", files))
    report = visitor.press("Start").settle().report()
    assert "1 image without a label. Put each image in its class's folder: loose.jpg" in visitor.text("omissions")
    settings = evaluations[0].summary["settings"]
    assert settings["upright"] and settings["mask_classes"] and "mask" in report.rpartition("<body>")[2].lower()
    assert "auto" in [run["method"] for run in evaluations[0].runs]
    assert not visitor.choose(mask=False).settle().html("report")


@pytest.mark.parametrize(
    ("files", "told"),
    [
        (
            {f"{mac}{number}.png": b"1" for number in range(560) for mac in ("red/", "__MACOSX/red/._")},
            "holds 560 images, and the limit here is 500 images. Zip fewer",
        ),
        ({f"red/{number}.png": 80_000_000 for number in range(4)}, "limit here is 300 MB. Save"),
        ({"a.png": b"1"}, "beside a labels.csv, and zip them again."),
        ({"train/red/a.png": b"1", "val/red/b.png": b"1"}, "a.zip holds several splits: train, val. Zip just one"),
        ({"notes.txt": b"1"}, "holds no images. Upload a zip"),
    ],
    ids=["many", "large", "unlabelled", "splits", "empty"],
)
def test_a_refusal_says_what_to_do_in_the_apps_terms(app, tmp_path, files, told):
    path = zipped(tmp_path / "a.zip", {name: bytes(content) for name, content in files.items()})
    visitor = Visitor(app, "evaluate").upload("zip", path).press("Start").settle()
    status = visitor.text("status")
    assert told in status and "--" not in status and "/" not in status and not visitor.control("stop")["interactive"]


def test_a_deflate64_zip_is_named_as_that(app, tmp_path):
    content = bytearray(zipped(tmp_path / "a.zip", {"red/a.png": b"1"}).read_bytes())
    content[8] = content[content.index(b"PK\x01\x02") + 10] = 9
    (tmp_path / "a.zip").write_bytes(content)
    status = Visitor(app, "evaluate").upload("zip", tmp_path / "a.zip").settle().text("status")
    assert "compressed with Deflate64" in status and "Zip it again" in status and "folder" not in status


def test_views_that_mix_with_no_partner_can_be_compared_alone(app, archive, tiny_cnn_folder):
    visitor = Visitor(app, "evaluate", methods=["tta"], n=2).upload("zip", archive)
    assert "tta, flip+crop" in visitor.press("Start").settle().report()
    assert names_without_a_path(visitor.html(), tiny_cnn_folder)
    assert not Store().count(), "nothing that comes of a visitor's pictures is kept"

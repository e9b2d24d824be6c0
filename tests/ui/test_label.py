"""The Label tab, in Chromium and without it."""

import csv
import io
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

import stabletta
from stabletta.labelling.label import Request
from stabletta.labelling.label_table import NAME, read_entries
from stabletta.ui.app import build
from stabletta.ui.host import LocalFolder
from tests.cli.test_label_shots import SHOTS, videos  # noqa: F401
from tests.ui.browsing import Browsing
from tests.ui.headless import Visitor, zipped

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


def desk(visitor):
    return json.loads(visitor.reply["regions"]["label-desk"]["value"])


def shelved(*labels):
    return {"uploads": {key: {"label": label, "time": 1} for key, label in labels}}


@pytest.fixture
def local(host, class_folders, tmp_path):
    folder = shutil.copytree(class_folders, tmp_path / "photos")
    return replace(host, folder=LocalFolder.opened(Request(folder, None, None, None, {}, 0, 0, False)))


def test_the_models_answers_come_first_and_the_teachers_are_the_librarys(
    host, tiny_teachers, archive, tiny_cnn, monkeypatch
):
    monkeypatch.setattr("stabletta.ui.work.computation.TURN_SECONDS", 0)
    visitor = Visitor(build(replace(host, teacher_names=tiny_teachers)), "label", view="grid").upload("files", archive)
    visitor.until(lambda one: "label-desk" in one.reply["regions"])
    assert "Your model has seen" in visitor.text("status") and not visitor.text("downloads").startswith("Download")
    visitor.until(lambda one: "The teacher has seen" in one.text("status"))
    tiles = desk(visitor.settle())["tiles"]
    labels = {tile["file"]: tile["file"].split("/")[1] for tile in tiles[:6]}
    visitor.choose(shelves=shelved(*((tile["key"], labels[tile["file"]]) for tile in tiles[:6]))).settle()
    teacher = dict(zip(("teacher", "features"), tiny_teachers, strict=True))
    rows = {row["file"]: row for row in stabletta.label(archive, tiny_cnn, labels=labels, workers=0, **teacher).rows}
    for tile in desk(visitor)["tiles"]:
        assert (tile["name"], tile["share"]) == (
            rows[tile["file"]]["label"],
            pytest.approx(rows[tile["file"]]["confidence"], abs=1e-3),
        )
    assert (
        "no class 'rde'" in visitor.choose(descriptions="rde: tomato").settle().text("status")
        and desk(visitor)["tiles"]
    )


def test_a_check_hides_every_hint_and_labels_stay_with_their_visitor(app, archive):
    visitor, other = (Visitor(app, "label", view="check").upload("files", archive).settle() for _ in range(2))
    card, given = desk(visitor)["cards"][0], []
    assert card.keys() == {"key", "index", "options"} and not any("share" in one for one in card["options"])
    for _ in range(10):
        assert "needs checks" in visitor.text("figures")
        given.append((desk(visitor)["cards"][0]["key"], "red"))
        visitor.choose(shelves=shelved(*given)).draw()
    assert "from 10 checks" in visitor.text("findings") and "needs checks" not in visitor.text("figures")
    assert "Your labels 0 of 72" in other.draw().text("figures") and desk(other)["address"] != desk(visitor)["address"]


def test_a_question_that_another_window_has_answered_is_taken_away(app, archive):
    visitor = Visitor(app, "label").upload("files", archive).settle()
    key = desk(visitor)["cards"][0]["key"]
    assert not desk(visitor.choose(showing=key).draw())["taken"]
    assert desk(visitor.choose(shelves=shelved((key, "red"))).draw())["taken"] == key


def test_downloaded_labels_come_back_with_loose_photos(app, photo, tmp_path):
    table = tmp_path / "stabletta-labels (1).csv"
    table.write_text(f"file,your_label\n{photo.name},teal")
    visitor = Visitor(app, "label", view="grid").upload("files", photo, table).settle()
    assert [tile["yours"] for tile in desk(visitor)["tiles"]] == ["teal"] and not visitor.text("omissions")


def test_bad_files_and_bad_requests_are_told_and_break_nothing(app, photo, tmp_path):
    mixed = zipped(
        tmp_path / "a.zip", {"<b>.png": photo.read_bytes(), "bad.jpg": b"no", NAME: "file,your_label\n<b>.png,<i>"}
    )
    odd = {"uploads": {"p0-1": 3, "p1-1": {"label": 5}}, "other": []}
    visitor = Visitor(app, "label", view="grid", page=-4, shelves=odd, skipped=[{}]).upload("files", mixed).settle()
    assert "1 file that cannot be read" in visitor.text("omissions") and desk(visitor)["tiles"][0]["yours"] == "<i>"
    assert "<i>" not in visitor.html("counts") + visitor.html("findings")
    assert desk(visitor.choose(view="ask").draw())["cards"] == []
    only_bad = zipped(tmp_path / "b.zip", {"bad.jpg": b"no"})
    assert "No picture could be read. bad.jpg" in visitor.upload("files", only_bad).settle().text("status")


def opened(page, app):
    page.goto(app.page.local_url)
    visitor = Browsing(page)
    visitor.tab = "label"
    expect(page.locator(".desk-picture img")).to_be_visible()
    return visitor.settle()


@pytest.mark.browser
def test_labelling_a_local_folder_by_keyboard_and_in_the_grid(page, serve, local):
    app, keys = serve(local), page.keyboard
    visitor = opened(page, app)

    def saved():
        visitor.settle()
        return {entry.file: entry.label for entry in read_entries(local.folder.table).values() if entry.label}

    def question():
        return page.locator(".desk-caption").inner_text().split(" · ")[0], page.locator(
            ".desk-options span"
        ).all_inner_texts()

    expected = {}
    for key, place in (("Enter", 0), ("2", 1), ("3", 2)):
        file, options = question()
        keys.press(key)
        expected[file] = options[place]
        expect(page.locator(".desk-picture img")).to_be_visible()
    assert saved() == expected and len(expected) == 3
    file, _ = question()
    keys.type("or4nge\n")
    assert saved() == expected | {file: "or4nge"}
    keys.press("ArrowLeft")
    assert saved() == expected and question()[0] == file
    keys.type("pur\n")
    skipped, _ = question()
    keys.press("ArrowRight")
    assert saved() == expected | {file: "purple"} and question()[0] != skipped
    # A label that cannot reach the server waits in the browser, also through a reload.
    page.route("**/gradio_api/**", lambda route: route.abort())
    late, _ = question()
    keys.press("0")
    page.goto("about:blank")
    page.unroute_all()
    visitor = opened(page, app)
    assert saved()[late] == "no class" and not page.evaluate("Object.keys(localStorage).join().includes('label')")

    # The wrong labels above can nearly empty a class, so the grid is that of the largest.
    largest = page.locator(".counts button span").first.inner_text()
    page.locator(".counts button").first.click()
    visitor.settle()
    page.locator(".tile").nth(0).click()
    page.locator(".tile").nth(2).click(modifiers=["Shift"])
    files = [tile.get_attribute("alt") for tile in page.locator(".tile[aria-pressed=true] img").all()]
    order = [tile.get_attribute("alt") for tile in page.locator(".tile img").all()]
    keys.press("Enter")
    assert len(files) == 3 and [saved()[file] for file in files] == [largest] * 3
    page.locator(".tile").nth(0).click()
    other = "purple" if largest == "yellow" else "yellow"
    keys.type(other[:3])
    page.locator(".desk").get_by_role("button", name="Relabel").click()
    assert saved()[files[0]] == other
    assert order == [tile.get_attribute("alt") for tile in page.locator(".tile img").all()]
    with page.expect_download() as download:
        page.get_by_text("Answers, CSV").click()
    rows = csv.DictReader(io.StringIO(Path(download.value.path()).read_text("utf-8-sig")))
    assert {row["file"]: row["your_label"] for row in rows if row["your_label"]} == saved()
    assert page.request.get(f"{app.page.local_url}collection/guess/0/small").status == 404


@pytest.mark.browser
def test_an_uploads_labels_outlast_a_reload_and_a_server_that_has_forgotten_all(visit, served, archive):
    visitor = visit().open("label").upload("files", archive).settle()
    for count in (1, 2):
        visitor.page.keyboard.press("1")
        expect(visitor["figures"]).to_contain_text(f"{count} of 72")
    served.screen.forget()
    visitor.page.reload()
    expect(visitor["figures"]).to_contain_text("2 of 72")
    expect(visit().open("label").upload("files", archive)["figures"]).to_contain_text("2 of 72")
    visitor.page.evaluate("localStorage.clear()")


@pytest.mark.browser
def test_improving_the_model_ends_in_downloads(visit, archive):
    visitor = visit().open("label").upload("files", archive).settle().press("Improve my model")
    visitor["folders"].get_by_role("checkbox").check()
    expect(visitor.settle().press("Start")["outcome"]).to_contain_text("plain model")
    for title, expected in (("ONNX, whole photo", "model_predict.py"), ("Weights, .pth", "better.classes.txt")):
        with visitor.page.expect_download() as download:
            visitor.page.get_by_role("link", name=title).click()
        assert expected in zipfile.ZipFile(download.value.path()).namelist()


def test_a_local_folder_of_videos_asks_for_each_shot_and_saves_its_label(host, videos, tmp_path):  # noqa: F811
    folder = shutil.copytree(videos, tmp_path / "card")
    local = replace(host, folder=LocalFolder.opened(Request(folder, None, None, None, {}, 0, 0, False)))
    visitor = Visitor(build(local), "label", view="grid").settle()
    tiles = {tile["file"]: tile for tile in desk(visitor)["tiles"]}
    assert {file: tile["name"] for file, tile in tiles.items()} == SHOTS and "4 shots" in visitor.text("files")
    label = {tiles["long.mp4#frame31"]["key"]: {"label": "duck", "time": 1}}
    visitor.choose(shelves={desk(visitor)["shelf"]: label}).settle()
    assert [(one.file, one.label) for one in read_entries(folder / NAME).values()] == [("long.mp4#frame31", "duck")]

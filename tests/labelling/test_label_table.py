"""The table in which the app keeps a folder's labels."""

import csv
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import stabletta
from stabletta.labelling.label_table import NAME, Entry, read_entries, save_entries

RELEASE = Path(__file__).parents[1] / "release"
pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


@pytest.fixture
def folder(tmp_path):
    copy = shutil.copytree(RELEASE / "9f8fc49" / "data", tmp_path / "photos")
    shutil.copy(RELEASE / "labels" / "format-1.csv", copy / NAME)
    return copy


def yours(folder, model, **options):
    rows = stabletta.label(folder, model, teacher=None, workers=0, **options).rows
    return {row["file"]: row["your_label"] for row in rows if row["your_label"]}


def test_format_1_opens_and_its_labels_follow_their_pictures(folder, tiny_cnn, paint):
    assert yours(folder, tiny_cnn) == {"red/red0.png": "red", "red/red1.png": "orange"}
    assert [entry.confirmed for entry in read_entries(folder / NAME).values()] == [False, True, False]
    (folder / "red/red0.png").rename(folder / "moved.png")
    paint("blue", 99).save(folder / "red/red1.png")
    with pytest.warns(stabletta.StablettaWarning, match="kept but not used.*red/red1.png"):
        assert yours(folder, tiny_cnn) == {"moved.png": "red"}


def test_of_the_apps_label_and_a_files_the_later_holds(folder, tiny_cnn, tmp_path):
    mine = tmp_path / "mine.csv"
    mine.write_text("file,label\nred1.png,teal\nblue0.png,blue\ngreen0.png,green")
    os.utime(mine, (1e9, 1e9))
    assert yours(folder, tiny_cnn, labels=mine) == {
        "red/red0.png": "red",
        "red/red1.png": "orange",
        "green/green0.png": "green",
    }
    os.utime(mine, (4e9, 4e9))
    assert yours(folder, tiny_cnn, labels=mine).items() >= {("red/red1.png", "teal"), ("blue/blue0.png", "blue")}


def test_what_the_user_adds_in_a_spreadsheet_is_read_and_kept(folder, tiny_cnn):
    header, *rows = (folder / NAME).read_text("utf-8-sig").replace(",", ";").splitlines()
    (folder / NAME).write_text("\n".join([f"{header};note", f"{rows[0]};blurred", *rows[1:], "teal/teal3.png;teal"]))
    save_entries(folder / NAME, {"p0-1": Entry("=cmd.png", "-1", 5)})
    with (folder / NAME).open(encoding="utf-8-sig") as file:
        written = list(csv.DictReader(file))
    assert len(written) == 5 and written[0]["note"] == "blurred" and written[4]["file"] == "'=cmd.png"
    assert read_entries(folder / NAME)["p0-1"] == Entry("=cmd.png", "-1", 5)
    assert yours(folder, tiny_cnn)["teal/teal3.png"] == "teal"


def test_a_typed_row_corrects_a_saved_one_until_the_app_labels_the_picture_again(folder, tiny_cnn):
    with (folder / NAME).open("a") as table:
        table.write("red/red0.png,teal\nblue/blue0.png,blue\n")
    assert yours(folder, tiny_cnn).items() >= {("red/red0.png", "teal"), ("blue/blue0.png", "blue")}
    save_entries(folder / NAME, {next(iter(read_entries(folder / NAME))): Entry("red/red0.png", "green", 4e9)})
    assert yours(folder, tiny_cnn)["red/red0.png"] == "green"


def test_many_writers_lose_nothing_and_a_late_message_undoes_nothing(tmp_path):
    table = tmp_path / NAME
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda at: save_entries(table, {f"p{at}": Entry(f"{at}.jpg", "new", 20)}), range(40)))
    save_entries(table, {"p0": Entry("0.jpg", "old", 10)})
    assert [entry.label for entry in read_entries(table).values()] == ["new"] * 40


@pytest.mark.parametrize(
    ("content", "cause"), [("file,your_label,format\na.jpg,x,2", "newer stabletta"), ("shopping\nmilk", "headings")]
)
def test_a_table_that_cannot_be_read_is_left_alone(content, cause, tmp_path):
    (tmp_path / NAME).write_text(content)
    with pytest.raises(stabletta.StablettaError, match=cause):
        save_entries(tmp_path / NAME, {"p0": Entry("0.jpg", "x", 1)})
    assert (tmp_path / NAME).read_text() == content

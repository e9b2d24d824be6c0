"""`stabletta label` on videos and bursts: one answer and one question for each shot."""

import shutil
from collections import Counter

import pytest
from PIL import ExifTags, Image

import stabletta
from stabletta.core.records import write_records
from stabletta.data.table_files import read_records
from stabletta.labelling.label_table import NAME, Entry, save_entries
from stabletta.ui.work.example_clips import pan_and_zoom
from tests.cli.test_predict_sequences import film

SHOTS = {"long.mp4#frame0": "red", "long.mp4#frame31": "teal", "long.mp4#frame81": "red", "day/short.mp4": "blue"}


@pytest.fixture(scope="module")
def videos(paint, tmp_path_factory):
    def shot(name, frames):
        return list(pan_and_zoom(paint(name, 100), frames, 1, 0.7))

    folder = tmp_path_factory.mktemp("videos")
    (folder / "day").mkdir()
    film(folder / "long.mp4", shot("red", 31) + shot("teal", 50) + shot("red", 15))
    film(folder / "day" / "short.mp4", shot("blue", 2))
    return folder


@pytest.fixture
def trap(paint, tmp_path):
    """Four bursts of three photos, a minute apart, and a photo on its own."""
    (tmp_path / "trap").mkdir()
    for number, name in enumerate([*(name for name in ("red", "teal", "blue", "red") for _ in range(3)), "teal"]):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 10:0{number // 3}:0{number % 3}"
        paint(name, 100 + number).save(tmp_path / "trap" / f"{number}.jpg", exif=exif)
    return tmp_path / "trap"


@pytest.fixture
def label(tiny_cnn):
    return lambda folder, **how: stabletta.label(folder, tiny_cnn, teacher=None, workers=0, **how)


def column(rows, name):
    return {row["file"]: row[name] for row in rows}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_each_shot_is_one_question_and_later_rounds_decode_nothing(suffix, cli, tiny, videos, tmp_path, monkeypatch):
    table = tmp_path / f"answers.{suffix}"
    command = "label", videos, *tiny, "--teacher", "none", "--workers", 0, "--out", table
    assert "4 video shots" in cli(*command, "--ask", 10).out
    rows = read_records(table, ["file", "label"])
    assert column(rows, "label") == SHOTS and {row["ask"] for row in rows} == {"learn"}
    assert [float(column(rows, end)["long.mp4#frame31"]) for end in ("start", "end")] == [1.292, 3.333]
    write_records(table, [row | {"your_label": "duck" * row["file"].endswith("31")} for row in rows])
    monkeypatch.setattr("stabletta.video.stills.read_frames", None)
    cli(*command, "--labels", table, "--sort-into", tmp_path / "sorted")
    assert column(read_records(table, ["file"]), "label") == SHOTS | {"long.mp4#frame31": "duck"}
    copies = {file.relative_to(tmp_path / "sorted").as_posix() for file in (tmp_path / "sorted").glob("*/*")}
    assert copies == {"red/long.mp4", "duck/long.mp4", "blue/short.mp4"}


def test_a_label_for_a_whole_video_holds_for_its_shots_without_their_own(label, videos):
    result = label(videos / "long.mp4", labels={"long.mp4": "blue", "long.mp4#frame81": "teal"})
    assert sorted(column(result.rows, "your_label").items()) == [
        ("long.mp4#frame0", "blue"),
        ("long.mp4#frame31", "blue"),
        ("long.mp4#frame81", "teal"),
    ]


def test_a_saved_label_follows_a_renamed_video_beside_photos_and_a_broken_video(label, videos, paint, tmp_path):
    folder = shutil.copytree(videos, tmp_path / "card")
    evidence = label(folder).answers.evidence
    key = evidence.keys[list(evidence.pictures.names).index("long.mp4#frame31")]
    save_entries(folder / NAME, {key: Entry("long.mp4#frame31", "duck", 1)})
    (folder / "long.mp4").rename(folder / "pond.mp4")
    (folder / "broken.mov").write_bytes(b"no video")
    paint("red", 5).save(folder / "photo.png")
    with pytest.warns(stabletta.StablettaWarning) as told:
        result = label(folder)
    assert column(result.rows, "your_label")["pond.mp4#frame31"] == "duck" and len(result.rows) == 5
    assert any("broken.mov (cannot be read as a video" in str(one.message) for one in told)


def test_a_burst_is_asked_for_once_and_each_photo_keeps_its_row_and_its_plain_answer(label, trap):
    result, alone = label(trap, burst_gap=5, ask=20), label(trap)
    assert sorted(result.to_learn) == ["1.jpg", "10.jpg", "12.jpg", "4.jpg", "7.jpg"]
    assert [row["ask"] for row in result.rows] == ["learn"] * 5 + [""] * 8
    assert column(result.rows, "plain_label") == column(alone.rows, "plain_label")
    assert sorted(Counter(row["shot"] for row in result.rows).values()) == [1, 3, 3, 3, 3]
    assert result.summary["images"] == 5 and "4 bursts" in result.verdict[1]


def test_any_photos_label_answers_for_its_burst_and_none_is_lost(label, trap, tmp_path):
    mine, table = {"0.jpg": "fox", "4.jpg": "blue", "5.jpg": "no class"}, tmp_path / "answers.csv"
    rows = label(trap, burst_gap=5, labels=mine, out=table, sort_into=tmp_path / "sorted").rows
    assert [column(rows, "label")[f"{at}.jpg"] for at in range(6)] == [*["fox"] * 3, "blue", "blue", "no class"]
    assert {file: text for file, text in column(rows, "your_label").items() if text} == mine
    assert [file.name for file in (tmp_path / "sorted" / "no class").iterdir()] == ["5.jpg"]
    assert label(trap, burst_gap=5, labels=table, out=table).rows == rows
    assert label(trap, burst_gap=5).with_labels({"0.jpg": "fox"}).with_labels(mine).rows == rows


def test_bursts_may_be_folders_or_a_table(label, class_folders, tmp_path):
    assert len(label(class_folders, groups="folder", ask=50).to_learn) == 6
    (tmp_path / "bursts.csv").write_text("file,group\nred/red0.png,a\nred/red1.png,a\n")
    result = label(class_folders, groups=tmp_path / "bursts.csv")
    assert result.summary["images"] == len(result.rows) - 1

"""`stabletta label`, as a user runs it."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import openpyxl
import pytest
import torch
import transformers
from PIL import Image
from torch.testing import assert_close

import stabletta
from stabletta.core.records import write_records
from stabletta.data.table_files import read_records
from stabletta.labelling.label_table import NAME
from stabletta.labelling.sorting import folder_names
from stabletta.labelling.teacher import load_teacher

COLUMNS = ["file", "label", "confidence", "plain_label", "your_label", "ask", "suspect"]


@pytest.fixture
def label(cli, tiny, class_folders):
    def run(*options, folder=class_folders, status=0):
        return cli("label", folder, *tiny, "--teacher", "none", "--workers", 0, *options, status=status)

    return run


def fill_in(table, which=("learn", "check")):
    """Answer what a table asks for, by the pictures' folders."""
    rows = read_records(table, COLUMNS)
    write_records(
        table, [row | {"your_label": row["file"].split("/")[0]} if row["ask"] in which else row for row in rows]
    )
    return {row["file"] for row in rows if row["ask"] in which}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "jsonl"])
def test_the_table_makes_the_round_trip_with_no_further_pass(suffix, label, tmp_path, forwards):
    table, summary = tmp_path / f"answers.{suffix}", tmp_path / "summary.json"
    label("--ask", 5, "--check", 12, "--out", table, "--summary", summary)
    rows = read_records(table, COLUMNS)
    assert list(rows[0]) == COLUMNS and len({row["file"] for row in rows}) == 72
    assert [row["ask"] for row in rows] == ["learn"] * 5 + ["check"] * 12 + [""] * 55
    assert all(row["label"] == row["plain_label"] and not row["your_label"] for row in rows)
    label("--labels", table, "--summary", summary)
    assert json.loads(summary.read_text()).items() >= {("accuracy", None), ("labels", 0)}
    asked = fill_in(table)
    forwards.clear()
    result = label("--labels", table, "--out", table, "--ask", 3, "--summary", summary)
    rows, accuracy = read_records(table, COLUMNS), json.loads(summary.read_text())["accuracy"]
    assert {row["file"] for row in rows if row["your_label"]} == asked and sum(forwards) <= 1
    assert all(row["label"] == row["your_label"] and not row["ask"] for row in rows if row["file"] in asked)
    truth = sum(row["file"].startswith(row["label"]) for row in rows) / 72
    assert accuracy["low"] <= truth <= accuracy["high"] and accuracy["images"] >= 12 and "more would" in result.out


def test_the_teacher_sees_each_picture_once_whatever_the_names(label, tiny_teachers, tmp_path, forwards):
    teacher = "--teacher", tiny_teachers[0], "--features", tiny_teachers[1]
    assert "set aside" in label(*teacher).out and sum(count for count in forwards if count > 1) == 3 * 72
    (tmp_path / "words.txt").write_text("Red = a ripe tomato\n\nteal: the sea: calm")
    forwards.clear()
    assert label(*teacher, "--descriptions", tmp_path / "words.txt").out.count("(plain: ") == 72 and not forwards
    (tmp_path / "words.txt").write_text("rde: a tomato")
    assert "no class 'rde'" in label(*teacher, "--descriptions", tmp_path / "words.txt", status=1).error


def test_the_teacher_gives_what_transformers_gives(tiny_teachers, tiny_cnn, class_folders):
    teacher = load_teacher(*tiny_teachers, {"device": "cpu", "backend": "eager"})
    picture = Image.open(class_folders / "red" / "red0.png")
    ours = [one.outputs(one.framing.cut(picture)[None] / 255).features for one in teacher.networks]
    words = ["a tomato" if name == "red" else name for name in tiny_cnn.labels.names]
    processor = transformers.AutoProcessor.from_pretrained(tiny_teachers[0])
    texts = [f"this is a photo of {name}." for name in words]
    inputs = processor(
        text=texts, images=picture, padding="max_length", max_length=32, truncation=True, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(tiny_teachers[0])(**inputs).logits_per_image
        squash = {"size": {"height": 32, "width": 32}, "do_center_crop": False, "return_tensors": "pt"}
        pixels = transformers.AutoImageProcessor.from_pretrained(tiny_teachers[1])(picture, **squash)
        pooled = transformers.AutoModel.from_pretrained(tiny_teachers[1])(**pixels).pooler_output
    logits = torch.nn.functional.normalize(ours[0]) @ teacher.head(tiny_cnn.labels, {"red": "a tomato"}).T
    assert_close(logits.softmax(-1), expected.softmax(-1), atol=5e-3, rtol=0)
    assert_close(ours[1], pooled, atol=5e-2, rtol=0)


def test_no_output_replaces_labels_or_a_file_of_the_users(label, cli, tiny, class_folders, tmp_path, forwards):
    table = tmp_path / "answers.xlsx"
    label("--ask", 4, "--out", table)
    fill_in(table)
    before = table.read_bytes()
    (tmp_path / "other.csv").write_text("file,label\nred0.png,red")
    forwards.clear()
    assert "would be lost" in label("--out", table, status=1).error
    assert "would be lost" in label("--labels", tmp_path / "other.csv", "--out", table, status=1).error
    assert "is not a table" in cli("predict", class_folders, *tiny, "--out", table, status=1).error
    assert (
        "is not a table" in label("--labels", tmp_path / "other.csv", "--out", tmp_path / "other.csv", status=1).error
    )
    assert "is not a summary" in label("--summary", table, status=1).error
    assert table.read_bytes() == before and not forwards
    workbook = openpyxl.load_workbook(table)
    workbook.active["H1"] = "my notes"
    workbook.save(table)
    assert "is not a table" in label("--labels", table, "--out", table, status=1).error


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_odd_names_make_the_round_trip_and_unreadable_files_are_named(suffix, label, paint, tmp_path):
    folder, table = tmp_path / "odd", tmp_path / f"answers.{suffix}"
    names = ["=1+1.png", "-é <b>.png", "two\nlines.png", os.fsdecode(b"\xff.png"), "1.png", "sub/1.png"]
    (folder / "sub").mkdir(parents=True)
    for number, name in enumerate(names):
        paint("red", number).save(folder / name)
    (folder / "empty.jpg").touch()
    result = label("--ask", 9, "--out", table, "--summary", tmp_path / "s.json", folder=folder, status=1)
    assert "1 file that cannot be read: empty.jpg (the file is empty)" in result.err
    assert json.loads((tmp_path / "s.json").read_text())["unreadable"][0]["file"] == "empty.jpg"
    write_records(table, [row | {"your_label": "=new"} for row in read_records(table, COLUMNS)])
    label("--labels", table, "--out", table, folder=folder, status=1)
    assert [row["your_label"] for row in read_records(table, COLUMNS)] == ["=new"] * 6


def test_a_label_that_was_typed_over_is_kept_and_a_stale_one_undoes_no_correction(label, class_folders, tmp_path):
    folder, table = shutil.copytree(class_folders / "red", tmp_path / "photos"), tmp_path / "answers.csv"

    def type_in(file, text):
        rows = read_records(table, COLUMNS)
        write_records(table, [row | {"your_label": text} if row["file"] == file else row for row in rows])

    (folder / NAME).write_text("file,your_label\nred0.png,red\nred1.png,red")
    label("--out", table, folder=folder)
    type_in("red0.png", "purple")
    assert "would be lost, for red0.png." in label("--out", table, folder=folder, status=1).error
    (folder / NAME).write_text("file,your_label\nred0.png,red\nred1.png,teal")
    label("--labels", table, "--out", table, folder=folder)
    yours = {row["file"]: row["your_label"] for row in read_records(table, COLUMNS) if row["your_label"]}
    assert yours == {"red0.png": "purple", "red1.png": "teal"}
    assert "keeps your labels" in label("--out", folder / NAME, folder=folder, status=1).error


def test_sorting_copies_or_links_and_never_moves_or_overwrites(label, class_folders, tmp_path):
    folder, into = shutil.copytree(class_folders / "red", tmp_path / "photos"), tmp_path / "sorted"
    shutil.copytree(class_folders / "red", folder / "again", ignore=shutil.ignore_patterns("*[1-9].png", "*10.png"))
    mine = tmp_path / "mine.csv"
    mine.write_text("file,label\nred0.png,red\nagain/red0.png,red\nred1.png,../../up\nred2.png,none")
    (into / "red").mkdir(parents=True)
    (into / "red" / "red0.png").write_text("mine")
    for _ in range(2):
        label("--labels", mine, "--sort-into", into, folder=folder)
        copies = [file.relative_to(into).as_posix() for file in into.rglob("*.png")]
        assert (
            len(copies) == 14 == len(list(folder.rglob("*.png"))) + 1 and (into / "red/red0.png").read_text() == "mine"
        )
        assert {"red/red0 (2).png", "red/red0 (3).png", "_.._up/red1.png", "no class/red2.png"} <= set(copies)
    mine.write_text(mine.read_text().replace("red2.png,none", "red2.png,blue"))
    assert "no class/red2.png" in label("--labels", mine, "--sort-into", into, folder=folder).err
    label("--labels", mine, "--sort-into", tmp_path / "links", "--link", folder=folder)
    assert (tmp_path / "links/blue/red2.png").readlink() == folder / "red2.png"
    assert "count as new pictures" in label("--sort-into", folder / "sorted", folder=folder, status=1).error


def test_class_names_are_safe_and_distinct_as_folders():
    names = ["a/b", "a\\b", "A_B", "..", "", "CON", "nul.txt", " x. ", "é" * 300, "a\nb"]
    expected = ["a_b", "a_b (2)", "A_B (3)", "_", "_ (2)", "_CON", "_nul.txt", "x", "é" * 100, "a_b (4)"]
    assert folder_names(names) == expected


def test_a_zip_and_python_give_the_folders_answers(label, tiny_cnn, class_folders, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in class_folders.glob("*/*.png"):
            archive.write(file, file.relative_to(class_folders))
    (tmp_path / "mine.csv").write_text("file,label\nred0.png,red\nblue1.png,navy")
    options = "--labels", tmp_path / "mine.csv", "--ask", 3, "--out", tmp_path / "a.json"
    label(*options, "--sort-into", tmp_path / "sorted", folder=tmp_path / "all.zip")
    first = stabletta.label(class_folders, tiny_cnn, teacher=None, labels={"red0.png": "red"}, workers=0)
    assert first.with_labels({Path("blue/blue1.png"): "navy"}, ask=3).rows == json.loads(
        (tmp_path / "a.json").read_text()
    )
    assert len(list((tmp_path / "sorted").glob("*/*.png"))) == 72


def test_two_processes_share_the_passes(forked, label, tiny, tiny_teachers, class_folders, tmp_path):
    teacher = "--teacher", tiny_teachers[0], "--features", tiny_teachers[1], "--ask", 3, "--workers", 0
    command = "label", class_folders, *tiny, *teacher, "--out", tmp_path / "shared.csv"
    statuses, told = zip(*forked(command, command), strict=True)
    assert statuses == (0, 0), "\n".join(told)
    label(*teacher, "--out", tmp_path / "alone.csv")
    assert (tmp_path / "shared.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--teacher", "nobody/nothing"], "--teacher none"),
        (["--out", "a.txt"], "must end in"),
        (["--link"], "goes with --sort-into"),
        (["--open", "--ask", 3], "in the browser"),
        (["--labels", "missing.csv"], "Cannot read"),
    ],
)
def test_a_mistake_gets_one_line(options, cause, label):
    assert cause in label(*options, status=1).error

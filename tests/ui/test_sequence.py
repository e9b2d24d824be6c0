"""The Sequence tab, as the server draws it."""

import csv
import io
import re
import shutil
from itertools import groupby
from pathlib import Path

import pytest

import stabletta
from stabletta.ui.work.footage import MOST_FRAMES
from tests.ui.headless import Visitor


def rows(visitor):
    return list(csv.DictReader(io.StringIO(visitor.download().decode("utf-8-sig"))))


def test_photos_get_the_librarys_answers_under_their_names(app, class_folders, tiny_cnn, tmp_path):
    photos = [photo for name in ("red", "blue") for photo in sorted((class_folders / name).iterdir())]
    copies = [tmp_path / f"=frame{at}.png" for at in range(len(photos))]
    list(map(shutil.copy, photos, copies))
    broken = [f"{letter}.png" for letter in "abcdefgh"]
    for name in broken:
        (tmp_path / name).write_text("no picture")
    visitor = (
        Visitor(app, "sequence", n=2, by_time=True).upload("files", *sorted(tmp_path.iterdir(), reverse=True)).settle()
    )
    expected, table = stabletta.predict(photos, tiny_cnn, "coherent"), rows(visitor)
    assert [row["file"] for row in table] == [f"'{copy.name}" for copy in copies]
    assert [float(row["confidence"]) for row in table] == pytest.approx([one.confidence for one in expected], abs=1e-3)
    assert [row["plain_label"] for row in table] == [one.plain.label for one in expected]
    segments = re.findall(r"<tr><td>(\d+)\. (\w+)</td><td>=frame", visitor.html("tables"))
    assert [label for _, label in segments] == [label for label, _ in groupby(one.label for one in expected)]
    assert segments == list(dict.fromkeys((row["segment"], row["label"]) for row in table))
    assert {(row["model"], row["corruption"]) for row in table} == {(Path(tiny_cnn.name).name, "clean")}
    assert f"8 files could not be read, or not to the end: {', '.join(broken)}: not an image" in visitor.text("status")
    assert "24 photos without a capture time came last: =frame0.png, =frame1.png" in visitor.text("status")
    assert "=frame23.png" in visitor.text("tables")
    assert sum(len(trace.x) for trace in visitor.figure("timeline").data) == 3 * len(photos)


def test_a_long_clip_is_sampled_to_its_end_and_shows_its_shots(app, paint, tmp_path):
    frames = [paint(name, 0).copy() for name in ("red", "blue") for _ in range(150)]
    for at, frame in enumerate(frames):
        frame.putpixel((0, 0), (255 * (at % 2),) * 3)  # Equal frames would be joined.
    clip = tmp_path / "long.gif"
    frames[0].save(clip, save_all=True, append_images=frames[1:], duration=500)
    visitor = Visitor(app, "sequence", n=1).upload("files", clip).settle()
    table = rows(visitor)
    assert MOST_FRAMES - 2 <= len(table) <= MOST_FRAMES and float(table[-1]["time"]) > 147
    assert all(row["shot"] == str(1 + (float(row["time"]) >= 75)) for row in table)
    assert "in 2 shots" in visitor.text("status") and "one was taken every 1.3 s" in visitor.text("status")
    assert "2:2" in visitor.text("tables") and "problem" not in visitor.html() and "alert" not in visitor.html()
    assert [label.text for label in visitor.figure("timeline").layout.annotations] == ["Shot 1", "Shot 2"]


def test_short_turns_give_the_same_table(app, monkeypatch):
    monkeypatch.setattr("stabletta.ui.work.sequences.BATCH", 4)
    choices = {"n": 2, "corruption": "contrast", "severity": 1}
    whole = rows(Visitor(app, "sequence", **choices).settle())
    monkeypatch.setattr("stabletta.ui.work.computation.TURN_SECONDS", 0)
    visitor = Visitor(app, "sequence", **choices).settle()
    assert rows(visitor) == whole and len(visitor.turns) == 4
    assert (whole[0]["corruption"], whole[0]["severity"]) == ("contrast", "1")


def test_a_file_that_is_no_video_is_refused_with_what_to_do(app, tmp_path):
    clip = tmp_path / "a.mp4"
    clip.write_text("no video")
    visitor = Visitor(app, "sequence").upload("files", clip).settle()
    assert "a.mp4: cannot be read as a video" in visitor.text("status") and "Use a video" in visitor.text("status")

"""The Sequence tab, as the server draws it."""

import csv
import io
import re
import shutil
from itertools import groupby

import pytest

import stabletta
from stabletta.ui.work.sequences import MOST_FRAMES
from tests.ui.headless import Visitor


def rows(visitor):
    return list(csv.DictReader(io.StringIO(visitor.download().decode("utf-8-sig"))))


def test_photos_get_the_librarys_answers_under_their_names(app, class_folders, tiny_cnn, tmp_path):
    photos = [photo for name in ("red", "blue") for photo in sorted((class_folders / name).iterdir())]
    copies = [tmp_path / f"=frame{at}.png" for at in range(len(photos))]
    list(map(shutil.copy, photos, copies))
    for name in ("Thumbs.db", "a.png"):
        (tmp_path / name).write_text("no picture")
    visitor = Visitor(app, "sequence", n=2).upload("files", *sorted(tmp_path.iterdir(), reverse=True)).settle()
    expected, table = stabletta.predict(photos, tiny_cnn, "coherent"), rows(visitor)
    assert [row["file"] for row in table] == [f"'{copy.name}" for copy in copies]
    assert [float(row["confidence"]) for row in table] == pytest.approx([one.confidence for one in expected], abs=1e-3)
    assert [row["plain_label"] for row in table] == [one.plain.label for one in expected]
    segments = re.findall(r"<tr><td>(\w+)</td><td>=frame", visitor.html("tables"))
    assert segments == [label for label, _ in groupby(one.label for one in expected)]
    assert "a.png: not an image" in visitor.text("status") and "Thumbs" not in visitor.text()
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
    assert all(row["shot"] == str(int(float(row["time"]) >= 75)) for row in table)
    assert "in 2 shots" in visitor.text("status") and "one was taken every 1.3 s" in visitor.text("status")
    assert "2:2" in visitor.text("tables") and "problem" not in visitor.html() and "alert" not in visitor.html()
    assert [label.text for label in visitor.figure("timeline").layout.annotations] == ["Shot 1", "Shot 2"]


def test_a_file_that_is_no_video_is_refused_with_what_to_do(app, tmp_path):
    clip = tmp_path / "a.mp4"
    clip.write_text("no video")
    visitor = Visitor(app, "sequence").upload("files", clip).settle()
    assert "a.mp4: cannot be read as a video" in visitor.text("status") and "Use a video" in visitor.text("status")

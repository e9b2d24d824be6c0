import csv
import io
import json
import os
import re
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import av
import pytest
from PIL import ExifTags, Image

import stabletta


@pytest.fixture
def predict(cli, tiny):
    return lambda *arguments, status=0: cli("predict", *tiny, *arguments, status=status)


@pytest.fixture
def frames(paint):
    return [paint(name, 100 + number) for name in ("red", "teal") for number in range(8)]


def write_video(path, frames):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", 4, width=48, height=40, pix_fmt="yuv420p")
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            file.mux(stream.encode(frame))
    return path


def test_json_lines_equal_the_librarys_answers(predict, tiny_cnn, class_folders):
    files = [class_folders / "red" / "red2.png", class_folders / "blue" / "blue1.png"]
    records = predict(*files, "--json", "--method", "stable", "-n", 5, "-k", 2, "--seed", 3).records
    for record, file, answer in zip(
        records, files, stabletta.predict(files, tiny_cnn, "stable", n=5, k=2, seed=3), strict=True
    ):
        assert record.items() >= ({"file": str(file)} | answer.as_dict()).items()
    assert (
        f"red2.png: {records[0]['label']} {records[0]['confidence']:.1%}"
        in predict(files[0], "--method", "stable", "-n", 5, "-k", 2, "--seed", 3).out
    )


def test_a_folder_goes_in_natural_order_to_any_format(predict, class_folders, tmp_path, rows):
    command = [class_folders / "red", "--method", "plain"]
    records = predict(*command, "--json").records
    assert [record["file"] for record in records] == [str(class_folders / "red" / f"red{n}.png") for n in range(12)]
    for name in ("a.csv", "a.json"):
        predict(*command, "--out", tmp_path / name)
    assert json.loads((tmp_path / "a.json").read_text()) == records
    assert rows(tmp_path / "a.csv") == list(csv.DictReader(io.StringIO(predict(*command, "--csv").out)))
    assert [float(row["confidence"]) for row in rows(tmp_path / "a.csv")] == [r["confidence"] for r in records]


def test_awkward_names_stay_text(predict, paint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", "é <b> [red], x.png", os.fsdecode(b"caf\xe9.png")]
    for name in names:
        paint("red", 100).save(name)
    assert [record["file"] for record in predict(*names, "--json", "--method", "plain").records] == names
    printed = [row["file"] for row in csv.DictReader(io.StringIO(predict(*names, "--csv", "--method", "plain").out))]
    assert printed == ["'=1+1.png", names[1], "caf?.png"]
    assert f"{names[1]}: red" in predict(*names, "--method", "plain").out


def test_output_in_a_narrow_encoding(predict, paint, tmp_path):
    paint("red", 100).save(tmp_path / "猫.png")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as output:
        predict(tmp_path, "--method", "plain")
    assert b"?.png: red" in output.buffer.getvalue()


def test_bad_files_get_a_line_each_and_the_others_go_on(predict, paint, tmp_path):
    paint("teal", 100).save(tmp_path / "good.png")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("hello")
    (tmp_path / "nothing").mkdir()
    names = ["nothing", "empty.jpg", "good.png", "text.jpg", "absent.png", "absent.mp4"]
    result = predict(*(tmp_path / name for name in names), "--json", status=1)
    assert [(record["file"], record["label"]) for record in result.records] == [(str(tmp_path / "good.png"), "teal")]
    assert [line.split(": ")[1] for line in result.err.splitlines()] == [
        str(tmp_path / n) for n in names if n != "good.png"
    ]


def test_a_video_gives_frames_and_segments(predict, frames, tmp_path, rows):
    video = write_video(tmp_path / "a.mp4", frames)
    records = predict(video, "--json").records
    assert [(r["frame"], r["time"], r["method"]) for r in records] == [
        (n, n / 4, "three-views+coherent") for n in range(16)
    ]
    # Every second frame is a key frame, counted from each cut.
    assert re.fullmatch(r"(30?){4,}", "".join(str(r["passes"]) for r in records))
    assert [records[n]["passes"] for n in (0, 1, 2, 8)] == [3, 0, 3, 3]
    result = predict(video, "--json", "--method", "plain", "--segments", tmp_path / "segments.csv")
    records, segments = result.records, rows(tmp_path / "segments.csv")
    assert f"Wrote {tmp_path / 'segments.csv'}." in result.err
    assert [(row["label"], row["start"], row["end"], row["frames"]) for row in segments] == [
        ("red", "0.0", "1.75", "8"),
        ("teal", "2.0", "3.75", "8"),
    ]
    assert float(segments[0]["confidence"]) == pytest.approx(sum(r["confidence"] for r in records[:8]) / 8, abs=1e-6)
    sampled = predict(video, "--json", "--fps", 1, "--lookahead", 0).records
    assert [record["frame"] for record in sampled] == [0, 4, 8, 12]


def test_a_damaged_video_gives_its_first_frames(predict, frames, tmp_path):
    video = write_video(tmp_path / "a.mkv", frames)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    result = predict(video, "--json", status=1)
    assert 3 < len(result.records) < 16 and f"damaged after {len(result.records)} frames" in result.error


def test_a_folders_clips_go_in_natural_order_without_clutter(predict, frames, tmp_path):
    for name in (".trash/old.mp4", "__MACOSX/old.mp4", "clip10.mp4", "clip2.MP4", "old.mov/clip.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_video(tmp_path / name, frames[:1])
    files = [record["file"] for record in predict(tmp_path, "--json").records]
    assert files == [str(tmp_path / name) for name in ("clip2.MP4", "clip10.mp4", "old.mov/clip.mp4")]


def test_a_gif_is_its_first_frame_or_a_sequence(predict, frames, tmp_path):
    frames[0].save(gif := tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=50)
    first = predict(gif, "--json")
    assert [record["label"] for record in first.records] == ["red"] and "--sequence" in first.err
    for source in (gif, tmp_path):
        assert [r["plain_label"] for r in predict(source, "--json", "--sequence").records] == ["red"] * 8 + ["teal"] * 8


def test_photos_by_capture_time(predict, paint, tmp_path):
    times = {
        "a": None,
        "b": ("2024:01:02 00:00:00", "5"),
        "c": ("2024:01:02 00:00:00", "25"),
        "d": ("2023:12:31 23:59:59", "9"),
    }
    times |= {"e": ("0000:00:00 00:00:00", ""), "f": ("    :  :     :  :  ", "")}
    for name, time in times.items():
        exif = Image.Exif()
        if time:
            exif[ExifTags.IFD.Exif] = {
                ExifTags.Base.DateTimeOriginal: time[0],
                ExifTags.Base.SubsecTimeOriginal: time[1],
            }
        paint("red", 0).save(tmp_path / f"{name}.jpg", exif=exif)
    result = predict(tmp_path, "--json", "--sort", "time", "--method", "plain")
    assert "".join(record["file"][-5] for record in result.records) == "dcbaef" and "3 photos have no" in result.err


def test_known_groups_by_folder_or_table(predict, tiny_cnn, class_folders, tmp_path):
    by_folder = predict(class_folders, "--json", "--groups", "folder").records
    files = [record["file"] for record in by_folder]
    groups = [Path(file).parent.name for file in files]
    answers = stabletta.predict(files, tiny_cnn, "coherent", groups=groups)
    assert [r["confidence"] for r in by_folder] == pytest.approx([answer.confidence for answer in answers], abs=1e-5)
    assert any(r["overruled"] for r in by_folder) and all(
        r["overruled"] == (r["index"] != r["plain_index"]) for r in by_folder
    )
    # Links to a store of files are listed under their own names.
    (tmp_path / "links").mkdir()
    for number, file in enumerate(files):
        (tmp_path / "links" / f"{number}.png").symlink_to(file)
    (tmp_path / "groups.csv").write_text(
        "file;burst\n" + "\n".join(f"{n}.png;{group}" for n, group in enumerate(groups))
    )
    by_table = predict(tmp_path / "links", "--json", "--groups", tmp_path / "groups.csv").records
    assert [r["top5"] for r in by_table] == [r["top5"] for r in by_folder]


def test_a_state_is_saved_reused_and_continued(predict, tiny_vit_folder, paint, tiny_cnn, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number in range(32):
        paint(tiny_cnn.labels[number % 6], number).save(photos / f"{number}.png")
    first, second, both = (tmp_path / f"{name}.safetensors" for name in ("first", "second", "both"))
    predict(photos, "--method", "tent", "--save-state", first)
    saved = first.read_bytes()
    alone, among = (predict(source, "--state", first, "--json").records[0] for source in (photos / "0.png", photos))
    assert alone["confidence"] == pytest.approx(among["confidence"], abs=1e-4) and first.read_bytes() == saved
    assert alone["method"] == "tent" and alone["confidence"] != alone["plain_confidence"]
    predict(photos, "--state", first, "--save-state", second)
    predict(photos, shutil.copytree(photos, tmp_path / "again"), "--method", "tent", "--save-state", both)
    assert second.read_bytes() == both.read_bytes() != saved
    assert "state" in predict(photos, "--state", first, "--model", tiny_vit_folder, status=1).error


def test_a_run_that_reads_nothing_overwrites_nothing(predict, class_folders, tmp_path):
    outputs = ["--save-state", tmp_path / "state", "--out", tmp_path / "a.csv", "--segments", tmp_path / "b.csv"]
    outputs += ["--method", "tent"]
    predict(class_folders / "red", *outputs)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "absent.png" in predict(tmp_path / "absent.png", *outputs, status=1).error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_method_that_uses_the_whole_set_takes_every_folder_together(predict, tiny_cnn, class_folders):
    records = predict(class_folders / "red", class_folders / "teal", "--method", "scales+centre", "--json").records
    answers = stabletta.predict([record["file"] for record in records], tiny_cnn, "scales+centre")
    assert [record["top5"] for record in records] == [answer.top() for answer in answers] and len(records) == 24


def test_a_duo(predict, tiny_vit_folder, class_folders):
    result = predict(class_folders / "red" / "red0.png", "--small", tiny_vit_folder, "--json")
    assert (result.records[0]["method"], result.records[0]["passes"]) == ("duo+gate", 2)
    assert "at least 8 pictures" in result.err


@pytest.mark.parametrize(
    ("options", "cause", "status"),
    [
        ("--method duo", "--small", 1),
        ("--out a.doc", ".jsonl", 1),
        ("--method plain --lookahead 2", "lookahead goes with", 1),
        ("--sort size", "Unknown sort", 1),
        ("--groups absent.csv", "absent.csv", 1),
        ("--state absent.safetensors", "absent.safetensors", 1),
        ("--save-state absent/a --method plain", "--method tent", 1),
        ("--model someone/absent", "check the name", 1),
        ("--save-state a", "--method tent", 1),
        ("-n 4", "Nothing in auto has the setting n. Leave it out, or choose a method that has it: stable, tta", 1),
        ("--method scales -k 2", "k plays no part in scales", 1),
        ("--method tent --mode small-anchor", "mode plays no part in tent", 1),
        ("--method centre --mode joint", "has the setting mode", 1),
        ("--method scales --partner-image a.png", "has the setting partner", 1),
        ("--method stable -n 5000", "1 to 1024", 1),
        ("--fps 0", "--fps", 2),
        ("-n many", "whole numbers", 1),
        ("-n 2,4", "-n takes one value", 1),
        ("--jsno", "--json", 2),
    ],
)
def test_a_mistake_gets_one_line(predict, frames, tmp_path, options, cause, status):
    frames[0].save(tmp_path / "a.png")
    result = predict(tmp_path / "a.png", *options.split(), status=status)
    assert cause in result.error and not result.out


def test_a_phone_photo_has_one_plain_answer_in_every_face_and_beside_every_method(predict, tiny_cnn, paint, tmp_path):
    files = [tmp_path / f"{number}.jpg" for number in range(2)]
    for number, file in enumerate(files):
        paint("teal", number).resize((2400, 1600), Image.Resampling.NEAREST).save(file)
    found = [[one.plain.confidence for one in stabletta.predict(files, tiny_cnn, name)] for name in ("plain", "scales")]
    found += [[record["plain_confidence"] for record in predict(*files, "--json").records]]
    found += [[stabletta.predict(file.read_bytes(), tiny_cnn).plain.confidence for file in files]]
    assert all(one == pytest.approx(found[0], abs=1e-5) for one in found)
    assert stabletta.predict(Image.open(files[0]), tiny_cnn).plain.confidence == pytest.approx(found[0][0], abs=0.01)

"""Shots, key frames, timed bursts, and the rows that sum others up."""

import json
from collections import Counter
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

import stabletta
from benchmarks.made_clips import dissolve
from stabletta.inference.choice import for_clips
from stabletta.inference.pipeline import Pipeline
from stabletta.inference.predictor import Predictor
from stabletta.inference.store import Store
from stabletta.methods.chain import Chain
from stabletta.ui.work.example_clips import pan_and_zoom
from stabletta.video.reading import read_frames

RATE = 24


def film(path, frames):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", RATE, width=64, height=64, pix_fmt="yuv420p")
        for frame in [*(av.VideoFrame.from_image(frame.resize((64, 64))) for frame in frames), None]:
            file.mux(stream.encode(frame))
    return path


@pytest.fixture(scope="module")
def shot(paint):
    return lambda name, frames: list(pan_and_zoom(paint(name, 100), frames, 1, 0.7))


@pytest.fixture(scope="module")
def clip(shot, tmp_path_factory):
    return film(tmp_path_factory.mktemp("clip") / "a.mp4", shot("red", 31) + shot("teal", 50) + shot("red", 15))


@pytest.fixture
def predict(cli, tiny):
    return lambda *arguments, status=0: cli("predict", *tiny, *arguments, status=status)


def test_every_frame_has_a_row_and_few_have_a_pass(predict, clip, forwards):
    predict(clip, "--json", "--method", "plain")
    plain_passes = sum(forwards)
    Store().clear()
    forwards.clear()
    records = predict(clip, "--json").records
    assert [(r["frame"], r["shot"], r["label"]) for r in records] == [
        (at, *place) for at, place in enumerate([(0, "red")] * 31 + [(1, "teal")] * 50 + [(2, "red")] * 15)
    ]
    skipped = [record for record in records if not record["classified"]]
    assert plain_passes - sum(forwards) == len(records) - sum(record["passes"] for record in records) > len(records) / 2
    assert all(record["passes"] == 3 * record["classified"] for record in records)
    assert {record["method"] for record in records} == {"three-views+coherent"}
    assert all(records[at]["classified"] for at in (0, 31, 81))
    assert all(record["top5"] == records[record["frame"] - 1]["top5"] for record in skipped)
    assert predict(clip).out.count("no pass of its own") == len(skipped)


def test_every_frame_can_have_its_own_plain_answer(predict, clip):
    plain, own = (predict(clip, "--json", *flags).records for flags in (["--method", "plain"], ["--every-frame"]))
    assert all(record["classified"] for record in plain + own)
    assert [(r["plain_confidence"], r["shot"]) for r in own] == [(r["confidence"], r["shot"]) for r in plain]


def test_sampling_still_finds_the_cuts_between_samples(predict, shot, tmp_path):
    clip = film(tmp_path / "a.mp4", shot("red", 30) + shot("blue", 10) + shot("teal", 20))
    records = predict(clip, "--json", "--fps", 1).records
    assert [(r["frame"], r["shot"], r["label"], r["passes"]) for r in records] == [
        (0, 0, "red", 1),
        (24, 0, "red", 1),
        (48, 1, "teal", 1),
    ]


def test_the_apps_function_gives_the_commands_answers(predict, clip, tiny_cnn):
    predictor = Predictor(Pipeline(tiny_cnn, for_clips(Chain.parse("three-views+coherent"))))
    answers = predictor.frames(read_frames(clip))
    assert [(one.number, one.shot, one.classified, one.prediction.top()) for one in answers] == [
        (r["frame"], r["shot"], r["classified"], r["top5"]) for r in predict(clip, "--json").records
    ]


@pytest.mark.parametrize(("flags", "delay"), [([], 7), (["--lookahead", 0], 24)])
def test_a_subject_that_changes_without_a_cut_changes_the_answer(predict, shot, tmp_path, flags, delay):
    frames = [frame for frame, _ in dissolve([shot("red", 48), shot("teal", 48)], 12)]
    records = predict(film(tmp_path / "a.mp4", frames), "--json", *flags).records
    assert {record["shot"] for record in records} == {0}
    assert [{r["label"] for r in part} for part in (records[:41], records[48 + delay :])] == [{"red"}, {"teal"}]


def test_a_still_clip_is_as_sure_as_its_picture(predict, paint, tmp_path):
    clip = film(tmp_path / "a.mp4", [paint("blue", 3)] * 120)
    records, (alone,) = (
        predict(clip, "--json", *more).records for more in ([], ["--fps", 0.1, "--method", "three-views"])
    )
    assert sum(record["classified"] for record in records) == 3
    assert [r["confidence"] for r in records] == pytest.approx([alone["confidence"]] * 120, abs=0.02)


@pytest.fixture
def mixed(clip, paint, tmp_path):
    (folder := tmp_path / "mixed").mkdir()
    (folder / "a.mp4").write_bytes(clip.read_bytes())
    for number in range(3):
        paint("red", 100 + number).save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize("flags", [[], ["--fps", 4], ["--lookahead", 2]])
def test_a_video_does_not_make_the_photos_beside_it_a_sequence(predict, mixed, tmp_path, rows, flags):
    alone = predict(*sorted(mixed.glob("*.png")), "--json").records
    records = predict(mixed, "--json", "--segments", tmp_path / "segments.csv", *flags).records
    assert records[:3] == alone and {(r["label"], r["shot"]) for r in alone} == {("red", None)}
    assert [(Path(row["file"]).name, Path(row["last_file"]).name) for row in rows(tmp_path / "segments.csv")] == [
        (name, name) for name in ("0.png", "1.png", "2.png", "a.mp4", "a.mp4", "a.mp4")
    ]


def test_a_segment_of_photos_ends_with_its_folder(predict, paint, tmp_path, rows):
    for number in range(6):
        (folder := tmp_path / "photos" / f"camera{number // 3}").mkdir(parents=True, exist_ok=True)
        paint("red", 100 + number).save(folder / f"{number}.png")
    records = predict(tmp_path / "photos", "--json", "--sequence", "--segments", tmp_path / "s.csv").records
    assert [record["shot"] for record in records] == [0, 0, 0, 1, 1, 1]
    assert [(row["label"], row["frames"]) for row in rows(tmp_path / "s.csv")] == [("red", "3")] * 2


def test_one_row_for_each_file(predict, mixed, tmp_path, rows):
    records = predict(mixed, "--json").records
    *photos, video = predict(mixed, "--json", "--per-file").records
    assert all(
        own.items() >= record.items() and own["frames"] == 1 for own, record in zip(photos, records, strict=False)
    )
    frames, teal = records[3:], records[3 + 31 : 3 + 81]
    assert video.items() >= {"label": "teal", "frames": 96, "shots": 3, "labels": "teal; red"}.items()
    assert (video["share"], video["confidence"], video["passes"]) == pytest.approx(
        (50 / 96, np.mean([r["confidence"] for r in teal]), sum(r["passes"] for r in frames)), abs=1e-5
    )
    assert video["plain_label"] == Counter(r["plain_label"] for r in frames).most_common(1)[0][0]
    assert video["frame"] == max(teal, key=lambda r: r["plain_confidence"])["frame"]
    for _ in range(2):
        predict(mixed, "--per-file", "--out", tmp_path / "files.csv")
    assert [row["file"] for row in rows(tmp_path / "files.csv")] == [row["file"] for row in (*photos, video)]
    assert "a.mp4, 52% of its frames: teal" in predict(mixed, "--per-file").out


def test_bursts_by_capture_time(predict, paint, tiny_cnn, clip, tmp_path, rows):
    photos = {
        "a/2.jpg": ("red", "2024:01:01 23:59:58", "A"),
        "a/1.jpg": ("red", "2024:01:02 00:00:03", "A"),
        "a/4.jpg": ("green", "2024:01:02 00:00:08", "A"),
        "a/5.jpg": ("red", "2024:01:02 00:00:14", "A"),
        "a/6.jpg": ("teal", "2024:01:02 00:00:14", "B"),
        "b/1.jpg": ("teal", "2024:01:02 00:00:15", "B"),
        "a/3.jpg": ("red", None, "A"),
        "b/2.jpg": ("red", None, "A"),
    }
    for number, (name, (colour, time, camera)) in enumerate(photos.items()):
        exif = Image.Exif()
        exif[ExifTags.Base.Model] = camera
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: time} if time else {}
        (path := tmp_path / "trap" / name).parent.mkdir(parents=True, exist_ok=True)
        paint(colour, 100 + number).save(path, exif=exif)
    files, shots = [str(tmp_path / "trap" / name) for name in photos], [0, 0, 0, 1, 2, 3, 4, 5]
    result = predict(tmp_path / "trap", "--json", "--burst-gap", 5, "--segments", tmp_path / "bursts.csv")
    assert [(r["file"], r["shot"]) for r in result.records] == list(zip(files, shots, strict=True))
    answers = stabletta.predict(files, tiny_cnn, "coherent", groups=shots)
    assert [r["confidence"] for r in result.records] == pytest.approx([one.confidence for one in answers], abs=1e-5)
    (warning,) = (line for line in result.err.splitlines() if "capture time" in line)
    assert files[-1] in warning and files[-2] in warning

    first, *others = rows(tmp_path / "bursts.csv")
    assert len(others) == 5 and (first["label"], first["frames"]) == ("red", "3")
    assert (first["start"], first["end"]) == ("2024-01-01 23:59:58", "2024-01-02 00:00:08")
    assert first["best_file"] == max(result.records[:2], key=lambda r: r["plain_confidence"])["file"]

    predict(tmp_path / "trap", clip, "--burst-gap", 6, "--method", "plain", "--out", tmp_path / "all.csv")
    assert [int(row["shot"]) for row in rows(tmp_path / "all.csv")[:9]] == [0, 0, 0, 0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--burst-gap -1", "at least 0"),
        ("--burst-gap nan", "at least 0"),
        ("--burst-gap 5 --groups folder", "Give one"),
    ],
)
def test_a_mistake_gets_one_line(predict, class_folders, options, cause):
    assert cause in predict(class_folders, *options.split(), status=1).error


@pytest.mark.real
def test_the_target_on_real_clips(resnet18, shared):
    predictor = Predictor(Pipeline(resnet18, for_clips(Chain.parse("coherent"))))
    hits, passes = [], 0
    for name, accepted in json.loads((shared / "clips" / "accepted.json").read_text()).items():
        for answer in predictor.frames(read_frames(shared / "clips" / name)):
            assert answer.shot == 0
            hits.append(answer.prediction.index in accepted)
            passes += answer.classified
    assert np.mean(hits) >= 0.67 and passes < len(hits) / 4

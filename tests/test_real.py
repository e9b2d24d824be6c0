"""Pretrained models on real photos."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image, ImageOps
from torch.testing import assert_close

import stabletta
from stabletta.core.choices import RESNET18, VIT
from stabletta.data.conditions import Data
from stabletta.models.hub import fetch

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def photos(shared):
    return sorted((shared / "val").rglob("*.JPEG"))[::97]


def test_resnet18_scores_about_84_percent_and_more_on_sorted_batches(resnet18, shared):
    plain, batch_mean = stabletta.evaluate(shared / "val", resnet18, "batch-mean", order="sorted").runs
    assert plain["top1"] == pytest.approx(0.839, abs=0.005) and plain["unreadable"] == 0
    assert batch_mean["top1"] == pytest.approx(0.968, abs=0.01) and batch_mean["leakage"]["above_chance"]
    # The passes are in the store by now, so the other orders cost none.
    orders = ["sorted", "bursts:5", "shuffled"]
    runs = stabletta.evaluate(shared / "val", resnet18, "coherent", order=orders, seed=range(3), batch_size=64).runs
    least = {"sorted": 0.98, "bursts:5": 0.95, "shuffled": plain["top1"] - 0.003}
    smoothed = [run for run in runs if run["method"] == "coherent"]
    assert len(smoothed) == 9 and all(run["top1"] >= least[run["order"]] for run in smoothed)


def test_resnet18_equals_timms_pipeline(resnet18, photos):
    module = timm.create_model(f"local-dir:{fetch(RESNET18)}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    with torch.no_grad():
        theirs = module(torch.stack([transform(Image.open(photo).convert("RGB")) for photo in photos]))
    ours = resnet18(torch.stack([resnet18.framing.cut(stabletta.load_image(photo)) for photo in photos]) / 255)
    assert_close(ours, theirs, atol=2e-3, rtol=0)


def test_vits_preprocessing_equals_its_processors(photos):
    model = stabletta.load(VIT, device="cpu", backend="eager")
    processor = transformers.AutoImageProcessor.from_pretrained(fetch(VIT))
    for picture in map(stabletta.load_image, photos):
        ours = (model.framing.cut(picture) / 255 - model.network.mean) / model.network.std
        # The processor resizes tensors, which rounds a few pixels to the next level.
        assert_close(ours, processor(picture, return_tensors="pt")["pixel_values"], atol=1.01 / 127.5, rtol=0)
    assert model.labels.find("n01443537") == 1


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("Landscape_5.jpg", "Landscape_1.jpg"),
        ("Landscape_6.jpg", "Landscape_1.jpg"),
        ("pil_sample_cmyk.jpg", "pil_sample_rgb.jpg"),
    ],
)
def test_turned_and_cmyk_files_look_like_their_plain_twins(resnet18, shared, name, twin):
    # A twin is not the same picture: it has another digit on it, or other inks. So a close call may go either way.
    path = shared / "formats" / name
    ours, theirs = (np.asarray(stabletta.load_image(file), float) for file in (path, path.with_name(twin)))
    assert np.abs(ours - theirs).mean() < 6
    by_pillow = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    assert len({answer.label for answer in stabletta.predict([path, by_pillow], resnet18, "plain")}) == 1


def test_one_picture_gets_one_label_in_every_format(resnet18, shared, tmp_path):
    pug = stabletta.load_image(shared / "formats" / "pug.heic")
    pug.thumbnail((400, 400))
    for suffix in ("jpg", "heic", "avif", "webp", "tif", "bmp", "gif"):
        pug.save(tmp_path / f"pug.{suffix}")
    pug.convert("CMYK").save(tmp_path / "cmyk.jpg")
    assert [answer.label for answer in stabletta.predict(tmp_path.iterdir(), resnet18, "plain")] == ["pug"] * 8
    gif, webp = stabletta.predict(
        [shared / "formats" / f"hopper.{kind}" for kind in ("gif", "webp")], resnet18, "plain"
    )
    assert gif.label == webp.label


def test_a_phones_heic_and_deep_files(resnet18, shared):
    assert stabletta.predict(shared / "formats" / "pug.heic", resnet18).label == "pug"
    for name in ("L_16__128x128.png", "RGBA_16__128x128.png", "transparent.png"):
        assert 20 < np.asarray(stabletta.load_image(shared / "formats" / name)).mean() < 250


@pytest.mark.parametrize("table", ["LOC_val_solution.csv", "ILSVRC2012_validation_ground_truth.txt"])
def test_the_official_label_files_agree_with_the_class_folders(shared, table):
    assert Data(shared / "val", shared / "labels" / table).dataset().classes == Data(shared / "val").dataset().classes

import shutil

import pytest
import torch
from torch.testing import assert_close

from stabletta import StablettaError, StablettaWarning, load_image
from stabletta.data.conditions import Data
from stabletta.data.corrupted_copies import Export, destinations
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.inference.driver import Driver
from stabletta.inference.store import Store
from stabletta.tuning.temperatures.split import SIDES, PhotoOutputs

FOG = Condition("fog", 1)


@pytest.fixture
def extract(tiny_cnn, tiny_vit):
    def run(folder, conditions=(CLEAN, FOG), **options):
        driver = Driver(tiny_cnn.device, Store(), 0)
        return PhotoOutputs.extract([tiny_cnn, tiny_vit], Data(folder), conditions, driver, lambda _: None, **options)

    return run


def test_no_photo_is_on_two_sides_under_any_corruption(extract, class_folders, tmp_path):
    folder = shutil.copytree(class_folders, tmp_path / "data")
    (folder / "blue" / "blue0.png").write_bytes(b"junk")
    with pytest.warns(StablettaWarning, match="Left out blue/blue0.png"):
        photos = extract(folder)
    for seed in range(3):
        rows = {side: {row for at in (CLEAN, FOG) for row in photos.part(at, side, seed).rows} for side in SIDES}
        assert not rows["fit"] & rows["report"] and not rows["train"] & rows["stop"]
        assert rows["train"] | rows["stop"] == rows["fit"] and rows["fit"] | rows["report"] == set(range(1, 72))
        assert len(rows["report"]) in (13, 14)
    assert set(photos.part(CLEAN, "report", 0).rows) != set(photos.part(CLEAN, "report", 1).rows)


def test_outputs_are_cached_until_a_picture_changes(extract, tiny_cnn, class_folders, tmp_path, paint):
    folder, seen = shutil.copytree(class_folders, tmp_path / "data"), []
    with tiny_cnn.network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0]))):
        extract(folder, [CLEAN])
        extract(folder, [CLEAN])
        assert sum(seen) == 72
    paint("red", 0).save(folder / "blue" / "blue0.png")
    logits = extract(folder, [CLEAN]).parts[CLEAN].of([0]).labelled_logits()[0]
    assert_close(logits, tiny_cnn(tiny_cnn.framing.cut(paint("red", 0))[None] / 255), atol=1e-4, rtol=0)


def test_a_trees_files_are_matched_to_their_photos(extract, tiny_cnn, class_folders, tmp_path):
    assert not any(Export(tmp_path, [FOG], False, 0, None, torch.device("cpu")).write(destinations([class_folders])))
    files = tmp_path / "fog" / "1"
    shutil.copy(files / "red" / "red0.JPEG", files / "blue" / "an extra.JPEG")
    outputs = extract(class_folders, tree=Data(tmp_path)).parts
    assert outputs[FOG].targets.tolist() == outputs[CLEAN].targets.tolist()
    first = tiny_cnn(tiny_cnn.framing.cut(load_image(files / "blue" / "blue0.JPEG"))[None] / 255)
    assert_close(outputs[FOG].of([0]).labelled_logits()[0], first, atol=0.05, rtol=0)
    (files / "red" / "red3.JPEG").unlink()
    with pytest.raises(StablettaError, match="no fog 1 file for the image red3"):
        extract(class_folders, tree=Data(tmp_path))

"""Each of transformers' processors, against itself."""

import json

import pytest
import torch
import transformers

from stabletta import StablettaError
from stabletta.models.preprocessing import Overrides
from stabletta.models.processors import read_preprocessing
from tests.models.oracles import load

SQUARE = {"height": 96, "width": 96}
PROCESSORS = [
    *((kind, {}) for kind in ("Beit", "Bit", "CLIP", "ConvNext", "DeiT", "EfficientNet", "Levit", "MobileNetV2")),
    *((kind, {}) for kind in ("Perceiver", "PoolFormer", "PPLCNet", "Pvt", "Siglip", "ViT")),
    ("ConvNext", {"size": {"shortest_edge": 384}}),
    ("Donut", {"size": {"height": 160, "width": 120}}),
    ("EfficientNet", {"rescale_factor": 1 / 127.5, "rescale_offset": True, "include_top": False}),
    ("MobileViT", {"size": {"shortest_edge": 108}, "crop_size": SQUARE}),
    ("PoolFormer", {"size": SQUARE, "crop_size": SQUARE}),
    ("ViT", {"do_rescale": False, "do_normalize": False}),
]


@pytest.mark.parametrize(("kind", "settings"), PROCESSORS)
def test_a_picture_is_prepared_as_by_the_processor(kind, settings, paint, tmp_path):
    processor, picture = getattr(transformers, f"{kind}ImageProcessor")(**settings), paint("red", 1, (420, 300))
    processor.save_pretrained(tmp_path)
    found, theirs = read_preprocessing(tmp_path, None, kind, Overrides()), processor(picture, return_tensors="pt")
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (found.mean, found.std))
    pixels = found.framing.cut(picture) / 255
    difference = theirs["pixel_values"][0] * std + mean - (pixels.flip(0) if found.bgr else pixels)
    # The libraries round an odd margin differently, which moves the picture by one pixel.
    assert difference.abs().mean() < 0.006


def test_a_processor_with_other_steps_is_refused(tmp_path, monkeypatch):
    transformers.LevitImageProcessor().save_pretrained(tmp_path)
    unknown = type("NewImageProcessor", (transformers.LevitImageProcessor,), {})()
    monkeypatch.setattr(transformers.AutoImageProcessor, "from_pretrained", lambda *_, **__: unknown)
    with pytest.raises(StablettaError, match="steps that stabletta cannot reproduce"):
        read_preprocessing(tmp_path, None, "model", Overrides())
    assert read_preprocessing(tmp_path, None, "model", Overrides.checked(mean=0.5, std=0.5, framing="crop")).size


def test_naflex_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "siglip2"}))
    with pytest.raises(StablettaError, match=r"NaFlex.*siglip2-base-patch16-224"):
        load(tmp_path, labels=["cat", "dog"])

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch.nn import functional

from stabletta import load_image
from stabletta.core.paths import example_photos
from stabletta.imaging.likeness import SKETCH
from stabletta.tuning.copies import near_duplicates


def altered(picture, random):
    left, top = random.uniform(0, 0.15, 2) * picture.size
    turned = picture.rotate(random.uniform(-5, 5), Image.Resampling.BILINEAR)
    cropped = turned.crop((left, top, left + 0.85 * picture.width, top + 0.85 * picture.height))
    lit = ImageEnhance.Brightness(cropped).enhance(random.uniform(0.9, 1.1))
    return ImageOps.mirror(lit) if random.random() < 0.3 else lit


def groups_of(pictures):
    """Without a model's features, which would only help."""
    pixels = torch.stack([SKETCH.cut(picture) for picture in pictures]).float()
    thumbnails = functional.adaptive_avg_pool2d(pixels / 255, 16)
    return near_duplicates(thumbnails, pixels.mean(1).round().byte(), torch.zeros(len(pixels), 0))


@pytest.mark.parametrize("seed", range(2))
def test_altered_copies_are_one_picture_and_other_photos_are_not(seed):
    random, photos = np.random.default_rng(seed), list(map(load_image, example_photos()))
    groups = groups_of([altered(photo, random) for photo in photos for _ in range(5)]).reshape(-1, 5)
    assert len(photos) <= len(np.unique(groups)) <= len(photos) + 2
    assert sum(len(set(own)) for own in groups.tolist()) == len(np.unique(groups))


def test_parts_before_a_fixed_camera_are_different_pictures():
    random, scene = np.random.default_rng(0), load_image(example_photos()[0]).resize((128, 128))
    pictures = [scene.copy() for _ in range(60)]
    for picture in pictures:
        part = Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8)).resize((40, 40), Image.Resampling.BICUBIC)
        picture.paste(part, (44, 44))
    assert len(np.unique(groups_of(pictures))) > 50

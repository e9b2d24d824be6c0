"""What holds for every corruption."""

import pickle
import random
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.imaging.corruptions import corrupt, host, pipeline
from stabletta.imaging.corruptions.catalogue import NAMES, SEVERITIES

FIXED = {
    *("defocus_blur", "zoom_blur", "gaussian_blur", "brightness", "contrast", "saturate"),
    *("pixelate", "jpeg_compression"),
}
# The official constants of the others change the kind of damage between severities, not only its amount.
GROWING = sorted(set(NAMES) - {"glass_blur", "snow", "frost", "elastic_transform", "saturate"})

every_corruption = pytest.mark.parametrize("name", NAMES)


def assert_valid(result, pixels):
    assert (result.shape, result.dtype, result.device) == (pixels.shape, pixels.dtype, pixels.device)
    assert torch.equal(result.cpu(), result.cpu().mul(255).round().clamp(0, 255) / 255)


@every_corruption
@pytest.mark.parametrize("severity", [2, 5])
def test_an_image_ignores_its_batch_and_the_thread_count(pixels, name, severity, monkeypatch):
    together = corrupt(pixels, name, severity, jpeg=False)
    assert torch.equal(corrupt(pixels.flip(0), name, severity, jpeg=False), together.flip(0))

    monkeypatch.setattr(host, "thread_count", lambda: 1)
    monkeypatch.setattr(pipeline, "_chunk_size", lambda pixels: 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    try:
        assert torch.equal(corrupt(pixels, name, severity, jpeg=False), together)
    finally:
        torch.set_num_threads(threads)


@every_corruption
def test_seed_and_identity_address_the_draws(pixels, name):
    default = corrupt(pixels, name, 3)
    assert torch.equal(
        corrupt(pixels, name, 3, identities=np.array(seeds.identify(pixels.mul(255).round().byte()))), default
    )
    assert torch.equal(corrupt(pixels, name, 3, seed=1), default) == (name in FIXED)
    twins = corrupt(pixels[[0, 0]], name, 3, identities=[1, 2])
    assert torch.equal(*twins) == (name in FIXED)


@every_corruption
def test_the_input_and_the_global_generators_are_untouched(pixels, name):
    def state():
        return pickle.dumps((pixels.numpy(), random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))

    before = state()
    corrupt(pixels, name, 4)
    assert state() == before


@every_corruption
def test_layout_autocast_and_gradients_make_no_difference(pixels, name):
    expected = corrupt(pixels, name, 1, jpeg=False)
    with torch.autocast("cpu"):
        awkward = pixels.contiguous(memory_format=torch.channels_last).requires_grad_()
        assert torch.equal(corrupt(awkward, name, 1, jpeg=False), expected)


@every_corruption
def test_tiny_thin_and_flat_images(name):
    for size, severity in zip([(1, 1), (1, 300), (300, 2), (8, 9), (3, 3)], SEVERITIES, strict=True):
        pixels = torch.tensor([0, 0.5, 1]).view(3, 1, 1, 1).expand(3, 3, *size)
        assert_valid(corrupt(pixels, name, severity, jpeg=False), pixels)


@every_corruption
def test_an_image_larger_than_the_fog_map_and_the_frost_textures(pixels, name):
    large = pixels[:1].repeat(1, 1, 5, 7)
    result = corrupt(large, name, 1)
    assert_valid(result, large)
    assert not torch.equal(result, large)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    name=st.sampled_from(NAMES),
    severity=st.sampled_from(SEVERITIES),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    seed=st.integers(0, 2**63 - 1),
    jpeg=st.booleans(),
)
def test_any_request_gives_valid_pixels_that_ignore_the_batch(name, severity, size, seed, jpeg):
    pixels = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(seed))
    result = corrupt(pixels, name, severity, seed=seed, jpeg=jpeg)
    assert_valid(result, pixels)
    assert torch.equal(corrupt(pixels[1:], name, severity, seed=seed, jpeg=jpeg), result[1:])


@pytest.mark.parametrize("name", GROWING)
def test_distortion_grows_with_severity(pixels, name):
    # Fog varies so much from draw to draw that only its two ends are far enough apart.
    copies, severities = (16, (1, 5)) if name == "fog" else (2, SEVERITIES)
    pixels = pixels.repeat(copies, 1, 1, 1)
    results = [corrupt(pixels, name, severity, identities=range(len(pixels)), jpeg=False) for severity in severities]
    assert all(milder < harsher for milder, harsher in pairwise((each - pixels).abs().mean() for each in results))


@pytest.mark.parametrize("name", ["gaussian_blur", "glass_blur", "motion_blur", "zoom_blur", "elastic_transform"])
def test_rounding_error_does_not_darken_a_flat_image(name):
    flat = (torch.arange(0, 256, 15) / 255).view(-1, 1, 1, 1).expand(-1, 3, 12, 12)
    assert torch.equal(corrupt(flat, name, 5, jpeg=False), flat)


def test_nothing_to_do_returns_the_input(pixels):
    assert corrupt(pixels, "fog", 0) is pixels
    assert corrupt(pixels, "clean", 3) is pixels
    assert corrupt(pixels[:0], "fog", 3).shape == (0, 3, 61, 75)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_other_float_types_are_kept(pixels, dtype):
    assert torch.equal(corrupt(pixels.to(dtype), "snow", 3), corrupt(pixels, "snow", 3).to(dtype))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "smog"}, "Unknown corruption"),
        ({"name": "all"}, "Unknown corruption"),
        *(({"severity": severity}, "severity must be") for severity in (-1, 6, 2.5, "3", True)),
        ({"pixels": torch.zeros(3, 8, 8)}, "Pixels must be"),
        ({"pixels": torch.zeros(1, 1, 8, 8)}, "Pixels must be"),
        ({"pixels": torch.zeros(1, 3, 8, 8, dtype=torch.uint8)}, "Pixels must be"),
        ({"pixels": torch.zeros(1, 3, 1, 65_501)}, "JPEG allows at most"),
        ({"identities": [1]}, "one identity per image"),
    ],
)
def test_mistakes_are_named(pixels, change, message):
    with pytest.raises(StablettaError, match=message):
        corrupt(**{"pixels": pixels, "name": "contrast", "severity": 1, **change})


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@every_corruption
def test_cuda_agrees_with_the_cpu(pixels, name):
    pixels = pixels.repeat(1, 1, 4, 3)[:, :, :224, :224]
    on_device = pixels.cuda()
    for severity in SEVERITIES:
        result = corrupt(on_device, name, severity, jpeg=False)
        assert_valid(result, on_device)
        assert torch.equal(corrupt(on_device[1:2], name, severity, jpeg=False), result[1:2])
        # The last bit can move a pixel one level at truncation, and a rare snowflake across its threshold.
        difference = (result.cpu() - corrupt(pixels, name, severity, jpeg=False)).mul(255).round().abs()
        assert difference.mean() < 0.01
        assert (difference > 1).float().mean() < 1e-3
    assert_valid(corrupt(on_device, name, 3), on_device)

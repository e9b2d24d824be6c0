import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import transforms

from stabletta.imaging.framing import Batch, Framing
from stabletta.imaging.images import to_tensor


@given(st.integers(20, 200), st.integers(20, 200), st.sampled_from(["bilinear", "bicubic"]))
def test_a_cut_is_torchvisions_resize_and_centre_crop(paint, width, height, interpolation):
    picture = paint("red", 0, (width, height))
    resized = transforms.Resize(37, transforms.InterpolationMode(interpolation))(picture)
    assert torch.equal(Framing((32, 32), 37, interpolation).cut(picture), to_tensor(transforms.CenterCrop(32)(resized)))


def test_a_crop_of_the_right_size_is_not_cut_again(paint):
    crops = to_tensor(paint("red", 0, (32, 32)))[None]
    assert torch.equal(Framing((32, 32), 37).fit(crops), crops)


@pytest.mark.parametrize("copies", [1, 3])
def test_identity_follows_content_not_position(paint, copies):
    framings = [Framing((16, 16), 16)]
    batch = Batch.cut([paint("red", 0)] * copies + [paint("red", 1)], framings)
    assert batch.identities[-1] == Batch.cut([paint("red", 1)], framings).identities[0] != batch.identities[0]


@given(st.integers(8, 40), st.integers(8, 40), st.sampled_from([0, 0.5, 1]), st.sampled_from([0, 0.5, 1]))
def test_a_crop_larger_than_the_picture_is_padded_as_torchvision_pads(paint, height, width, down, across):
    picture = paint("red", 0, (width, height))
    expected = transforms.functional.crop(picture, round((height - 24) * down), round((width - 20) * across), 24, 20)
    assert torch.equal(Framing((24, 20), (height, width), anchor=(down, across)).cut(picture), to_tensor(expected))


def test_framing_does_not_import_torchvision():
    code = "import sys, stabletta.imaging.framing; print('torchvision' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@given(st.integers(20, 200), st.integers(20, 200))
def test_covering_is_timms_resize_for_inputs_that_are_not_square(paint, width, height):
    from timm.data.transforms import ResizeKeepRatio

    picture = paint("red", 0, (width, height))
    expected = transforms.CenterCrop((24, 40))(ResizeKeepRatio((27, 45))(picture))
    assert torch.equal(Framing((24, 40), (27, 45), cover=True).cut(picture), to_tensor(expected))

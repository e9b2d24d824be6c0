import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import transforms

from stabletta.framing import Batch, Framing
from stabletta.images import to_tensor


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

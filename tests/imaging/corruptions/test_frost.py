import numpy as np
import pytest
import torch
from PIL import Image

from stabletta.core.errors import StablettaError
from stabletta.imaging.corruptions import corrupt
from stabletta.imaging.corruptions.frost import generated_textures


@pytest.mark.parametrize(("severity", "image_share", "frost_share"), [(1, 1, 0.4), (3, 0.7, 0.7), (5, 0.6, 0.75)])
@pytest.mark.parametrize("size", [(200, 100), (5, 3)])
def test_a_texture_of_any_size_is_blended_in(pixels, tmp_path, severity, image_share, frost_share, size):
    Image.new("RGB", size, (20, 100, 200)).save(tmp_path / "ice.PNG")
    (tmp_path / "credits.txt").write_text("Not a texture")
    (tmp_path / "._ice.png").write_text("Nor is this")
    expected = image_share * pixels + frost_share * torch.tensor([20, 100, 200]).view(3, 1, 1) / 255
    result = corrupt(pixels, "frost", severity, jpeg=False, frost_textures=tmp_path)
    torch.testing.assert_close(result, expected.clamp(max=1), atol=1 / 255, rtol=0)


def test_every_texture_is_used_including_one_added_later(tmp_path):
    def shades():
        black = torch.zeros(20, 3, 4, 4)
        result = corrupt(black, "frost", 1, identities=range(20), jpeg=False, frost_textures=tmp_path)
        return result.mul(255).round().unique().tolist()

    Image.new("L", (8, 8), 100).save(tmp_path / "a.png")
    assert shades() == [40]
    Image.new("L", (8, 8), 200).save(tmp_path / "b.png")
    assert shades() == [40, 80]


def test_a_folder_without_textures_is_named(pixels, tmp_path):
    with pytest.raises(StablettaError, match="no frost textures"):
        corrupt(pixels, "frost", 1, frost_textures=tmp_path)
    with pytest.raises(StablettaError, match="Cannot read"):
        corrupt(pixels, "frost", 1, frost_textures=tmp_path / "missing")


def test_generated_textures_are_pale_blue_and_detailed():
    for texture in generated_textures():
        red, green, blue = texture.mean((0, 1))
        assert 60 < red < green < blue < 230
        assert np.abs(np.diff(texture.astype(int), axis=0)).mean() > 5

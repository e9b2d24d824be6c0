import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

import stabletta
from stabletta import Preprocessing, StablettaError


def test_feature_crop_applies_the_head_to_windows_of_the_last_map(tiny_cnn):
    pixels, module = torch.rand(3, 3, 224, 224), tiny_cnn.network.model
    grid = module.forward_features(pixels * 2 - 1)
    corners = [(1, 1), (0, 0), (0, 2), (2, 0), (2, 2)]
    windows = [grid, *(grid[..., top : top + 5, left : left + 5] for top, left in corners)]
    assert_close(tiny_cnn.windows(pixels).logits, torch.stack([module.forward_head(window) for window in windows]))


def test_a_transformers_first_window_is_its_own_answer(tiny_vit):
    pixels, module = torch.rand(3, 3, 24, 24), tiny_vit.network.model
    windows, patches = tiny_vit.windows(pixels).logits, module.forward_features(pixels * 2 - 1)[:, 1:]
    assert_close(windows[0], tiny_vit(pixels))
    assert_close(windows[2], module.head(patches[:, [0, 1, 3, 4]].mean(1)))


@pytest.mark.parametrize("architecture", ["test_convnext", "test_efficientnet", "test_vit2"])
def test_feature_crop_on_other_families_starts_with_the_plain_logits(architecture):
    model = stabletta.load(timm.create_model(architecture, num_classes=5), device="cpu", backend="eager")
    pixels = torch.rand(2, 3, *model.framing.size)
    windows = model.windows(pixels).logits
    assert_close(windows[0], model(pixels))
    assert windows.shape == (6, 2, 5) and not torch.equal(windows[2], windows[5])


def test_feature_crop_refuses_a_model_without_global_pooling():
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2))
    model = stabletta.load(module, preprocessing=Preprocessing(8), device="cpu", backend="eager")
    with pytest.raises(StablettaError, match="global average pooling"):
        model.windows(torch.rand(1, 3, 8, 8))


def test_feature_crop_pools_each_window_with_the_models_own_attention():
    module = timm.create_model("test_vit3", num_classes=5).eval()
    model, pixels = stabletta.load(module, mean=0, std=1, device="cpu", backend="eager"), torch.rand(2, 3, 160, 160)
    top_left = module.forward_features(pixels)[:, -100:].unflatten(1, (10, 10))[:, :7, :7].flatten(1, 2)
    windows = model.windows(pixels).logits
    assert_close(windows[0], module(pixels))
    assert_close(windows[2], module.head(module.fc_norm(module.attn_pool(top_left))))


@pytest.mark.parametrize("kind", ["tiny_cnn", "tiny_vit"])
def test_features_are_timms_pre_logits(request, kind):
    model = request.getfixturevalue(kind)
    pixels, module = torch.rand(3, 3, *model.framing.size), model.network.model
    outputs = model.outputs(pixels)
    assert_close(outputs.features, module.forward_head(module.forward_features(pixels * 2 - 1), pre_logits=True))
    assert_close(outputs.logits, module(pixels * 2 - 1))

import pytest
import torch
from torch.testing import assert_close
from torchvision.transforms import functional as oracle

import stabletta
from stabletta.imaging.framing import Framing
from stabletta.imaging.images import to_tensor
from stabletta.imaging.views.crops import scales, ten_crop


def test_ten_crop_equals_torchvisions(paint):
    picture = paint("red", 0, (400, 320))
    theirs = {to_tensor(crop).numpy().tobytes() for crop in oracle.ten_crop(oracle.resize(picture, 256), 224)}
    assert {framing.cut(picture).numpy().tobytes() for framing in ten_crop(Framing((224, 224), 235))} == theirs
    assert len(theirs) == 10


@pytest.mark.parametrize("resize", [224, 235, 256, (224, 224)])
@pytest.mark.parametrize("resizable", [True, False])
def test_scales_are_distinct_and_fit_the_model(resize, resizable):
    usual = Framing((224, 224), resize)
    views = scales(usual, resizable)
    assert len({usual, *views}) == 4
    assert all((view.size > usual.size) if resizable else (view.size == usual.size) for view in views)


@pytest.mark.parametrize(("name", "resizable"), [("tiny_cnn", True), ("tiny_vit", False)])
def test_scales_average_four_passes(request, paint, name, resizable):
    model, picture = request.getfixturevalue(name), paint("red", 0)
    assert model.resizable == resizable
    framings = [model.framing, *scales(model.framing, resizable)]
    logits = torch.cat([model.network(framing.cut(picture)[None] / 255) for framing in framings])
    answer = stabletta.predict(picture, model, "scales")
    assert_close(answer.log_probabilities, logits.mean(0).log_softmax(-1))
    assert answer.passes == 4

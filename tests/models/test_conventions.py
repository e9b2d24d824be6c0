import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.testing import assert_close

import stabletta
from stabletta import Preprocessing, StablettaError
from stabletta.core.labels import imagenet_labels
from tests.models.oracles import Then, load

RAW = Preprocessing(8, 8, mean=[0.0], std=[1.0])


def body(outputs, *ending, channels=3):
    layers = nn.Conv2d(channels, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, outputs)
    return nn.Sequential(*layers, *ending).requires_grad_(False)


@pytest.mark.parametrize(
    "ending",
    [
        nn.Softmax(1),
        nn.LogSoftmax(1),
        Then(lambda logits: logits.softmax(1)),
        Then(lambda logits: logits.exp() / logits.exp().sum(1, keepdim=True)),
        Then(lambda logits: (logits, logits.sum())),
        Then(lambda logits: logits[..., None, None]),
    ],
)
@pytest.mark.parametrize("backend", ["eager", "openvino"])
def test_a_module_keeps_its_own_probabilities(ending, backend):
    module, pixels = body(5, ending), torch.rand(3, 3, 8, 8)
    model = load(module, preprocessing=RAW, backend=backend)
    assert_close(model(pixels).softmax(1), module[:-1](pixels).softmax(1))
    assert model.engine().name.startswith(backend) and module[-1] is ending


@pytest.mark.parametrize(
    "ending",
    [nn.Identity(), nn.Sigmoid(), Then(torch.sigmoid), Then(torch.flatten), Then(lambda x: x.squeeze().sigmoid())],
)
def test_one_output_is_two_classes(paint, ending):
    module = body(1, ending)
    module[3].weight.zero_(), module[3].bias.fill_(2.0)
    for labels, second in ((None, "class 1"), (["ok", "cracked"], "cracked"), (["cracked"], "cracked")):
        answers = stabletta.predict([paint("red", 0)] * 2, load(module, labels=labels), "plain")
        assert (answers[1].label, round(answers[1].confidence, 3)) == (second, 0.881)
    with pytest.raises(StablettaError, match="one output, so two classes, but 3"):
        load(module, labels=["a", "b", "c"])


def test_a_saturated_activation_gives_finite_logits():
    for module in (body(1, Then(torch.sigmoid)), body(3, Then(lambda logits: logits.softmax(1)))):
        module[3].bias[-1] = 500
        logits = load(module, preprocessing=RAW)(torch.rand(1, 3, 8, 8))
        assert logits.isfinite().all() and logits.softmax(1)[0, -1] == 1


@pytest.mark.parametrize("module", [body(3, channels=1), nn.Sequential(nn.Flatten(), nn.Linear(64, 3))])
def test_one_input_channel_is_fed_grey(paint, module):
    picture = paint("purple", 0, (8, 8))
    model = load(module, preprocessing=Preprocessing(8, 8, mean=[0.1], std=[0.3]))
    logits = module((torchvision.transforms.functional.to_tensor(picture.convert("L"))[None] - 0.1) / 0.3)
    assert_close(
        stabletta.predict(picture, model, "plain").log_probabilities, logits[0].log_softmax(0), atol=5e-3, rtol=0
    )
    assert stabletta.predict(picture, model, "stable", n=4).passes == 4


@pytest.mark.parametrize("first", [None, [], ["background"]])
def test_1001_outputs_line_up_with_imagenet(paint, first):
    module = body(1001, nn.Softmax(1))
    module[3].bias[2] = 30
    model = load(module, labels=None if first is None else [*first, *imagenet_labels().names])
    answer = stabletta.predict(paint("red", 0), model, "plain")
    assert (answer.index, answer.label, model.labels.find("n01443537")) == (1, "goldfish", 1)


def test_1001_classes_of_ones_own_are_kept():
    assert len(load(body(1001), labels=[f"part {number}" for number in range(1001)]).labels) == 1001


def without_head(module):
    module.fc = nn.Identity()
    return module


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: body(4, nn.Sigmoid()), "multi-label"),
        (lambda: body(4, Then(torch.sigmoid)), "multi-label"),
        (lambda: timm.create_model("test_vit", num_classes=0), "no trained classification head"),
        (lambda: without_head(torchvision.models.shufflenet_v2_x0_5()), "no trained classification head"),
        (lambda: nn.Sequential(*list(torchvision.models.resnet18().children())[:-1]), "no trained classification head"),
        (lambda: body(4, Then(lambda logits: (logits.repeat(1, 2), logits))), "the first is not its scores"),
        (lambda: nn.Conv2d(3, 4, 3), "no classification head"),
    ],
)
def test_a_model_that_picks_no_class_says_so(make, cause):
    with pytest.raises(StablettaError, match=cause):
        load(make())


@pytest.mark.parametrize("backend", ["eager", "openvino"])
def test_nan_is_an_error_at_loading_and_in_any_pass(backend):
    module = body(3)
    module[0].weight[0, 0, 0, 0] = torch.nan
    with pytest.raises(StablettaError, match="gives NaN"):
        load(module, backend=backend)
    # Only a white picture takes the root of a negative number.
    fragile = nn.Sequential(Then(lambda x: (0.99 - x.mean((1, 2, 3), keepdim=True)).sqrt() * x), body(3))
    model = load(fragile, preprocessing=RAW, backend=backend)
    assert model(torch.rand(2, 3, 8, 8)).isfinite().all()
    with pytest.raises(StablettaError, match="gives NaN"):
        model(torch.stack([torch.rand(3, 8, 8), torch.ones(3, 8, 8)]))

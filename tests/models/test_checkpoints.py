import argparse
import collections
import pathlib

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn
from torch.testing import assert_close

from stabletta import StablettaError, StablettaWarning
from tests.models.oracles import as_assumed, assert_same_answer, load, timm_logits

pytestmark = pytest.mark.usefixtures("offline")


class AttributeDict(dict):
    """As Lightning saves its hyperparameters."""


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture(autouse=True)
def _narrow_swin(monkeypatch):
    """A narrow Swin has the same keys, and is far quicker to build and save."""
    create = timm.create_model

    def create_narrow(name, **options):
        return create(name, **options, **({"embed_dim": 12} if name.startswith("swin") else {}))

    monkeypatch.setattr(timm, "create_model", create_narrow)


def trained(module):
    """Fresh weights hide mistakes, since residual branches and biases start at zero."""
    for weight in module.parameters():
        if not weight.any():
            nn.init.normal_(weight, std=0.05)
    return module.eval()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def saved(content, folder, name="best.pth", **options):
    torch.save(content, folder / name, **options)
    return folder / name


def optimiser_state(module):
    optimiser = torch.optim.Adam(module.parameters())
    module(torch.zeros(1, 3, 32, 32)).sum().backward()
    optimiser.param_groups[0]["lr"] = 0
    optimiser.step()
    return optimiser.state_dict()


SETTINGS = {
    "args": argparse.Namespace(lr=0.1, output=pathlib.Path("runs")),
    "best_acc": np.float64(0.9),
    "confusion": np.eye(2),
    "history": collections.defaultdict(list, loss=[1.0]),
    "recent": collections.deque([1]),
    "hyper_parameters": AttributeDict(lr=0.1),
    "criterion": nn.CrossEntropyLoss(),
}


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("a.pth", lambda state: state),
        ("a.PT", lambda state: prefixed("module.", state)),
        ("a.bin", lambda state: prefixed("_orig_mod.module.", state)),
        (
            "a.pth.tar",
            lambda state: {"epoch": 3, "state_dict": prefixed("module.", state), "best_acc1": torch.ones(())},
        ),
        ("a.ckpt", lambda state: {"state_dict": prefixed("net.body.", state) | {"loss.weight": torch.ones(5)}}),
        ("b.pth", lambda state: {"model_state_dict": state, **SETTINGS}),
        ("c.pth", lambda state: {"run": {"net": state}}),
        ("d.pth", lambda state: {key: value for key, value in state.items() if "num_batches" not in key}),
    ],
)
def test_a_checkpoint_gives_the_logits_of_its_bare_weights(paint, tmp_path, name, wrap):
    module = trained(timm.create_model("test_resnet", num_classes=5))
    content = wrap(module.state_dict())
    if "epoch" in content:
        content["optimizer"] = optimiser_state(module)
    model = load(saved(content, tmp_path, name), architecture="test_resnet")
    assert_same_answer(model, paint("red", 0), timm_logits(module, paint("red", 0)))
    assert model.fingerprint == load(module).fingerprint and len(model.labels) == 5


def test_a_file_from_an_old_pytorch_names_its_own_architecture_and_classes(tmp_path):
    module = timm.create_model("test_resnet", num_classes=2)
    content = {"arch": "test_resnet", "class_to_idx": {"dog": 1, "cat": 0}, "state_dict": module.state_dict()}
    content |= {"args": argparse.Namespace(lr=0.1), "best": np.float32(0.5)}
    path = saved(content, tmp_path, _use_new_zipfile_serialization=False)
    if torch.__version__ >= "2.16":
        with pytest.raises(StablettaError, match=r"from before PyTorch 1\.6.*save it again"):
            load(path)
        saved(content, tmp_path)
    model = load(path)
    assert model.fingerprint == load(module).fingerprint and model.labels.names == ("cat", "dog")


def test_of_two_copies_the_trained_weights_are_taken_and_named(tmp_path):
    module, averaged = (timm.create_model("test_resnet", num_classes=2) for _ in range(2))
    path = saved({"model_ema": prefixed("module.", averaged.state_dict()), "model": module.state_dict()}, tmp_path)
    with pytest.warns(StablettaWarning, match="2 copies.*'model'"):
        assert load(path, architecture="test_resnet").fingerprint == load(module).fingerprint


def test_nothing_in_a_checkpoint_is_run(tmp_path):
    module = timm.create_model("test_resnet", num_classes=2)
    path = saved({"model": module.state_dict(), "note": Touches(tmp_path / "ran")}, tmp_path)
    assert load(path, architecture="test_resnet").fingerprint == load(module).fingerprint
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["whole", "inside", "old", "script"])
def test_a_whole_model_is_refused_with_the_line_that_saves_its_weights(tmp_path, kind):
    module, path = nn.Sequential(nn.Conv2d(3, 2, 1)), tmp_path / "model.pt"
    if kind in ("old", "script") and torch.__version__ >= "2.16":
        pytest.skip("this PyTorch cannot write TorchScript, nor look into the old format")
    if kind == "script":
        torch.jit.trace(module, torch.zeros(1, 3, 4, 4)).save(path)
    else:
        torch.save(
            {"model": module} if kind == "inside" else module, path, _use_new_zipfile_serialization=kind != "old"
        )
    with pytest.raises(StablettaError, match=r"pickled.*torch\.save\(model\.state_dict\(\)"):
        load(path, architecture="resnet18")


def test_what_is_wrong_with_a_checkpoint_is_named(tmp_path):
    path = saved(timm.create_model("test_resnet", num_classes=3).state_dict(), tmp_path)
    (tmp_path / "cut.pth").write_bytes(path.read_bytes()[:5000])
    four = saved(timm.create_model("test_resnet", in_chans=4).state_dict(), tmp_path, "four.pth")
    headless = saved(timm.create_model("test_resnet", num_classes=0).state_dict(), tmp_path, "headless.pth")
    larger = saved(timm.create_model("test_vit", patch_size=8).state_dict(), tmp_path, "patches.pth")
    for file, options, cause in [
        (path, {}, "needs its architecture"),
        (path, {"architecture": "test_resnet", "labels": ["a", "b"]}, "3 outputs but 2 class names"),
        (path, {"architecture": "test_vit"}, "does not fit the architecture test_vit: it lacks"),
        (path, {"architecture": "resnet_18"}, "Try resnet18"),
        (tmp_path / "cut.pth", {"architecture": "test_resnet"}, "damaged"),
        (four, {"architecture": "test_resnet"}, "4 input channels"),
        (headless, {"architecture": "test_resnet"}, "no trained classification head"),
        (larger, {"architecture": "test_vit"}, "does not fit"),
    ]:
        with pytest.raises(StablettaError, match=cause):
            load(file, **options)


@pytest.mark.parametrize(
    ("architecture", "given", "options"),
    [
        ("resnet18", "resnet18", {}),
        ("mobilenet_v3_small", "mobilenet_v3_small", {}),
        ("efficientnet_b0", "efficientnet_b0", {}),
        ("convnext_tiny", "convnext_tiny", {}),
        ("squeezenet1_1", "torchvision/squeezenet1_1", {}),
        ("mnasnet0_5", "torchvision/mnasnet0_5", {}),
        ("googlenet", "googlenet", {"transform_input": True, "aux_logits": False, "init_weights": False}),
        ("inception_v3", "torchvision/inception_v3", {"transform_input": True, "init_weights": False}),
    ],
)
@torch.no_grad()
def test_a_model_trained_with_torchvision(paint, tmp_path, architecture, given, options):
    module, picture = torchvision.models.get_model(architecture, num_classes=4, **options), paint("red", 0, (330, 250))
    pixels = torchvision.models.get_model_weights(architecture).DEFAULT.transforms()(picture)[None]
    for layer in module.modules():
        layer.momentum = 1.0
    module(torch.cat([pixels, -pixels]))  # Without statistics, a deep network's output hardly depends on its input.
    model = load(saved(trained(module).state_dict(), tmp_path), architecture=given)
    if architecture == "resnet18":  # timm has one of the same name and keys, and so it has timm's preprocessing.
        pixels = timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.95)(picture)[None]
    assert_same_answer(as_assumed(model), picture, module(pixels), 1e-4)


def test_swag_weights_have_their_own_size(paint, tmp_path, monkeypatch):
    build = torchvision.models.vision_transformer.VisionTransformer
    narrow = {"num_layers": 1, "num_heads": 2, "hidden_dim": 16, "mlp_dim": 16}
    monkeypatch.setattr(
        torchvision.models.vision_transformer, "VisionTransformer", lambda **given: build(**given | narrow)
    )
    module, picture = trained(torchvision.models.vit_b_16(image_size=384, num_classes=3)), paint("red", 0, (400, 500))
    path = saved(module.state_dict(), tmp_path)
    logits = module(torchvision.models.ViT_B_16_Weights.IMAGENET1K_SWAG_E2E_V1.transforms()(picture)[None])
    assert_same_answer(
        as_assumed(load(path, architecture="torchvision/vit_b_16.IMAGENET1K_SWAG_E2E_V1")), picture, logits
    )
    assert load(path, architecture="torchvision/vit_b_16").framing.size == (384, 384)


@pytest.mark.parametrize(
    ("architecture", "size", "given"),
    [
        ("test_vit", (96, 96), None),
        ("test_vit", (64, 128), (64, 128)),
        ("test_resnet", (128, 64), (128, 64)),
        ("swin_tiny_patch4_window7_224", (64, 64), 64),
        ("levit_128s", (112, 112), 112),
    ],
)
def test_a_timm_model_trained_at_another_size(paint, tmp_path, architecture, size, given):
    options = {} if architecture == "test_resnet" else {"img_size": size}
    module = trained(timm.create_model(architecture, num_classes=3, **options))
    # Older timm saved these buffers, and the Hub's Swin and LeViT files still have them.
    state = dict(module.named_buffers()) | module.state_dict()
    safetensors.torch.save_file({key: value.contiguous() for key, value in state.items()}, tmp_path / "w.safetensors")
    model = load(tmp_path / "w.safetensors", architecture=architecture, size=given)
    for picture in (paint("red", 0, (201, 150)), paint("red", 0, (50, 190))):
        assert_same_answer(as_assumed(model), picture, timm_logits(module, picture, input_size=(3, *size)))


def test_a_swin_with_the_keys_of_its_authors_release(tmp_path):
    module = trained(timm.create_model("swin_tiny_patch4_window7_224", num_classes=3))
    old = {"head.fc.": "head."} | {f"layers.{at}.downsample": f"layers.{at - 1}.downsample" for at in (1, 2, 3)}
    state = {}
    for key, value in module.state_dict().items():
        state[next((key.replace(*pair) for pair in old.items() if pair[0] in key), key)] = value
    model = load(saved({"model": state}, tmp_path), architecture="swin_tiny_patch4_window7_224")
    assert model.fingerprint == load(module).fingerprint and len(model.labels) == 3


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_one_input_channel_is_read_from_the_weights(tmp_path, library):
    if library == "timm":
        module, architecture = timm.create_model("test_resnet", num_classes=2, in_chans=1), "test_resnet"
    else:
        module, architecture = torchvision.models.squeezenet1_1(num_classes=2), "squeezenet1_1"
        module.features[0] = nn.Conv2d(1, 64, 3, 2)
    model = load(saved(trained(module).state_dict(), tmp_path), architecture=architecture, size=64, mean=0.4, std=0.2)
    pixels = torch.rand(2, 3, 64, 64)
    grey = torchvision.transforms.functional.rgb_to_grayscale(pixels)
    assert_close(model(pixels), module((grey - 0.4) / 0.2), atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")
@pytest.mark.parametrize(
    "head",
    [
        lambda: nn.Sequential(nn.Dropout(), nn.Linear(96, 3)),
        lambda: nn.Linear(96, 3, bias=False),
        lambda: nn.Sequential(nn.Linear(96, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3), nn.LogSoftmax(1)),
        lambda: nn.Sequential(nn.Linear(96, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)),
        lambda: nn.Sequential(nn.Linear(96, 8), nn.ReLU(), nn.BatchNorm1d(8), nn.Linear(8, 3)),
        lambda: nn.Sequential(nn.Linear(96, 8), nn.Linear(8, 3)),
    ],
)
@pytest.mark.parametrize("in_a_wrapper", [False, True])
def test_a_replaced_head(paint, tmp_path, head, in_a_wrapper):
    module = timm.create_model("test_resnet", num_classes=0)
    state = prefixed("backbone.", trained(module).state_dict())
    module.fc = trained(head())
    state = state | prefixed("classifier.", module.fc.state_dict()) if in_a_wrapper else module.state_dict()
    model = load(saved(state, tmp_path), architecture="test_resnet")
    assert_same_answer(model, paint("red", 0), timm_logits(module, paint("red", 0)))


def test_a_guess_about_a_head_is_told_and_an_ambiguous_head_is_refused(tmp_path):
    module = torchvision.models.mobilenet_v3_small()
    state = prefixed("body.", module.state_dict()) | prefixed("out.", nn.Linear(1000, 2).state_dict())
    with pytest.raises(StablettaError, match=r"second head, out\.weight"):
        load(saved(state, tmp_path), architecture="mobilenet_v3_small")
    state = prefixed("body.", module.state_dict()) | prefixed("colour.", nn.Conv2d(3, 3, 1).state_dict())
    with pytest.warns(StablettaWarning, match=r"colour\.weight\. They are not used"):
        load(saved(state, tmp_path), architecture="mobilenet_v3_small")
    module.classifier = nn.Sequential(nn.Linear(576, 8), nn.ReLU(), nn.Linear(8, 2))
    with pytest.warns(StablettaWarning, match="taken to be a ReLU"):
        assert len(load(saved(module.state_dict(), tmp_path), architecture="mobilenet_v3_small").labels) == 2

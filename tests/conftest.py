"""Tiny models and data that need no download, and the rules for tests that need more."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from hypothesis import settings
from PIL import Image

import stabletta
from stabletta.core.choices import RESNET18
from stabletta.inference.preprocessing.finding import forget_all
from stabletta.inference.store import Store
from stabletta.models.network import Network

SHARED = Path(__file__).parents[2] / "shared" / "data"
COLOURS = {
    "red": (200, 40, 40),
    "green": (40, 200, 40),
    "blue": (40, 40, 200),
    "yellow": (200, 200, 40),
    "teal": (40, 200, 200),
    "purple": (200, 40, 200),
}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def require(condition, what):
    """CI has everything but a GPU, so there a missing thing is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def pytest_configure():
    """Before any fixture starts a thread: each keeps the count that it first saw, and the count changes last digits."""
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The files with slow tests go first, so that no process is left with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("browser") or item.get_closest_marker("real")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STABLETTA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _empty_store(_private_cache):
    Store().clear()
    forget_all()


@pytest.fixture(autouse=True)
def _brief_training(monkeypatch):
    """The tests of what training achieves set a longer one."""
    monkeypatch.setattr("stabletta.tuning.training.course._EPOCHS", 1)


@pytest.fixture
def forwards(monkeypatch):
    """The size of every batch that goes through any model."""
    sizes, forward = [], Network.forward
    monkeypatch.setattr(Network, "forward", lambda self, pixels: sizes.append(len(pixels)) or forward(self, pixels))
    return sizes


@pytest.fixture(autouse=True)
def _threads(request):
    """Real models take the paths for several threads, as they do for users."""
    torch.set_num_threads(2 if request.node.get_closest_marker("real") else 1)
    yield
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def shared():
    require(SHARED.is_dir(), "the images in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def resnet18():
    try:
        return stabletta.load(RESNET18, device="cpu")
    except stabletta.StablettaError as error:
        require(False, f"the pretrained model: {error}")


def _paint(name, number, size=(48, 40)):
    random = np.random.default_rng([list(COLOURS).index(name), number])
    patches = random.normal(COLOURS[name], 60, (4, 4, 3)) + random.normal(0, 55, 3)
    return Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


@pytest.fixture(scope="session")
def paint():
    """`paint("red", 3)` is always the same blotchy red picture; the tiny models get most of them right."""
    return _paint


@pytest.fixture(scope="session")
def class_folders(tmp_path_factory):
    """Six classes of twelve pictures. Read-only: copy it to change it."""
    root = tmp_path_factory.mktemp("colours")
    for name in COLOURS:
        (root / name).mkdir()
        for number in range(12):
            _paint(name, number).save(root / name / f"{name}{number}.png")
    return root


def _train_tiny(folder, architecture, arguments, size, seed):
    """In doubles, as training magnifies rounding: in floats, each kind of processor would test other weights."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = timm.create_model(architecture, num_classes=len(COLOURS), **arguments).double()
    pictures = [np.array(_paint(name, number, (size, size))) for name in COLOURS for number in range(100, 108)]
    pixels = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).double() / 127.5 - 1
    targets = torch.arange(len(COLOURS)).repeat_interleave(8)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(pixels), targets, label_smoothing=0.1).backward()
        optimizer.step()
    recipe = {"input_size": [3, size, size], "crop_pct": 1.0, "interpolation": "bilinear", "num_classes": len(COLOURS)}
    recipe |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": architecture, "num_classes": len(COLOURS), "label_names": list(COLOURS)}
    (folder / "config.json").write_text(json.dumps(config | {"model_args": arguments, "pretrained_cfg": recipe}))
    safetensors.torch.save_file(model.float().state_dict(), folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def tiny_cnn_folder(tmp_path_factory):
    """A BatchNorm model for 32 px, as the Hub stores timm's."""
    arguments = {"channels": [8, 8, 16, 16], "stem_width": 8}
    return _train_tiny(tmp_path_factory.mktemp("cnn"), "resnet10t", arguments, 32, 0)


@pytest.fixture(scope="session")
def tiny_vit_folder(tmp_path_factory):
    """A LayerNorm model with a fixed input of 24 px."""
    arguments = {"img_size": 24, "patch_size": 8, "embed_dim": 24, "depth": 1, "num_heads": 2}
    return _train_tiny(tmp_path_factory.mktemp("vit"), "vit_tiny_patch16_224", arguments, 24, 1)


@pytest.fixture(scope="session")
def tiny_teachers(tmp_path_factory):
    """An image-text model and a feature model. Their weights are random, so the names mean nothing to the first."""
    from tests.models.test_image_text import save_tiny_backbone, save_tiny_model

    folders = save_tiny_model(tmp_path_factory.mktemp("teacher"), "siglip"), tmp_path_factory.mktemp("backbone")
    return str(folders[0]), str(save_tiny_backbone(folders[1]))


@pytest.fixture(scope="session")
def tiny_cnn(tiny_cnn_folder):
    return stabletta.load(tiny_cnn_folder, device="cpu", backend="eager")


@pytest.fixture(scope="session")
def tiny_vit(tiny_vit_folder):
    return stabletta.load(tiny_vit_folder, device="cpu", backend="eager")


@pytest.fixture(scope="session")
def tinted(tmp_path_factory, paint, tiny_cnn):
    """Two sets under a red light, which the tiny model has never seen."""
    root = tmp_path_factory.mktemp("tinted")
    for half, name, number in (
        (half, name, at) for half in (0, 1) for name in tiny_cnn.labels.names for at in range(30)
    ):
        (root / str(half) / name).mkdir(parents=True, exist_ok=True)
        picture = Image.blend(paint(name, 200 + 30 * half + number), Image.new("RGB", (48, 40), (255, 90, 60)), 0.5)
        picture.save(root / str(half) / name / f"{number}.png")
    return root

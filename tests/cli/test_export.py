"""What export writes is run as its users would: by PyTorch's own loader, and by ONNX Runtime without stabletta."""

import argparse
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn

import stabletta
from stabletta import Recipe, StablettaError
from stabletta.core.packing import pack
from stabletta.exporting.cutting import cut_in_graph
from stabletta.imaging.framing import Framing
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.methods.learned.familiar import Familiar
from stabletta.methods.learned.offsets import Offsets
from stabletta.methods.learned.refit import Refit
from stabletta.methods.learned.restraint import Restraint
from stabletta.methods.learned.taught import Taught
from stabletta.methods.view_stage.mirror import Mirror
from stabletta.models.last_layer import last_layer
from stabletta.models.network import twin

HOW = {"device": "cpu", "backend": "eager"}


def noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


def taught(model, *more):
    """A recipe in which the body, the last layer and each linear stage all matter."""
    trained, classes = twin(model.network), len(model.labels)
    for weight in list(trained.parameters())[2:6]:
        weight.data = weight * (0.8 + 0.4 * noise(*weight.shape))
    matrix = last_layer(model)
    stage = Taught.of(model.network, trained, matrix + noise(*matrix.shape))
    refit = Refit().fitted(stage.applied(model).outputs(noise(24, 3, *model.framing.size)), torch.arange(24) % 2)
    stages = stage, Offsets("centre", pack(noise(classes))), refit, Calibrated(1.5, 0.3)
    return Recipe.of(Chain((*stages, *more)), model, {})


def probabilities(files, *model, **how):
    return torch.stack([one.log_probabilities.exp() for one in stabletta.predict(files, *model, **how)])


@pytest.fixture(scope="module")
def files(class_folders):
    return sorted(class_folders.glob("*/*.png"))[::6]


@pytest.mark.parametrize(("suffix", "new"), [(".pth", ()), (".pth", ("plum",)), (".safetensors", ("plum",))])
def test_a_checkpoint_keeps_its_layout_and_loads_in_the_users_own_code(suffix, new, files, tmp_path):
    with torch.random.fork_rng(devices=[]):
        state = timm.create_model("test_resnet", num_classes=3).state_dict()
    wrapped = {f"module.{key}": value.half() if value.is_floating_point() else value for key, value in state.items()}
    content = {
        "epoch": 7,
        "state_dict": wrapped,
        "class_to_idx": {"a": 0, "b": 1, "c": 2},
        "args": argparse.Namespace(),
    }
    torch.save(content, own := tmp_path / "best.pth")
    model, out = stabletta.load(own, architecture="test_resnet", size=32, **HOW), tmp_path / f"better{suffix}"
    recipe = taught(model.grown(new))
    told = " ".join(stabletta.export(replace(recipe, chain=Chain((*recipe.chain.methods, Mirror()))), out))
    assert "leaves out mirror, the flag sure" in told and ("build the model for 4" in told) == bool(new)
    assert out.with_suffix(".classes.txt").read_text().split() == ["a", "b", "c", *new]
    if suffix == ".pth":
        written = torch.load(out, weights_only=True)
        assert list(written) == ["epoch", "state_dict", "class_to_idx"] and written["epoch"] == 7 and "args" in told
        assert written["class_to_idx"] == {name: at for at, name in enumerate(recipe.class_names)}
    tensors = written["state_dict"] if suffix == ".pth" else safetensors.torch.load_file(out)
    assert {key: one.dtype for key, one in tensors.items()} == {key: one.dtype for key, one in wrapped.items()}
    module = nn.DataParallel(timm.create_model("test_resnet", num_classes=3 + len(new))).eval()
    module.load_state_dict(tensors)
    again = stabletta.load(module.module, size=32, **HOW)
    assert torch.allclose(probabilities(files, again, "plain"), probabilities(files, recipe=recipe), atol=0.01)
    stabletta.export(recipe, out)
    with pytest.raises(StablettaError, match="is an input"):
        stabletta.export(recipe, own)
    (tmp_path / "other.classes.txt").write_text("mine")
    with pytest.raises(StablettaError, match="not a list of classes from stabletta"):
        stabletta.export(recipe, tmp_path / f"other{suffix}")


def test_a_model_with_one_output_keeps_one(files, tmp_path):
    def built():
        layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(4, 1), nn.Sigmoid())

    with torch.random.fork_rng(devices=[]):
        model, module = stabletta.load(built(), size=16, **HOW), built()
    stabletta.export(recipe := taught(model), tmp_path / "better.pt")
    module.load_state_dict(torch.load(tmp_path / "better.pt"))
    actual = probabilities(files, stabletta.load(module, size=16, **HOW), "plain")
    assert torch.allclose(actual, probabilities(files, recipe=recipe), atol=1e-4)
    with pytest.raises(StablettaError, match="no linear last layer"):
        stabletta.export(Recipe.of(Chain.parse("plain"), model.grown(["third"]), {}), tmp_path / "grown.pt")


@pytest.mark.parametrize(
    "framing",
    [
        *(Framing((20, 20), 23, name) for name in ("bilinear", "bicubic", "lanczos", "hamming")),
        Framing((16, 20), (18, 25), "bicubic"),
        Framing((16, 20), (18, 25), cover=True),
        Framing((20, 20), 22, border=(10, 200, 90)),
        Framing((20, 20), 17),
    ],
)
def test_the_cut_in_the_graph_is_pillows(framing):
    random = np.random.default_rng(0)
    for size in [(9, 300), *random.integers(8, 90, (12, 2))]:
        photo = random.integers(48, 208, size=(*size, 3), dtype=np.uint8)
        difference = (cut_in_graph(torch.from_numpy(photo), framing) - framing.cut(Image.fromarray(photo))).abs()
        assert difference.max() <= 1, "only the rounding differs, where Pillow takes its two passes in the other order"


@pytest.mark.parametrize("whole_photo", [False, True])
def test_the_script_answers_as_predict_does(cli, tiny_cnn_folder, paint, tmp_path, whole_photo):
    photos, model = (
        tmp_path / "photos",
        stabletta.load(tiny_cnn_folder, preprocessing={"size": 32, "resize": 37}, **HOW),
    )
    photos.mkdir()
    exif = Image.Exif()
    exif[274] = 6  # Turned by a quarter.
    for at, name in enumerate(model.labels.names * 3):
        picture = paint(name, at, (30 + 7 * at, 90 - 3 * at))
        if at % 2:
            picture.putalpha(200)
        picture.save(photos / f"{at:02}.png", exif=exif if at % 3 else None)
    files = sorted(photos.iterdir())
    features = model.outputs(
        torch.stack([model.framing.cut(stabletta.load_image(one)) for one in files]) / 255
    ).features
    familiar = Familiar.like(features[:4])
    recipe = taught(model.grown(["plum"]), replace(familiar, least=float(familiar.familiarity(features).mean())))
    recipe.save(tmp_path / "recipe.json")
    cli(
        "export",
        "--recipe",
        tmp_path / "recipe.json",
        "--out",
        tmp_path / "it's.onnx",
        *["--whole-photo"] * whole_photo,
    )
    (given,) = onnxruntime.InferenceSession(tmp_path / "it's.onnx").get_inputs()
    assert (given.name, len(given.shape)) == (("photo", 3) if whole_photo else ("pixels", 4))
    (photos / "cut.jpg").touch()
    alone = "import runpy, sys; sys.modules.update(torch=None, stabletta=None); sys.argv.pop(0); "
    alone += "runpy.run_path(sys.argv[0], run_name='__main__')"
    ran = subprocess.run(
        [sys.executable, "-c", alone, tmp_path / "it's_predict.py", photos], capture_output=True, text=True
    )
    expected, rows = stabletta.predict(files, recipe=recipe), list(map(json.loads, ran.stdout.splitlines()))
    assert [(row["label"], row["sure"]) for row in rows] == [(one.label, one.sure) for one in expected], ran.stderr
    assert [row["confidence"] for row in rows] == pytest.approx([one.confidence for one in expected], abs=2e-3)
    assert {row["sure"] for row in rows} == {True, False} and ran.returncode == 1 and "cut.jpg" in ran.stderr


def test_weights_that_would_forget_many_classes_are_refused_and_one_is_named(tiny_cnn, tmp_path):
    one, many = (taught(tiny_cnn, Restraint(pack(torch.tensor([torch.inf] * n + [0] * (6 - n))))) for n in (1, 2))
    with pytest.raises(StablettaError, match="would forget the 2 classes"):
        stabletta.export(many, tmp_path / "better.pth")
    assert not list(tmp_path.iterdir())
    assert "seldom answer them: red" in stabletta.export(one, tmp_path / "better.pth")[-1]

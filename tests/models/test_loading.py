import copy
import json
import shutil

import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.testing import assert_close

import stabletta
from stabletta import Preprocessing, StablettaError

pytestmark = pytest.mark.usefixtures("offline")


def load(model, **options):
    return stabletta.load(model, device="cpu", backend="eager", **options)


def assert_same_answer(model, picture, logits, tolerance=1e-5):
    ours = stabletta.predict(picture, model, "plain").log_probabilities
    assert_close(ours, logits[0].detach().log_softmax(-1), atol=tolerance, rtol=0)


def small_module(classes=3):
    return nn.Sequential(
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.Dropout(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(16, classes),
    )


def test_a_module_is_wrapped_and_left_as_it_was(paint):
    module, picture = small_module(), paint("red", 0, (16, 16))
    before = copy.deepcopy(module)
    model = load(module, labels=["a", "b", "c"], preprocessing=Preprocessing(16, 16, mean=[0.5] * 3, std=[0.25] * 3))
    pixels = torchvision.transforms.functional.to_tensor(picture)[None]
    assert_same_answer(model, picture, before.eval()((pixels - 0.5) / 0.25))
    stabletta.predict([paint("red", number) for number in range(8)], model, "batch-stats")
    assert model.labels.names == ("a", "b", "c")
    assert module.training and all(weight.requires_grad for weight in module.parameters())
    assert_close(module.state_dict(), before.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    "recipe", [{}, {"crop_pct": 0.9, "interpolation": "bicubic"}, {"crop_pct": 0.9, "crop_mode": "squash"}]
)
def test_a_timm_folder_equals_timms_pipeline(tiny_cnn_folder, paint, tmp_path, recipe):
    folder = shutil.copytree(tiny_cnn_folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"] |= recipe
    (folder / "config.json").write_text(json.dumps(config))
    module, picture = timm.create_model(f"local-dir:{folder}", pretrained=True).eval(), paint("red", 0, (77, 50))
    logits = module(timm.data.create_transform(**timm.data.resolve_model_data_config(module))(picture)[None])
    assert_same_answer(load(folder), picture, logits)
    assert_same_answer(load(module), picture, logits)
    assert load(folder).labels.names == tuple(config["label_names"])


@pytest.mark.parametrize("kind", ["vit", "deit", "resnet"])
def test_a_transformers_folder_equals_its_own_pipeline(paint, tmp_path, kind):
    sides = {"height": 32, "width": 32}
    layers = {"image_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    layers |= {"intermediate_size": 16, "patch_size": 8, "initializer_range": 0.2}
    processor, settings = {
        "vit": (transformers.ViTImageProcessor(size=sides), layers),
        "deit": (transformers.DeiTImageProcessor(size={"height": 40, "width": 40}, crop_size=sides), layers),
        "resnet": (
            transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8),
            {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]},
        ),
    }[kind]
    if kind == "deit":
        settings["architectures"] = ["DeiTForImageClassification"]
    config = transformers.AutoConfig.for_model(kind, id2label=dict(enumerate("abc")), **settings)
    module, picture = transformers.AutoModelForImageClassification.from_config(config).eval(), paint("red", 0, (75, 50))
    module.save_pretrained(tmp_path / kind)
    processor.save_pretrained(tmp_path / kind)
    model, inputs = load(tmp_path / kind), processor(picture, return_tensors="pt")
    ours = (model.framing.cut(picture)[None] / 255 - model.network.mean) / model.network.std
    # The processor resizes tensors, which rounds a few pixels to the next level.
    assert_close(ours, inputs["pixel_values"], atol=2.01 / 255 / float(model.network.std.min()), rtol=0)
    assert_same_answer(model, picture, module(pixel_values=ours).logits)
    assert model.labels.names == ("a", "b", "c")
    assert stabletta.predict(picture, model, "feature-crop").passes == 1


def test_torchvision_weights_by_name(paint, tmp_path):
    weights = torchvision.models.SqueezeNet1_1_Weights.IMAGENET1K_V1
    with pytest.raises(StablettaError, match=r"Save https://.*squeezenet1_1.* as .*checkpoints"):
        load("torchvision/squeezenet1_1.IMAGENET1K_V1")
    module, picture = torchvision.models.squeezenet1_1().eval(), paint("red", 0, (333, 250))
    (folder := tmp_path / "torch" / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(module.state_dict(), folder / weights.url.rpartition("/")[2])
    model = load("torchvision/squeezenet1_1.IMAGENET1K_V1")
    assert_same_answer(model, picture, module(weights.transforms()(picture)[None]))
    assert model.labels[1] == "goldfish" and load("torchvision/squeezenet1_1").fingerprint == model.fingerprint
    assert model.gflops == pytest.approx(weights.meta["_ops"], abs=0.002)
    assert model.parameter_count == weights.meta["num_params"]


@pytest.mark.parametrize("architecture", ["test_resnet", "torchvision/squeezenet1_1"])
def test_a_checkpoint_with_its_own_labels(paint, tmp_path, architecture):
    if architecture == "test_resnet":
        module = timm.create_model(architecture, num_classes=2).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    else:
        module = torchvision.models.squeezenet1_1(num_classes=2).eval()
        transform = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    safetensors.torch.save_file(module.state_dict(), path := tmp_path / "own.safetensors")
    model = load(path, architecture=architecture, labels=["good", "bad"])
    assert_same_answer(model, paint("red", 0), module(transform(paint("red", 0))[None]))
    with pytest.raises(StablettaError, match=r"does not fit .* with 1000 classes"):
        load(path, architecture=architecture)
    with pytest.raises(StablettaError, match="needs its architecture"):
        load(path)


def test_a_cached_hub_model_needs_no_network(tiny_cnn_folder, tiny_cnn, tmp_path):
    repository = tmp_path / "hub" / "models--someone--tiny"
    shutil.copytree(tiny_cnn_folder, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    assert load("someone/tiny").fingerprint == tiny_cnn.fingerprint


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("someone/absent", "check the name .* and the network"),
        ("not a name!", "check the name"),
        ("./absent", "no model at"),
        ("torchvision/resnet51", "Try torchvision/resnet50"),
        ("torchvision/resnet50.V9", "Choose from: IMAGENET1K_V1"),
    ],
)
def test_an_unknown_model_gets_one_line_of_advice(name, advice):
    with pytest.raises(StablettaError, match=rf"^.*{advice}.*\Z"):
        load(name)


def test_pickles_are_not_loaded(tiny_cnn_folder, tmp_path):
    shutil.copy(tiny_cnn_folder / "config.json", tmp_path)
    torch.save({}, tmp_path / "pytorch_model.bin")
    for path in (tmp_path, tmp_path / "pytorch_model.bin"):
        with pytest.raises(StablettaError, match="pickled"):
            load(path)


def test_a_models_own_code_is_not_run(tiny_cnn_folder, tmp_path):
    shutil.copy(tiny_cnn_folder / "model.safetensors", tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": code}))
    with pytest.raises(StablettaError, match="custom code"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("module", "options", "cause"),
    [
        (small_module(), {"labels": ["a", "b"]}, "3 outputs but 2 class names"),
        (small_module(), {"labels": []}, "3 outputs but 0 class names"),
        (small_module(1), {}, "2 or more classes"),
        (nn.Linear(5, 5), {}, "fails on a 224 x 224"),
        (small_module(), {"precision": "int8"}, "fp32 only"),
        (small_module(), {"micro_batch": 0}, "micro-batch"),
    ],
)
def test_unusable_modules_and_settings_are_named(module, options, cause):
    with pytest.raises(StablettaError, match=cause):
        load(module, **options)

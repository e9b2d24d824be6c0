import copy
import json
import shutil

import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn
from torch.testing import assert_close

import stabletta
from stabletta import Preprocessing, StablettaError, StablettaWarning
from tests.models.oracles import assert_same_answer, load, timm_logits

pytestmark = pytest.mark.usefixtures("offline")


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
    folder = tmp_path / "torch" / "hub" / "checkpoints"
    folder.mkdir(parents=True)
    torch.save(module.state_dict(), folder / weights.url.rpartition("/")[2])
    model = load("torchvision/squeezenet1_1.IMAGENET1K_V1")
    assert_same_answer(model, picture, module(weights.transforms()(picture)[None]))
    assert model.labels[1] == "goldfish" and load("torchvision/squeezenet1_1").fingerprint == model.fingerprint
    assert model.gflops == pytest.approx(weights.meta["_ops"], abs=0.002)
    assert model.parameter_count == weights.meta["num_params"]


@pytest.mark.parametrize("names", [{"1": "b", "0": "a", "5": "f"}, {"b": 1, "f": 5, "a": 0}])
def test_label_names_may_be_a_dictionary(tiny_cnn_folder, tmp_path, names):
    folder = shutil.copytree(tiny_cnn_folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"label_names": names}))
    assert load(folder).labels.names == ("a", "b", "class 2", "class 3", "class 4", "f")


def test_a_folders_weights_may_be_a_bin_file_and_may_be_named_in_its_place(tiny_cnn_folder, tiny_cnn, tmp_path):
    shutil.copy(tiny_cnn_folder / "config.json", tmp_path)
    torch.save(safetensors.torch.load_file(tiny_cnn_folder / "model.safetensors"), tmp_path / "pytorch_model.bin")
    for path in (tmp_path, tmp_path / "pytorch_model.bin"):
        assert (load(path).fingerprint, load(path).labels) == (tiny_cnn.fingerprint, tiny_cnn.labels)


@pytest.mark.parametrize("size", [48, (48, 48)])
def test_size_mean_and_std_replace_only_themselves(tiny_cnn_folder, tiny_vit_folder, paint, size):
    picture = paint("red", 0, (90, 70))
    for folder, options in ((tiny_cnn_folder, {}), (tiny_vit_folder, {"img_size": 48})):
        module = timm.create_model(f"local-dir:{folder}", pretrained=True, **options)
        logits = timm_logits(module, picture, input_size=(3, 48, 48), mean=[0.4] * 3)
        assert_same_answer(load(folder, size=size, mean=0.4), picture, logits)
    model = load(small_module(), size=112, std=[0.1, 0.2, 0.3])
    assert model.framing.resize == 128 and model.network.mean.flatten().tolist() == pytest.approx([0.485, 0.456, 0.406])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (40, 48), "mean": 0.3, "std": [0.1, 0.2, 0.3], "labels": list("abcdef"), "precision": "fp32"},
        {"preprocessing": Preprocessing((24, 32), (30, 40), "bicubic", torch.ones(3) / 2), "std": 1},
    ],
)
def test_a_classifiers_arguments_make_it_again(tiny_cnn_folder, options):
    model = load(tiny_cnn_folder, **options)
    again = load(model.name, **json.loads(json.dumps(model.arguments)))
    assert (again.stamp, again.labels, again.arguments) == (model.stamp, model.labels, model.arguments)
    assert options.keys() <= model.arguments.keys()
    assert model.restricted([0, 1]).arguments is None and load(small_module()).arguments is None


def save_vit(folder, head=True, processor=True, **settings):
    layers = {"image_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(intermediate_size=16, patch_size=8, initializer_range=0.2, **layers, **settings)
    module = (transformers.ViTForImageClassification if head else transformers.ViTModel)(config).eval()
    module.save_pretrained(folder)
    if processor:
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return module


def test_a_transformers_vit_takes_another_size(tmp_path):
    module, pixels = save_vit(tmp_path), torch.rand(2, 3, 48, 40)
    model = load(tmp_path, size=(48, 40))
    assert model.framing.size == model.framing.resize == (48, 40)
    assert_close(model(pixels), module(2 * pixels - 1, interpolate_pos_encoding=True).logits)


def test_a_trainers_checkpoint_without_a_processor_says_what_it_assumes(tmp_path):
    module, pixels = save_vit(tmp_path, processor=False), torch.rand(2, 3, 32, 32)
    assert load(tmp_path).framing.size == (32, 32)
    with pytest.warns(StablettaWarning, match="this is assumed: ImageNet's mean and std.*--mean"):
        stabletta.predict(Image.new("RGB", (32, 32)), load(tmp_path))
    assert_close(load(tmp_path, mean=0.5, std=0.5)(pixels), module(2 * pixels - 1).logits)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"problem_type": "multi_label_classification"}, "multi-label"),
        ({"problem_type": "regression", "num_labels": 1}, "regression"),
        ({"head": False}, "no trained classification head"),
    ],
)
def test_a_transformers_model_that_picks_no_class_is_refused(tmp_path, settings, cause):
    save_vit(tmp_path, **settings)
    with pytest.raises(StablettaError, match=cause):
        load(tmp_path)


def test_a_transformers_model_with_a_background_class_lines_up_with_imagenet(tmp_path):
    names = ["background", *stabletta.core.labels.imagenet_labels().names]
    module, pixels = save_vit(tmp_path, id2label=dict(enumerate(names))), torch.rand(2, 3, 32, 32)
    model = load(tmp_path)
    assert_close(model(pixels), module(2 * pixels - 1).logits[:, 1:])
    assert model.labels.find("n01443537") == model.labels.find("goldfish") == model.labels.find("1") == 1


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
        ("runs/best.pth", "no model at"),
        ("torchvision/resnet51", "Try torchvision/resnet50"),
        ("torchvision/resnet50.V9", "Choose from: IMAGENET1K_V1"),
    ],
)
def test_an_unknown_model_gets_one_line_of_advice(name, advice):
    with pytest.raises(StablettaError, match=rf"^.*{advice}.*\Z"):
        load(name)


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
        (small_module(), {"labels": "abc"}, "a list of class names"),
        (small_module(), {"size": (1, 2, 3)}, "height and the width"),
        (small_module(), {"size": 0}, "size must be a whole number"),
        (small_module(), {"mean": [123.7, 116.3, 103.5]}, "divide them by 255"),
        (small_module(), {"std": 0}, "above 0"),
        (small_module(), {"std": "wide"}, "one number, or three"),
        (nn.Linear(5, 5), {}, "fails on a 224 x 224"),
        (small_module(), {"precision": "int8"}, "fp32 only"),
        (small_module(), {"micro_batch": 0}, "micro-batch"),
    ],
)
def test_unusable_modules_and_settings_are_named(module, options, cause):
    with pytest.raises(StablettaError, match=cause):
        load(module, **options)

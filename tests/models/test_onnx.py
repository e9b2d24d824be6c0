import json
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.testing import assert_close

import stabletta
from stabletta import StablettaError, StablettaWarning
from tests.models.oracles import Then, assert_same_answer, load

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

RAW = {"mean": 0, "std": 1}


def body(outputs=4, *ending, channels=3):
    layers = nn.Conv2d(channels, 6, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, outputs)
    return nn.Sequential(*layers, *ending).eval().requires_grad_(False)


@pytest.fixture
def export(tmp_path):
    def write(module, example=None, free=(0,), metadata=None, opset=17):
        path, axes = tmp_path / "model.onnx", {"x": {axis: f"axis{axis}" for axis in free}}
        example = torch.rand(1, 3, 14, 14) if example is None else example
        torch.onnx.export(
            module, (example,), path, input_names=["x"], dynamic_axes=axes, opset_version=opset, dynamo=False
        )
        graph = onnx.load(path)
        onnx.helper.set_model_props(graph, metadata or {})
        onnx.save(graph, path)
        return path

    return write


@pytest.mark.parametrize(("batch", "free"), [(1, (0,)), (1, ()), (3, ()), (1, (0, 2, 3))])
def test_any_batch_gives_the_logits_and_features_of_the_module(export, batch, free):
    module, pixels = body(), torch.rand(7, 3, 14, 14)
    model = load(export(module, pixels[:batch], free), size=14, **RAW)
    assert_close(model(pixels), module(pixels))
    assert_close(model.outputs(pixels).features, module[:-1](pixels))
    assert_close(model.restricted([3, 1])(pixels), module(pixels)[:, [3, 1]])
    assert model.resizable == (2 in free) and model.engine().name == "openvino-onnx-fp32"
    assert (model.gflops, model.parameter_count) == (load(module, size=14).gflops, load(module).parameter_count)


def test_a_vit_gives_its_pre_logits_as_features(export):
    module, pixels = timm.create_model("test_vit", img_size=32, num_classes=3).eval(), torch.rand(3, 3, 32, 32)
    outputs = load(export(module, pixels[:2]), **RAW).outputs(pixels)
    assert_close(outputs.logits, module(pixels))
    assert_close(outputs.features, module.forward_head(module.forward_features(pixels), pre_logits=True))


def test_a_picture_gets_the_answer_of_onnxruntime_after_the_classic_preprocessing(export, paint):
    path, picture, steps = export(body()), paint("red", 0, (40, 30)), torchvision.transforms
    normalise = steps.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    pixels = steps.Compose([steps.Resize(16), steps.CenterCrop(14), steps.ToTensor(), normalise])(picture)[None]
    (logits,) = onnxruntime.InferenceSession(path).run(None, {"x": pixels.numpy()})
    assert_same_answer(stabletta.load(path), picture, torch.from_numpy(logits))


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(1), Then(lambda x: (x.softmax(1) + x.softmax(1)) / 2)])
def test_a_graph_keeps_its_own_probabilities(export, ending, opset):
    module, pixels = body(4, ending), torch.rand(2, 3, 14, 14)
    assert_close(load(export(module, opset=opset), **RAW)(pixels).softmax(1), module[:-1](pixels).softmax(1))


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid(), Then(lambda x: x.sigmoid().flatten())])
def test_one_output_and_one_channel(export, ending):
    module, pixels = body(1, ending, channels=1), torch.rand(2, 3, 14, 14)
    model = load(export(module, torch.rand(1, 1, 14, 14)), **RAW)
    expected = module[:-1](torchvision.transforms.functional.rgb_to_grayscale(pixels)).sigmoid()
    assert_close(model(pixels).softmax(1)[:, 1:], expected, atol=1e-4, rtol=0)


def test_channels_last_bytes_and_half_precision(export):
    module, levels = body(), torch.randint(256, (2, 3, 14, 12), dtype=torch.uint8)
    keras = nn.Sequential(Then(lambda x: x.permute(0, 3, 1, 2).float() / 255), module)
    assert_close(load(export(keras, levels.permute(0, 2, 3, 1)))(levels / 255), module(levels / 255))
    half = nn.Sequential(Then(lambda x: x.float()), module, Then(lambda x: x.half()))
    assert_close(load(export(half, levels.half()), **RAW)(levels / 255), module(levels / 255), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "metadata",
    [{"class_names": '["a", "\\u00e9", "c d"]'}, {"names": "{1: 'é', 0: 'a', 2: 'c d'}"}, {"labels": "a, é, c d"}],
)
def test_class_names_come_from_the_metadata(export, metadata):
    path = export(body(3), metadata=metadata)
    assert load(path).labels.names == ("a", "é", "c d") and load(path, labels=list("xyz")).labels[0] == "x"


def test_preprocessing_comes_from_the_metadata_or_from_transformers_files(export, tmp_path):
    recipe = {"size": [14, 14], "resize": 20, "interpolation": "bicubic", "mean": [0, 0, 0], "std": [1, 1, 1]}
    model = load(export(body(2), metadata={"preprocessing": json.dumps(recipe)}))
    assert (model.framing.resize, model.framing.interpolation, model.network.std.sum()) == (20, "bicubic", 3)
    transformers.ViTImageProcessor(size={"height": 14, "width": 14}).save_pretrained(tmp_path)
    transformers.ViTConfig(id2label={0: "no", 1: "yes"}).save_pretrained(tmp_path)
    model = load(export(body(2)))
    assert (model.framing.resize, model.network.mean.sum(), model.labels.names) == ((14, 14), 1.5, ("no", "yes"))


def test_the_fingerprint_follows_the_weights(export):
    module = body()
    assert load(export(module)).fingerprint == load(export(module)).fingerprint != load(export(body())).fingerprint


def test_methods_run_on_it_or_say_what_it_lacks(export, paint):
    module, pictures = body(), [paint("red", number) for number in range(8)]
    model, reference = load(export(module)), load(module, size=14)
    for method in ("stable", "batch-mean", "neighbours"):
        ours, theirs = (stabletta.predict(pictures, one, method)[0].log_probabilities for one in (model, reference))
        assert_close(ours, theirs, atol=1e-4, rtol=0)
    for method, lack in (("tent", "gradients"), ("feature-crop", "layers")):
        with pytest.raises(StablettaError, match=lack):
            stabletta.predict(pictures, model, method)
    assert "features" not in load(export(body(4, nn.Tanh()))).abilities


def test_what_is_wrong_with_a_file_is_named(export, tmp_path):
    broken = body()
    broken[0].weight[0] = np.nan
    for module, options, cause in [
        (broken, {}, "NaN"),
        (body(4, nn.Sigmoid()), {}, "multi-label"),
        (nn.Conv2d(3, 4, 3), {}, "no classifier"),
        (body(), {"size": 20}, "exported for 14 x 14"),
        (body(), {"precision": "int8", "backend": "auto"}, "not quantised"),
        (body(), {"labels": ["a", "b"]}, "4 outputs but 2"),
    ]:
        with pytest.raises(StablettaError, match=cause):
            load(export(module), **options)
    with pytest.raises(StablettaError, match="one input, a batch of images"):
        load(export(nn.Linear(3, 3), torch.rand(1, 3)))
    (tmp_path / "model.onnx").write_text("<html>Sign in to download</html>")
    with pytest.raises(StablettaError, match=r"^Cannot load .*model\.onnx.*\Z"):
        load(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("metadata", "prepare"),
    [
        (
            {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"},
            lambda x: 255 * x.flip(1),
        ),
        ({"image.bitmappixelformat": "RGB8", "image.nominalpixelrange": "normalized_1_1"}, lambda x: 2 * x - 1),
        ({"Image.NominalPixelRange": "NominalRange_16_235"}, lambda x: 16 + 219 * x),
        (
            {"Image.NominalPixelRange": "Normalized_0_1", "CustomVision.Preprocess.NormalizeStd": "[0.5, 0.5, 0.25]"},
            lambda x: x / torch.tensor([0.5, 0.5, 0.25]).view(3, 1, 1),
        ),
    ],
)
def test_image_metadata_is_obeyed(export, metadata, prepare):
    module, pixels = body(), torch.rand(2, 3, 14, 14)
    model = load(export(module, metadata=metadata))
    assert_close(model(pixels), module(prepare(pixels)), atol=1e-3, rtol=1e-4)
    assert "values" not in model.assumed and "framing" in model.assumed


def test_sizes_and_framings_are_read_where_a_free_graph_states_them(export, tmp_path):
    def framing(**metadata):
        found = load(export(body(), free=(0, 2, 3), metadata=metadata))
        assert "framing" not in found.assumed
        return found.framing.size, found.framing.resize

    assert framing(author="Ultralytics", task="classify", imgsz="[40, 40]") == ((40, 40), 40)
    assert framing(author="Ultralytics", imgsz="[40, 24]") == ((40, 24), (40, 24))
    with pytest.raises(StablettaError, match="task 'detect'"):
        framing(author="Ultralytics", task="detect")
    stated = {"TargetHeight": "30", "TargetWidth": "30", "CropMethod": "FullImageShorterSide"}
    properties = {f"CustomVision.Preprocess.{key}": value for key, value in stated.items()}
    (tmp_path / "metadata_properties.json").write_text(json.dumps(properties))
    assert framing() == ((30, 30), 30)
    recipe = {"input_size": [3, 18, 18], "crop_pct": 0.9, "interpolation": "bicubic", "mean": [0] * 3, "std": [1] * 3}
    config = {"architecture": "resnet18", "label_names": list("wxyz"), "pretrained_cfg": recipe}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert framing() == ((18, 18), 20) and load(tmp_path / "model.onnx").labels.names == tuple("wxyz")


@pytest.mark.parametrize(
    "outputs",
    [
        lambda features, scores: (features, scores),
        lambda features, scores: (scores.argmax(1), features / features.norm(dim=1, keepdim=True), scores.softmax(1)),
        lambda features, scores: (*scores.topk(2), scores),
    ],
)
def test_the_class_scores_are_found_among_several_outputs(export, outputs):
    module, pixels = body(), torch.rand(2, 3, 14, 14)
    several = nn.Sequential(module[:-1], Then(lambda features: outputs(features, module[-1](features))))
    assert_close(load(export(several), **RAW)(pixels), module(pixels))


def test_two_heads_are_told_apart_by_the_class_names_or_the_flag(export):
    module, other, pixels = body(), nn.Linear(6, 3).requires_grad_(False), torch.rand(2, 3, 14, 14)
    path = export(nn.Sequential(module[:-1], Then(lambda features: (other(features), module[-1](features)))))
    first, second = (output.name for output in onnx.load(path).graph.output)
    with pytest.raises(StablettaError, match=rf"{first} \(3 values\), {second} \(4 values\)\? Name it with --output"):
        load(path)
    with pytest.raises(StablettaError, match=f"no output 'y'. Its outputs are {first}"):
        load(path, output="y")
    assert_close(load(path, labels=list("abcd"), **RAW)(pixels), module(pixels))
    picked = load(path, output=first, **RAW)
    assert_close(load(path, **picked.arguments)(pixels), other(module[:-1](pixels)))


def folder_of(paint, names, root):
    for number, name in enumerate(names):
        (root / "set" / name).mkdir(parents=True)
        paint("red", number).save(root / "set" / name / "1.png")
    return root / "set"


@pytest.mark.parametrize("by_scikit_learn", [False, True])
def test_a_zipmap_gives_its_scores_and_its_class_names(export, by_scikit_learn, paint, tmp_path):
    module, pixels, names = body(3), torch.rand(2, 3, 14, 14), ["cat", "dog", "é"]
    path = export(module[:-1] if by_scikit_learn else nn.Sequential(module, nn.Softmax(1)))
    model, node = onnx.load(path), partial(onnx.helper.make_node, domain="ai.onnx.ml", classlabels_strings=names)
    scores = model.graph.output.pop().name
    if by_scikit_learn:
        weights = {"coefficients": module[-1].weight.flatten().tolist(), "intercepts": module[-1].bias.tolist()}
        model.graph.node.append(node("LinearClassifier", [scores], ["label", "p"], post_transform="SOFTMAX", **weights))
        model.graph.output.append(onnx.helper.make_tensor_value_info("label", onnx.TensorProto.STRING, [None]))
    model.graph.node.append(node("ZipMap", ["p" if by_scikit_learn else scores], ["by_class"]))
    number = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    maps = onnx.helper.make_sequence_type_proto(onnx.helper.make_map_type_proto(onnx.TensorProto.STRING, number))
    model.graph.output.append(onnx.helper.make_value_info("by_class", maps))
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, path)
    assert stabletta.evaluate(folder_of(paint, names, tmp_path), load(path, **RAW), "mirror", workers=0).report()
    theirs, loaded = onnxruntime.InferenceSession(path).run(["by_class"], {"x": pixels.numpy()})[0], load(path, **RAW)
    assert_close(
        loaded(pixels).softmax(1), torch.tensor([[row[name] for name in loaded.labels.names] for row in theirs])
    )


def test_weights_in_a_second_file_are_read_but_never_from_elsewhere(export, tmp_path):
    module, pixels = body(), torch.rand(2, 3, 14, 14)
    path = export(module)
    whole = load(path).fingerprint
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert_close(load(path, **RAW)(pixels), module(pixels))
    assert load(path).fingerprint == whole
    (tmp_path / "w.bin").unlink()
    with pytest.raises(StablettaError, match=r"keeps its weights in w\.bin, which is not beside it"):
        load(path)
    path.write_bytes(path.read_bytes().replace(b"w.bin", b"../wb"))
    with pytest.raises(StablettaError, match="outside its folder"):
        load(path)


def test_a_graph_that_no_runtime_takes_keeps_the_cause(export):
    model = onnx.load(path := export(body()))
    model.graph.node[1].op_type = "MyActivation"
    onnx.save(model, path)
    with pytest.raises(StablettaError, match=r"OpenVINO says: .*MyActivation.*ONNX Runtime says: .*MyActivation.*\Z"):
        load(path)


@pytest.mark.parametrize("rescale", [lambda x: x / 255, lambda x: x * (1 / 127.5) - 1])
def test_a_graph_that_rescales_for_itself_gets_levels_from_the_first_photo_on(export, paint, rescale):
    module, picture = body(), paint("red", 0, (16, 16))
    keras = nn.Sequential(Then(lambda x: rescale(x).permute(0, 3, 1, 2)), module)
    levels = torch.from_numpy(np.array(picture))[None, 1:-1, 1:-1].float()
    with pytest.warns(StablettaWarning, match=r"takes pixels in 0\.\.255.*--mean 0 --std 0\.003922"):
        assert_same_answer(load(export(keras, levels)), picture, keras(levels))

"""The CUDA paths against the CPU's, with random weights and without gradio."""

import json

import pytest
import timm
import torch

import stabletta
from benchmarks import training
from stabletta.cli import main
from stabletta.core import choices
from stabletta.core.paths import example_photos
from stabletta.imaging.framing import Batch
from stabletta.inference.pipeline import Pipeline
from stabletta.methods.chain import Chain
from stabletta.methods.experts import Experts, Views
from stabletta.methods.table import table
from stabletta.models.passes import Passes

pytestmark = pytest.mark.cuda


def relative_error(actual, expected):
    return float((actual.cpu() - expected.cpu()).norm() / expected.norm())


@pytest.fixture(scope="module")
def pictures():
    return [stabletta.load_image(path) for path in example_photos()]


@pytest.mark.parametrize("architecture", ["resnet18", "vit_tiny_patch16_224"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.005), ("auto", 0.01), ("bf16", 0.06)])
def test_engines_match_the_cpu_at_every_batch_size(pictures, architecture, precision, tolerance):
    module = timm.create_model(architecture)
    cpu, gpu = stabletta.load(module, device="cpu", backend="eager"), stabletta.load(module, precision=precision)
    pixels = Batch.cut(pictures, [cpu.framing]).pixels(cpu.framing)
    expected = cpu(pixels)
    assert gpu.engine().name == f"torch-cuda-{precision.replace('auto', 'fp16')}-graphs"
    # All are kept before any is checked: a replay must not overwrite an earlier result.
    results = {count: gpu(pixels[-count:]) for count in (1, 3, 4, 14, 13)}
    for count, logits in results.items():
        assert relative_error(logits, expected[-count:]) < tolerance
    assert relative_error(gpu(pixels.repeat(20, 1, 1, 1)), expected.repeat(20, 1)) < tolerance


@pytest.mark.parametrize("policy", ["stable", *choices.STANDARD_POLICIES])
def test_views_are_the_same_on_both_devices(tiny_cnn, tiny_cnn_folder, pictures, policy):
    batch, views = Batch.cut(pictures, [tiny_cnn.framing]), Views(policy, "batch")
    cpu, gpu = (
        Experts(model, Passes(batch), views).render(range(8))[:]
        for model in (tiny_cnn, stabletta.load(tiny_cnn_folder))
    )
    assert gpu.is_cuda
    assert ((gpu.cpu() - cpu).abs() > 1e-5).float().mean() < 1e-3


@pytest.mark.parametrize("name", ["stable", "tta", "scales", "feature-crop", "batch-mean"])
def test_methods_never_wait_for_the_gpu(tiny_cnn_folder, pictures, name):
    pipeline = Pipeline(stabletta.load(tiny_cnn_folder), Chain.parse(name, {"partner": "batch"}))
    batch = Batch.cut(pictures, pipeline.framings).pin_memory()
    expected = pipeline(Passes(batch)).outputs.logits
    torch.cuda.set_sync_debug_mode("error")
    try:
        again = pipeline(Passes(batch)).outputs.logits
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(again, expected)


def test_running_out_of_memory_halves_the_micro_batch(pictures):
    model = stabletta.load(timm.create_model("resnet18"), micro_batch=1024, backend="eager")
    expected = stabletta.predict(pictures[0], model, "stable", n=1024).log_probabilities
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**30) / torch.cuda.mem_get_info()[1])
    try:
        with pytest.warns(stabletta.StablettaWarning, match="out of memory"):
            actual = stabletta.predict(pictures[0], model, "stable", n=1024).log_probabilities
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert model.micro_batch < 1024
    assert relative_error(actual, expected) < 0.01


def test_tent_state_moves_between_devices(tiny_cnn, tiny_cnn_folder, class_folders):
    photos = sorted(class_folders.glob("*/*.png"))[::3]
    gpu = stabletta.Tent(stabletta.load(tiny_cnn_folder), guard=False)
    gpu.step(photos)
    cpu = stabletta.Tent(tiny_cnn, state=gpu.state)
    assert relative_error(gpu.step(photos).logits, cpu.step(photos).logits) < 0.01


def test_eval_agrees_with_the_cpu(tiny_cnn_folder, tiny_vit_folder, class_folders, tmp_path):
    runs = {}
    for device in ("cpu", "cuda"):
        command = f"eval {class_folders} --out {tmp_path / device} --model {tiny_vit_folder} --small {tiny_cnn_folder}"
        command += f" --method {','.join(table())} --partner batch --corruption clean,contrast --severity 1"
        with pytest.raises(SystemExit) as stop:
            main([*command.split(), "--device", device, "--workers", "2", "--precision", "fp32"])
        assert not stop.value.code
        runs[device] = json.loads((tmp_path / device / "summary.json").read_text())["runs"]
    assert [run["nll"] for run in runs["cuda"]] == pytest.approx([run["nll"] for run in runs["cpu"]], abs=0.02)


def test_training_on_the_gpu_learns_its_pictures(pictures):
    torch.manual_seed(0)
    model = stabletta.load(timm.create_model("resnet18", num_classes=7), size=96)
    crops = Batch.cut(pictures[:7], [model.framing]).crops[model.framing].repeat(32, 1, 1, 1)
    half = training.Half(crops, torch.arange(len(crops)) % 7)
    predict = training.ours(model, torch.randn(7, 513) / 10, half, epochs=4)
    assert predict(crops[:7] / 255).argmax(1).tolist() == list(range(7))


def test_a_model_on_the_gpu_is_exported_and_stays_there(tmp_path):
    model = stabletta.load(timm.create_model("resnet18"), device="cuda")
    stabletta.export(stabletta.Recipe.of(Chain.parse("mirror(portable=true)"), model, {}), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size and next(model.network.parameters()).is_cuda

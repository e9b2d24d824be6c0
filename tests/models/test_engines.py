import subprocess
import sys
import threading

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

import stabletta
from stabletta import Preprocessing, StablettaWarning
from stabletta.imaging.framing import Batch
from stabletta.models.engines import openvino as engine
from stabletta.models.engines.conversion import FirstToken, Pointwise, rewrite_linear_layers
from stabletta.models.engines.pytorch import waits_for_device, with_folded_batch_norms


@pytest.fixture(scope="module")
def pixels(class_folders, tiny_cnn):
    pictures = map(stabletta.load_image, sorted(class_folders.rglob("*.png")))
    return Batch.cut(pictures, [tiny_cnn.framing]).pixels(tiny_cnn.framing)


@pytest.fixture
def conversions(monkeypatch, tmp_path):
    """Starts with an empty cache, and counts the models that are converted."""
    monkeypatch.setenv("STABLETTA_CACHE", str(tmp_path))
    calls, convert = [], engine.convert
    monkeypatch.setattr(engine, "convert", lambda *arguments: calls.append(1) or convert(*arguments))
    return calls


@pytest.mark.parametrize(("backend", "name"), [("auto", "openvino-fp32"), ("torch", "torch-cpu-fp32")])
@pytest.mark.parametrize("kind", ["tiny_cnn", "tiny_vit"])
def test_fast_engines_agree_with_the_module(request, pixels, kind, backend, name):
    eager = request.getfixturevalue(kind)
    model = stabletta.load(request.getfixturevalue(f"{kind}_folder"), device="cpu", backend=backend)
    pixels = pixels[:19, :, : eager.framing.size[0], : eager.framing.size[1]]
    assert_close(model(pixels), eager(pixels), atol=1e-3, rtol=0)
    assert_close(model.outputs(pixels).features, eager.outputs(pixels).features, atol=1e-3, rtol=0)
    assert_close(model.restricted([4, 1])(pixels), eager(pixels)[:, [4, 1]], atol=1e-3, rtol=0)
    assert model.engine().name == name
    assert_close(model.network.state_dict(), eager.network.state_dict(), atol=0, rtol=0)


def test_the_compiled_model_is_cached_and_a_damaged_one_is_rebuilt(tiny_cnn_folder, pixels, conversions, tmp_path):
    def logits():
        return stabletta.load(tiny_cnn_folder, device="cpu")(pixels)

    first = logits()
    assert torch.equal(logits(), first) and len(conversions) == 1
    (blob,) = tmp_path.rglob("*.blob")
    blob.write_bytes(blob.read_bytes()[:-100])
    assert torch.equal(logits(), first) and len(conversions) == 2
    assert torch.equal(logits(), first) and len(conversions) == 2


def test_an_unwritable_cache_is_only_a_notice(tiny_cnn_folder, conversions, tmp_path):
    (tmp_path / "compiled").touch()
    with pytest.warns(StablettaWarning, match="not cached"):
        assert stabletta.load(tiny_cnn_folder, device="cpu").engine().name == "openvino-fp32"


def test_a_model_that_traces_wrongly_falls_back_with_a_notice(pixels):
    class Dynamic(nn.Module):
        def forward(self, pixels):
            return torch.from_numpy(pixels.mean((2, 3)).numpy().copy())

    model = stabletta.load(Dynamic(), preprocessing=Preprocessing(32), device="cpu")
    with pytest.warns(StablettaWarning, match="OpenVINO cannot run this model"):
        assert_close(model(pixels), model.network(pixels))
    assert model.engine().name == "torch-cpu-fp32"


@pytest.mark.parametrize("kind", ["tiny_cnn", "tiny_vit"])
def test_int8_keeps_nearly_every_answer(request, kind, class_folders, pixels, capsys):
    photos, eager = sorted(class_folders.rglob("*.png"))[::3], request.getfixturevalue(kind)
    model = stabletta.load(
        request.getfixturevalue(f"{kind}_folder"), device="cpu", precision="int8", calibration=photos
    )
    pixels = pixels[..., : eager.framing.size[0], : eager.framing.size[1]]
    logits, exact = model(pixels), eager(pixels)
    assert model.engine().name == "openvino-int8" and not capsys.readouterr().out
    assert (logits.argmax(-1) == exact.argmax(-1)).float().mean() > 0.9 and (logits - exact).abs().max() > 1e-3


@pytest.mark.parametrize(("shape", "bias"), [((2, 5), True), ((2, 3, 5), False), ((2, 3, 4, 5), True)])
def test_a_linear_layer_as_a_convolution_is_the_same_function(shape, bias):
    layer, tokens = nn.Linear(5, 7, bias), torch.randn(shape)
    assert_close(Pointwise(layer)(tokens), layer(tokens))


@pytest.mark.parametrize(
    ("pooling", "narrowed"),
    [("token", ["blocks.1.attn.proj", "blocks.1.mlp.fc1", "blocks.1.mlp.fc2"]), ("avg", []), ("max", [])],
)
def test_only_layers_whose_other_tokens_go_unread_are_narrowed(pooling, narrowed):
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 12, "depth": 2, "num_heads": 2}
    model = timm.create_model("vit_tiny_patch16_224", global_pool=pooling, **shape).eval().requires_grad_(False)
    pixels = torch.rand(3, 3, 32, 32, generator=torch.Generator())
    expected = model(pixels)
    with torch.inference_mode():
        rewrite_linear_layers(model, pixels[:1], as_convolutions=False)
    assert [name for name, layer in model.named_modules() if isinstance(layer, FirstToken)] == narrowed
    assert_close(model(pixels), expected)


def test_running_out_of_memory_halves_the_micro_batch(tiny_cnn, tiny_cnn_folder, pixels):
    def scarce(_, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError

    model, room = stabletta.load(tiny_cnn_folder, device="cpu", backend="eager", micro_batch=32), 5
    model.network.register_forward_pre_hook(scarce)
    with pytest.warns(StablettaWarning, match="micro-batch is now"):
        assert_close(model(pixels), tiny_cnn(pixels), atol=1e-4, rtol=0)
    assert model.micro_batch == 4
    room = 0
    with pytest.warns(StablettaWarning), pytest.raises(torch.OutOfMemoryError):
        model(pixels)


def test_freeing_engines_out_of_order_leaves_signals_deliverable():
    script = """
import gc, signal, stabletta
from torch import nn
signal.signal(signal.SIGUSR1, lambda *_: print("delivered"))
module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 2))
models = [stabletta.load(module, size=8, device="cpu") for _ in range(3)]
assert all(model.engine().name == "openvino-fp32" for model in models)
while models:
    del models[0]
    gc.collect()
    signal.raise_signal(signal.SIGUSR1)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["delivered"] * 3


def test_batch_norms_are_folded_unless_a_convolutions_output_is_read_elsewhere(tiny_cnn, pixels):
    class Shortcut(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
            self.norm.running_mean.fill_(3)

        def forward(self, pixels):
            maps = self.conv(pixels)
            return (self.norm(maps) + maps).mean((2, 3))

    shortcut = stabletta.load(Shortcut(), preprocessing=Preprocessing(32), device="cpu", backend="eager")
    for model, left in ((tiny_cnn, 0), (shortcut, 1)):
        folded = with_folded_batch_norms(model.network, pixels[:2])
        assert sum(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules()) == left
        assert_close(folded(pixels), model(pixels), atol=1e-4, rtol=0)


@pytest.mark.parametrize("backend", ["torch", "openvino"])
def test_preparing_one_model_does_not_disturb_another_thread(tiny_cnn_folder, tiny_vit, pixels, conversions, backend):
    """In the middle of every pass that prepares the model, another thread runs another one."""
    small, answers = pixels[:2, :, :24, :24], []
    expected = tiny_vit(small)

    def interrupt(*_):
        visitor = threading.Thread(target=lambda: answers.append(tiny_vit(small)))
        visitor.start()
        visitor.join()
        started.append(visitor)

    model, started = stabletta.load(tiny_cnn_folder, device="cpu", backend=backend), []
    model.network.model.act1.forward = lambda maps: interrupt() or maps.relu()
    assert model.engine().name.startswith(backend) and model.gflops > 0
    assert len(answers) == len(started) > 2
    # torch.export turns oneDNN off for the whole process while it traces, which changes last digits.
    rounding = 0 if hasattr(torch.jit, "trace") else 1e-5
    assert_close(answers, [expected] * len(answers), atol=rounding, rtol=0)


@pytest.mark.parametrize(
    ("work", "waits"),
    [
        (lambda pixels: pixels.flatten(1)[:, torch.arange(3)].softmax(1) * 2, False),
        (lambda pixels: pixels * pixels.max().item(), True),
        (lambda pixels: pixels if pixels.sum() > 0 else -pixels, True),
        (lambda pixels: pixels[pixels > 0], True),
        (lambda pixels: pixels.to("meta"), True),
    ],
)
def test_a_model_that_reads_values_back_is_told_from_one_that_does_not(work, waits, pixels, tiny_cnn):
    assert waits_for_device(work, pixels) is waits
    assert not waits_for_device(tiny_cnn.network, pixels)

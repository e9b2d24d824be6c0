"""Each method against its definition, written out on the bare module. TENT and `coherent` have files of their own."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.special import softmax
from torch.testing import assert_close
from torchvision.transforms.v2 import functional as transforms

import stabletta
from stabletta.inference.set_stages import finish
from stabletta.methods.chain import Chain
from stabletta.methods.set_stage import neighbours
from stabletta.models.outputs import Outputs


@pytest.fixture(scope="module")
def pictures(paint):
    return [paint(name, number) for number in range(3) for name in ("red", "green", "blue", "yellow", "teal", "purple")]


def cut(pictures, resize, size, flip=False):
    crops = [transforms.center_crop(transforms.resize(picture, resize), size) for picture in pictures]
    pixels = torch.stack([transforms.pil_to_tensor(crop) for crop in crops]) / 127.5 - 1
    return pixels.flip(-1) if flip else pixels


def answers(pictures, model, method, **options):
    return torch.stack([one.log_probabilities for one in stabletta.predict(pictures, model, method, **options)])


VIEWS = {
    "plain": [(32, 32)],
    "four-views": [(32, 32), (32, 32, True), (43, 32), ((32, 32), 32)],
    "auto": [(32, 32), (32, 32, True), (43, 32), ((32, 32), 32)],
    "scales": [(32, 32), (41, 41, True), (37, 37, True), (46, 46)],
}


@pytest.mark.parametrize("method", VIEWS)
def test_fixed_views_average_their_logits(tiny_cnn, pictures, method):
    logits = torch.stack([tiny_cnn.network.model(cut(pictures, *view)) for view in VIEWS[method]]).mean(0)
    assert_close(answers(pictures, tiny_cnn, method), logits.log_softmax(-1), atol=1e-4, rtol=0)


def test_three_views_average_their_probabilities(tiny_cnn, pictures):
    views = (32, 32), (43, 32, True), ((32, 32), 32, True)
    shares = torch.stack([tiny_cnn.network.model(cut(pictures, *view)).softmax(-1) for view in views]).mean(0)
    assert_close(answers(pictures, tiny_cnn, "three-views").exp(), shares, atol=1e-4, rtol=0)


def test_after_batch_statistics_every_view_is_normalised_by_the_usual_crops(tiny_cnn, pictures):
    module = copy.deepcopy(tiny_cnn.network.model).train()
    layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    seen = {}
    hooks = [one.register_forward_pre_hook(lambda layer, inputs: seen.update({layer: inputs[0]})) for one in layers]
    module(cut(pictures, 32, 32))
    for layer, hook in zip(layers, hooks, strict=True):
        hook.remove()
        layer.running_mean, layer.running_var = seen[layer].mean((0, 2, 3)), seen[layer].var((0, 2, 3), correction=0)
    logits = torch.stack([module.eval()(cut(pictures, *view)) for view in VIEWS["scales"]]).mean(0)
    assert_close(
        answers(pictures, tiny_cnn, "batch-stats+scales", batch_size=18), logits.log_softmax(-1), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("pair", [False, True])
def test_views_after_tent_see_the_weights_before_that_batchs_update(tiny_cnn, tiny_vit, pictures, pair):
    model, settings = (
        stabletta.load_duo(tiny_cnn, tiny_vit, (1, 2)) if pair else tiny_cnn,
        {"rate": 0.05, "guard": False},
    )
    alone, chained = (
        answers(pictures * 2, model, method, batch_size=12, **settings) for method in ("tent", "tent+mirror")
    )
    control, mirrored = (
        answers(pictures * 2, model, one, batch_size=12) for one in ("batch-stats", "batch-stats+mirror")
    )
    assert_close(chained[:12], mirrored[:12], atol=1e-3, rtol=0)
    assert (alone - control)[12:].abs().max() > 0.05 < (chained - mirrored)[12:].abs().max()


def test_auto_works_on_a_fixed_input_a_strip_and_a_dot(tiny_vit):
    odd = [Image.new("RGB", size, (200, 40, 40)) for size in ((1, 1), (2000, 5), (24, 24))]
    assert [(one.label, one.method, one.passes) for one in stabletta.predict(odd, tiny_vit)] == [
        ("red", "four-views", 4)
    ] * 3


def corrected(chain, logits, features=None, size=7):
    whole = Outputs(logits, logits[:, :0] if features is None else features)
    batches = (whole[at : at + size] for at in range(0, len(whole), size))
    return torch.cat([batch.logits for batch in finish(Chain.parse(chain), batches)])


def noisy(targets, classes, margin=5.0, seed=0):
    noise = torch.randn(len(targets), classes, generator=torch.Generator().manual_seed(seed))
    return 1.5 * noise + margin * torch.eye(classes)[targets]


def accuracy(logits, targets):
    return float((logits.argmax(-1) == targets).float().mean())


def test_centre_subtracts_the_mean_of_the_set_or_of_the_past():
    logits = noisy(torch.arange(60) % 5, 5)
    assert_close(corrected("centre(strength=0.5)", logits), logits - logits.mean(0) / 2)
    past = (logits.cumsum(0) - logits) / (torch.arange(60)[:, None] + 8)
    assert_close(corrected("centre(span=causal)", logits), logits - past)
    by_batch = corrected("centre(span=causal, strength=0)+centre(span=batch)", logits, size=30)
    assert_close(by_batch[30:], logits[30:] - logits[30:].mean(0))
    with pytest.warns(stabletta.StablettaWarning, match="at least 8"):
        assert corrected("centre", logits[:1]).equal(logits[:1])


@pytest.mark.parametrize(("count", "block"), [(50, 4096), (50, 10), (3, 4096), (1, 4096)])
def test_neighbours_average_over_mutual_nearest(monkeypatch, count, block):
    monkeypatch.setattr(neighbours, "_BLOCK", block)
    logits, features = noisy(torch.arange(count) % 5, 5), 4 + noisy(torch.arange(count) % 5, 9, seed=1)
    distances = cdist(*[(features - features.mean(0)).numpy()] * 2, "cosine") + 9 * np.eye(count)
    near = np.zeros((count, count))
    np.put_along_axis(near, distances.argsort(1)[:, : min(5, count - 1)], 1, 1)
    weights = np.eye(count) + near * near.T
    expected = weights @ softmax(logits.numpy(), 1) / weights.sum(1, keepdims=True)
    assert corrected("neighbours", logits, features).exp().numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("span", ["stream", "causal"])
def test_class_mix_helps_a_narrow_set_and_leaves_a_broad_one_alone(span):
    narrow, broad = torch.arange(600) % 4, torch.arange(600) % 100
    logits = noisy(narrow, 100, 6)
    assert accuracy(corrected(f"class-mix(span={span})", logits), narrow) > accuracy(logits, narrow) + 0.05
    logits = noisy(broad, 100, 6)
    assert corrected(f"class-mix(span={span})", logits).equal(logits)


def test_class_mix_weighs_sure_answers_by_their_counts():
    targets = torch.tensor([0] * 31 + [1] * 10 + [2])
    logits = 40 * torch.eye(100)[targets]
    weights = (corrected("class-mix", logits) - logits).exp()[-1]
    assert_close(weights[:4], 0.9 * 100 * torch.tensor([30, 9, 0, 0]) / 39 + 0.1, atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["centre", "class-mix", "neighbours"])
def test_a_live_answer_depends_on_the_past_alone_and_helps_where_it_should(method):
    targets = torch.randint(4, (400,), generator=torch.Generator().manual_seed(0))
    logits, features = noisy(targets, 200, 6.5), noisy(targets, 8, 12, seed=1)
    logits[:, 7] += 6 * (method == "centre")
    whole = corrected(f"{method}(span=causal)", logits, features)
    assert_close(corrected(f"{method}(span=causal)", logits[:150], features[:150], size=1), whole[:150])
    assert accuracy(whole, targets) > accuracy(logits, targets) + 0.03


@pytest.mark.parametrize("method", ["centre", "class-mix", "neighbours"])
def test_a_window_looks_exactly_so_far_ahead(method):
    targets = torch.randint(4, (300,), generator=torch.Generator().manual_seed(0))
    logits, features = noisy(targets, 200, 6.5), noisy(targets, 8, 12, seed=1)
    whole = corrected(f"{method}(span=window:40)", logits, features)
    cut = corrected(f"{method}(span=window:40)", logits[:200], features[:200], size=1)
    assert_close(cut[:160], whole[:160])
    assert not torch.allclose(cut[160:], whole[160:200], atol=1e-3)


def test_neighbours_in_a_stream_longer_than_its_memory(monkeypatch):
    """Pictures come in pairs that are alike, so each one's only mutual neighbour is its partner."""
    monkeypatch.setattr(neighbours, "LIVE_HORIZON", 20)
    features = torch.randn(50, 64, generator=torch.Generator().manual_seed(0)).repeat_interleave(2, 0)
    logits = noisy(torch.arange(100) % 5, 5)
    expected = logits.softmax(1).view(50, 2, 5).mean(1).repeat_interleave(2, 0)
    assert_close(corrected("neighbours(nearest=1, span=window:1)", logits, features).exp()[12:], expected[12:])


@pytest.mark.parametrize("method", ["centre", "class-mix", "neighbours"])
def test_a_batch_from_another_device_is_worked_on_the_cpu(method, monkeypatch):
    """PyTorch's `meta` device stands in for a GPU. It holds no values, so the copy to the CPU is made up."""
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: torch.ones(self.shape))
    batch = Outputs(torch.empty(16, 5, device="meta"), torch.empty(16, 8, device="meta"))
    logits = Chain.parse(f"{method}(span=batch)").methods[0].correct(batch)
    assert (logits.device.type, logits.shape, logits.dtype) == ("meta", (16, 5), torch.float32)


def test_a_live_stage_answers_before_the_stream_ends():
    read = []

    def batches():
        while True:
            read.append(1)
            yield Outputs(torch.zeros(4, 3), torch.zeros(4, 0))

    assert len(
        next(finish(Chain.parse("centre+coherent+batch-mean", {"span": "causal"}), batches()))
    ) == 4 and read == [1]

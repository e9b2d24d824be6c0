"""SAR, DeYO and ROID against hand-computed cases, and against plain loops on a copy of the model."""

import copy
import math
from contextlib import contextmanager

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.distributions import Categorical
from torch.testing import assert_close

import stabletta
from stabletta.core.choices import MODES
from stabletta.imaging.framing import Batch
from stabletta.inference.pipeline import Pipeline, run_batch
from stabletta.methods.chain import Chain
from stabletta.methods.model_stage.deyo import Deyo, shuffle_patches
from stabletta.methods.model_stage.roid import Roid, jitter, likelihood_ratio, symmetric_cross_entropy
from stabletta.methods.model_stage.sar import Sar
from stabletta.models.normalisation import NORMS, top_norms

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


def binary(*chances):
    return torch.tensor([[chance, 1 - chance] for chance in chances]).log()


class Scripted:
    """A signal whose second pass is given, and which notes what the method does."""

    def __init__(self, method, logits, second):
        self.logits, self.second, self.memory = logits, second, method.first_memory(logits.shape[1])
        self.losses, self.moves = [], []
        method.learn(self)

    def again(self, rows=None, change=None):
        self.rows = rows
        return self.second if rows is None else self.second[rows]

    def gradients(self, loss):
        self.losses.append(float(loss))
        return [torch.tensor([3.0]), torch.tensor([4.0])]

    @contextmanager
    def shifted(self, shifts):
        self.shifts = torch.cat(shifts).tolist()
        yield

    def minimise(self, loss):
        self.descend(self.gradients(loss))

    def descend(self, gradients):
        self.moves.append("descend")

    def pull(self, share):
        self.moves.append(share)

    def reset(self):
        self.moves.append("reset")


# Of two classes, H is 0.0560 at p = 0.99, 0.1985 at 0.95, 0.2270 at 0.94, 0.3251 at 0.9 and 0.5004 at 0.8.
# 0.4 ln 2 = 0.2773 and 0.5 ln 2 = 0.3466.


def test_sar_filters_twice_and_climbs_by_its_radius():
    signal = Scripted(Sar(), binary(0.99, 0.95, 0.9), binary(0.94, 0.9, 0.99))
    assert signal.losses == pytest.approx([(0.0560 + 0.1985) / 2, 0.2270], abs=1e-4)
    assert signal.shifts == pytest.approx([0.03, 0.04]) and signal.moves == ["descend"]
    assert not Scripted(Sar(), binary(0.9), binary(0.99)).moves and not Scripted(Sar(), binary(0.99), binary(0.9)).moves


def test_sar_resets_when_its_running_loss_falls_under_a_fifth():
    signal = Scripted(Sar(), binary(0.94), binary(0.94))
    signal.second = binary(0.99)
    Sar().learn(signal)
    assert float(signal.memory) == pytest.approx(0.9 * 0.2270 + 0.1 * 0.0560, abs=1e-4) and "reset" not in signal.moves
    Sar().learn(signal)
    assert signal.moves[-1] == "reset" and signal.memory == Sar().first_memory(2)


def test_deyo_keeps_sure_images_that_shuffling_weakens():
    signal = Scripted(Deyo(), binary(0.99, 0.1, 0.95, 0.8), binary(0.49, 0.4, 0.8, 0.1))
    first = 0.0560 * (math.exp(0.2773 - 0.0560) + math.exp(0.5))
    second = 0.3251 * (math.exp(0.2773 - 0.3251) + math.exp(0.3))
    assert signal.rows.tolist() == [True, True, True, False]
    assert signal.losses == pytest.approx([(first + second) / 2], abs=1e-3)
    assert not Scripted(Deyo(), binary(0.99), binary(0.9)).moves


def test_roids_losses():
    assert likelihood_ratio(binary(0.8)).item() == pytest.approx(-0.6 * math.log(4), abs=1e-4)
    clipped = -0.99 * math.log(99) - 0.001 * math.log(0.001 / 0.999 + 1e-5)
    assert likelihood_ratio(binary(0.999)).item() == pytest.approx(clipped, abs=1e-4)
    assert symmetric_cross_entropy(binary(0.8), binary(0.5)).item() == pytest.approx((0.6931 + 0.9163) / 2, abs=1e-4)


def test_roid_weighs_by_diversity_and_certainty():
    # Cosines to the uniform mean: 1, 0.8575 and 0.7809. So diversity is 0, 0.6504 and 1; certainty 0, 0.5237 and 1.
    signal = Scripted(Roid(), binary(0.5, 0.8, 0.1), binary(0.5, 0.5, 0.5))
    second = math.exp(3 * 0.6504 * 0.5237) * (-0.6 * math.log(4) + (0.6931 + 0.9163) / 2)
    third = math.exp(3) * (-0.8 * math.log(9) + (0.6931 + 1.2040) / 2)
    assert signal.rows.tolist() == [False, True, True] and signal.moves == ["descend", 0.01]
    assert signal.losses == pytest.approx([(second + third) / 3], abs=2e-3)
    assert signal.memory.tolist() == pytest.approx([0.45 + 0.14 / 3, 0.45 + 0.16 / 3])


def test_roid_scales_logits_by_the_smoothed_prior():
    # The prior is (0.8, 0.2), and the smoothing 0.5 / 0.8.
    logits = binary(0.9, 0.7)
    assert_close(Roid().answer(logits), logits * torch.tensor([1.425, 0.825]) / 1.125)


def test_shuffling_moves_whole_patches_and_keeps_any_size():
    pixels = torch.arange(2 * 3 * 8 * 12.0).view(2, 3, 8, 12)
    shuffled = shuffle_patches(pixels, [1, 2], 0)

    def patches(image):
        return [patch.tolist() for row in image.split(2, 1) for patch in row.split(3, 2)]

    for before, after in zip(pixels, shuffled, strict=True):
        assert patches(after) != patches(before) and sorted(patches(after)) == sorted(patches(before))
    assert shuffle_patches(pixels[..., :3, :7], [1, 2], 0).shape == (2, 3, 3, 7)


@pytest.mark.parametrize("change", [shuffle_patches, jitter])
def test_a_view_depends_on_its_image_and_the_seed_alone(change):
    pixels = torch.rand(3, 3, 16, 20, generator=torch.Generator().manual_seed(0))
    views = change(pixels, [5, 6, 7], 0)
    assert views.shape == pixels.shape and 0 <= views.min() <= views.max() <= 1.0001
    assert change(pixels[2:], [7], 0).equal(views[2:]) and not change(pixels, [5, 6, 7], 1).equal(views)


@pytest.mark.parametrize(
    ("make", "top"),
    [
        (torchvision.models.resnet50, ("layer4",)),
        (lambda: timm.create_model("resnet50_gn"), ("layer4",)),
        (lambda: timm.create_model("vit_base_patch16_224"), ("blocks.9", "blocks.10", "blocks.11", "norm")),
        (lambda: nn.Sequential(nn.LayerNorm(3)), ()),
    ],
)
def test_the_frozen_top_is_the_papers(make, top):
    with torch.device("meta"):
        model = make()
    named = [layer for name, layer in model.named_modules() if isinstance(layer, NORMS) and name.startswith(top)]
    assert top_norms(model) == named


def batches_of(model, class_folders):
    photos, framings = sorted(class_folders.glob("*/*.png")), [member.framing for member in model.members]
    return [Batch.cut(map(stabletta.load_image, photos[start::4]), framings) for start in range(4)]


def plain_loop(model, frozen):
    network, parameters = copy.deepcopy(model.network), []
    for name, layer in network.model.named_modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean = layer.running_var = None
            parameters += [] if name.startswith(frozen) else list(layer.requires_grad_().parameters())
    return network, parameters, torch.optim.SGD(parameters, 0.05, momentum=0.9)


@pytest.fixture
def lenient(monkeypatch):
    """The tiny models are never very sure, and a colour survives shuffling, so the papers' filters keep nothing."""
    monkeypatch.setattr("stabletta.methods.adaptation.evidence._RELIABLE_ENTROPY", 0.7)
    monkeypatch.setattr("stabletta.methods.model_stage.deyo._MOST_ENTROPY", 0.7)
    monkeypatch.setattr("stabletta.methods.model_stage.deyo._LEAST_DROP", -1)


def test_sar_matches_a_plain_loop(tiny_cnn, class_folders, lenient):
    pipeline, limit = Pipeline(tiny_cnn, Chain.parse("sar(rate=0.05)")), 0.7 * math.log(6)
    network, parameters, optimizer = plain_loop(tiny_cnn, ("layer4",))
    start = nn.utils.parameters_to_vector(parameters).detach()
    for batch in batches_of(tiny_cnn, class_folders):
        pixels = batch.pixels(tiny_cnn.framing)
        logits = network(pixels)
        assert_close(run_batch([pipeline], batch)[0].outputs.logits, logits.detach(), atol=1e-3, rtol=0)
        first = Categorical(logits=logits).entropy()
        slope = nn.utils.parameters_to_vector(torch.autograd.grad(first[first < limit].mean(), parameters))
        before = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(before + 0.05 * slope / slope.norm(), parameters)
        second = Categorical(logits=network(pixels)).entropy()[first < limit]
        optimizer.zero_grad()
        second[second < limit].mean().backward()
        nn.utils.vector_to_parameters(before, parameters)
        optimizer.step()
    assert (nn.utils.parameters_to_vector(parameters) - start).abs().max() > 0.01


def test_roids_step_is_pulled_back_and_its_view_stays_out_of_the_streams_statistics(tiny_cnn, class_folders):
    batch = batches_of(tiny_cnn, class_folders)[0]
    roid, tent = (Pipeline(tiny_cnn, Chain.parse(name)) for name in ("roid(rate=0.05)", "tent(guard=off)"))
    run_batch([roid, tent], batch)
    state, source = roid.state.tensors, Pipeline(tiny_cnn, roid.chain).state.tensors
    moved = state["learned.large.affine"] - source["learned.large.affine"]
    assert_close(moved, -0.99 * 0.05 * state["learned.large.optimizer.affine.momentum_buffer"], atol=1e-6, rtol=1e-4)
    assert moved.abs().max() > 1e-3
    assert state["learned.large.moments"].equal(tent.state.tensors["learned.large.moments"])


@pytest.mark.parametrize(("name", "mode"), list(zip(["sar", "deyo", "roid"] * 2, MODES, strict=True)))
def test_a_mode_changes_the_members_that_it_names(tiny_cnn, tiny_vit, class_folders, name, mode, lenient):
    duo = stabletta.load_duo(tiny_cnn, tiny_vit, (1.0, 1.1))
    pipeline, batch = Pipeline(duo, Chain.parse(f"{name}(mode={mode})")), batches_of(duo, class_folders)[0]
    first, second = (run_batch([pipeline], batch)[0].step.members for _ in range(2))
    changed = [not before.equal(after) for before, after in zip(first, second, strict=True)]
    assert changed == ["small" not in mode, "large" not in mode]


@pytest.mark.parametrize("name", ["sar", "deyo", "roid"])
def test_single_images_give_finite_answers(tiny_cnn, class_folders, name):
    predictions = stabletta.predict(sorted(class_folders.glob("*/*0.png")), tiny_cnn, name, batch_size=1)
    assert all(one.log_probabilities.isfinite().all() for one in predictions)

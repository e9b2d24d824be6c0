import copy
import json

import pytest
import safetensors.torch
import torch
from torch import nn

import stabletta
from stabletta import AdaptationState, StablettaError, StablettaWarning, Tent
from stabletta.core.choices import MODES
from stabletta.imaging.framing import Batch
from stabletta.methods.adaptation.guard import Trend
from stabletta.methods.model_stage.adapt import Adapt
from stabletta.methods.model_stage.tent import TentMethod, reliable_entropy
from stabletta.models.passes import Passes

pytestmark = pytest.mark.filterwarnings("error::stabletta.StablettaWarning")


@pytest.fixture(scope="module")
def stream(class_folders):
    """Four batches that each hold all six classes."""
    photos = sorted(class_folders.glob("*/*.png"))
    return [photos[start::4] for start in range(4)]


@pytest.fixture(scope="module")
def duo(tiny_vit, tiny_cnn):
    return stabletta.load_duo(tiny_vit, tiny_cnn, (0.8, 1.3))


def normalised(model, photos):
    pixels = Batch.cut(map(stabletta.load_image, photos), [model.framing]).pixels(model.framing)
    return (pixels - 0.5) / 0.5


def entropy(logits):
    return torch.distributions.Categorical(logits=logits).entropy().mean()


def textbook(model, adapts):
    """TENT's usual set-up, on a copy."""
    module, parameters = copy.deepcopy(model.network.model).eval(), []
    for layer in module.modules():
        if adapts and isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            parameters += list(layer.requires_grad_().parameters())
            if isinstance(layer, nn.BatchNorm2d):
                layer.running_mean = layer.running_var = None
    return module, parameters


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_matches_a_plain_loop(duo, stream, mode):
    large, large_parameters = textbook(duo.large, mode not in ("small-anchor", "indep-small"))
    small, small_parameters = textbook(duo.small, mode not in ("large-anchor", "indep-large"))
    groups = [{"params": large_parameters, "lr": 0.02}, {"params": small_parameters, "lr": 0.05}]
    optimizer = torch.optim.SGD(groups, momentum=0.9)
    tent = Tent(duo, mode=mode, optimizer="sgd", rate=0.02, small_rate=0.05, guard=False)
    initial = tent.state.tensors
    for photos in stream:
        one, other = large(normalised(duo.large, photos)), small(normalised(duo.small, photos))
        together = (one / 0.8 + other / 1.3) / 2
        optimizer.zero_grad()
        (entropy(one) + entropy(other) if mode.startswith("indep") else entropy(together)).backward()
        optimizer.step()
        torch.testing.assert_close(tent.step(photos).logits, together.detach(), atol=1e-4, rtol=1e-4)
    final = tent.state.tensors
    for role, parameters in (("large", large_parameters), ("small", small_parameters)):
        name = f"learned.{role}.affine"
        assert (name in final) == bool(parameters)
        if parameters:
            assert not final[name].equal(initial[name])
            torch.testing.assert_close(final[name], nn.utils.parameters_to_vector(parameters), atol=1e-4, rtol=0)


def test_adam_on_one_model_matches_a_plain_loop(tiny_cnn, stream):
    module, parameters = textbook(tiny_cnn, True)
    optimizer, tent = torch.optim.Adam(parameters, 1e-2), Tent(tiny_cnn, rate=1e-2, guard=False)
    for photos in stream:
        logits = module(normalised(tiny_cnn, photos))
        optimizer.zero_grad()
        entropy(logits).backward()
        optimizer.step()
        torch.testing.assert_close(tent.step(photos).logits, logits.detach(), atol=1e-3, rtol=1e-3)


def test_a_users_group_norm_model_grows_confident_and_is_left_untouched():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.Dropout(), nn.Flatten(), nn.Linear(288, 5))
        pixels = torch.rand(12, 3, 8, 8)
    before = copy.deepcopy(module.state_dict())
    model = stabletta.load(module, preprocessing=stabletta.Preprocessing(8), device="cpu", backend="eager")
    tent = Tent(model, rate=0.05, guard=False)
    entropies = [entropy(tent.step(pixels).logits) for _ in range(5)]
    assert entropies == sorted(entropies, reverse=True) and entropies[-1] < entropies[0]
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)


def test_a_model_with_no_scales_and_a_tensor_with_no_batch_are_refused(tiny_cnn):
    with pytest.raises(StablettaError, match=r"not \[3, 32, 32\]"):
        Tent(tiny_cnn).step(torch.zeros(3, 32, 32))
    module = nn.Sequential(nn.BatchNorm2d(3, affine=False), nn.Flatten(), nn.Linear(192, 5))
    model = stabletta.load(module, preprocessing=stabletta.Preprocessing(8), device="cpu", backend="eager")
    with pytest.raises(StablettaError, match="scales to adapt"):
        Tent(model)


@pytest.mark.parametrize("method", [TentMethod(guard=False), Adapt()], ids=["tent", "adapt"])
def test_inference_mode_does_not_stop_the_learning(tiny_vit, stream, method):
    def learned():
        state = AdaptationState.of(tiny_vit, method, method.start(tiny_vit))
        for photos in stream:
            adapter, batch = state.resume(tiny_vit, method), Batch.cut(map(stabletta.load_image, photos), framings)
            adapter.step(Passes(Batch.fit(batch.pixels(tiny_vit.framing) / 2, framings)))
            state = AdaptationState.of(tiny_vit, method, adapter)
        return state.tensors

    framings = [tiny_vit.framing]
    with torch.inference_mode():
        inside = learned()
    assert any(name.endswith("exp_avg") for name in inside)
    torch.testing.assert_close(inside, learned())


def test_reset_restores_everything_and_the_model_never_changes(duo, stream):
    weights = [copy.deepcopy(member.network.state_dict()) for member in (duo.large, duo.small)]
    tent = Tent(duo, eta=True, guard=False)
    initial, first = tent.state.tensors, [tent.step(photos).logits for photos in stream]
    tent.reset()
    torch.testing.assert_close(tent.state.tensors, initial, atol=0, rtol=0)
    torch.testing.assert_close([tent.step(photos).logits for photos in stream], first, atol=0, rtol=0)
    torch.testing.assert_close(
        [member.network.state_dict() for member in (duo.large, duo.small)], weights, atol=0, rtol=0
    )


def test_a_saved_state_continues_bit_for_bit_and_serves_predict(duo, stream, tmp_path):
    tent = Tent(duo, mode="indep-duo", rate_scale=10, guard=False)
    for photos in stream[:2]:
        tent.step(photos)
    tent.state.save(tmp_path / "state.safetensors")
    photo = stream[3][0]
    adapted = stabletta.predict(photo, duo, state=tmp_path / "state.safetensors").log_probabilities
    torch.testing.assert_close(adapted, tent.predict(photo).logits[0].log_softmax(-1))
    assert not adapted.allclose(stabletta.predict(photo, duo).log_probabilities, atol=1e-3)
    resumed = Tent(duo, state=AdaptationState.load(tmp_path / "state.safetensors"))
    for photos in stream[2:]:
        assert resumed.step(photos).logits.equal(tent.step(photos).logits)


def test_a_state_for_other_weights_or_a_newer_format_is_refused(tiny_cnn, tiny_vit, tmp_path):
    with pytest.raises(StablettaError, match="was made for"):
        Tent(tiny_vit, state=Tent(tiny_cnn).state)
    safetensors.torch.save_file({}, tmp_path / "new.safetensors", {"stabletta": json.dumps({"format": 99})})
    with pytest.raises(StablettaError, match="newer stabletta"):
        AdaptationState.load(tmp_path / "new.safetensors")


def test_one_episodic_step_predicts_what_batch_stats_does(tiny_cnn, stream):
    episodic, control = Tent(tiny_cnn, episodic=True, guard=False), Tent(tiny_cnn, steps=0, guard=False)
    for photos in stream:
        torch.testing.assert_close(episodic.step(photos).logits, control.step(photos).logits)


@pytest.mark.parametrize("statistics", ["source", "batch"])
def test_a_frozen_member_uses_the_chosen_statistics(duo, stream, statistics):
    step = Tent(duo, mode="large-anchor", frozen_statistics=statistics, guard=False).step(stream[0])
    module, _ = textbook(duo.small, statistics == "batch")
    torch.testing.assert_close(step.members[1], module(normalised(duo.small, stream[0])), atol=1e-5, rtol=1e-5)


def test_eta_keeps_only_sure_and_novel_samples():
    logits = torch.zeros(3, 1000)
    logits[0, 0], logits[1, 1] = 9.0, 10.0
    entropies = torch.distributions.Categorical(logits=logits).entropy()
    weighted = entropies * (0.4 * torch.tensor(1000.0).log() - entropies).exp()
    recent = torch.zeros(1000)
    torch.testing.assert_close(reliable_entropy(logits[[0, 2]], recent), weighted[0])
    torch.testing.assert_close(reliable_entropy(logits, recent), weighted[1])
    assert reliable_entropy(logits, recent) is None


def test_one_image_gets_a_warning_and_the_source_statistics(tiny_cnn, stream):
    photo = stream[0][0]
    with pytest.warns(StablettaWarning, match="too small"):
        step = Tent(tiny_cnn).step(photo)
    torch.testing.assert_close(
        step.logits[0].log_softmax(-1), stabletta.predict(photo, tiny_cnn, "plain").log_probabilities
    )
    with pytest.warns(StablettaWarning, match="too small"):
        assert Tent(tiny_cnn, guard=False).step(photo).logits.isfinite().all()


def test_the_guard_undoes_a_collapse(tiny_vit, stream):
    plain = stabletta.predict(stream[0], tiny_vit, "plain")

    def agreement(tent):
        for photos in stream * 4:
            tent.step(photos)
        return (tent.step(stream[0]).logits.argmax(-1) == torch.tensor([one.index for one in plain])).float().mean()

    assert agreement(Tent(tiny_vit, rate=2.0, guard=False)) < 0.5
    with pytest.warns(StablettaWarning, match="collapsing onto few classes"):
        assert agreement(Tent(tiny_vit, rate=2.0)) > 0.7


def trend_of(adapted, control, confidence, batch):
    """Answers among 100 classes, each given with the same confidence."""
    adapted, control = ((confidence * torch.eye(100)[row] + (1 - confidence) / 100).log() for row in (adapted, control))
    trend = Trend.start(100)
    for pair in zip(adapted.split(batch), control.split(batch), strict=True):
        trend = trend.after(*pair)
    return trend


def test_tiny_batches_get_no_benefit_of_the_doubt_unless_they_only_end_a_stream():
    varied = torch.arange(97)
    assert "overturned" in trend_of(varied, varied.roll(1), 0.2, 1).alarm(False).message
    assert trend_of(varied, varied.roll(1), 0.2, 32).alarm(False) is None


@pytest.mark.parametrize("batch", [16, 32])
def test_overturning_doubtful_answers_is_a_collapse_only_towards_few_classes(batch):
    varied, one_class = torch.arange(96), torch.full([96], 99)
    assert trend_of(varied, one_class, 0.2, batch).alarm(False) is None
    assert trend_of(varied, varied.roll(1), 0.2, batch).alarm(False) is None
    assert trend_of(one_class, one_class, 0.9, batch).alarm(False) is None
    assert "collapsing" in trend_of(one_class, varied, 0.2, batch).alarm(False).message
    assert "overturned" in trend_of(varied, varied.roll(1), 0.9, batch).alarm(False).message
    assert "overturned" in trend_of(varied, varied.roll(1), 0.2, batch).alarm(batch_norm=True).message


def test_the_guard_slows_learning_from_tiny_batches(tiny_vit, stream):
    guarded, slowed = Tent(tiny_vit, rate=0.016), Tent(tiny_vit, rate=0.002, guard=False)
    for tent in (guarded, slowed):
        tent.step(stream[0][:2])
    torch.testing.assert_close(guarded.predict(stream[1]).logits, slowed.predict(stream[1]).logits)


def test_the_guard_remembers_across_a_saved_state(tiny_vit, stream):
    photos = [photo for batch in stream for photo in batch]
    whole, resumed = Tent(tiny_vit, rate=2.0), Tent(tiny_vit, rate=2.0)
    with pytest.warns(StablettaWarning):
        for photo in photos:
            resumed = Tent(tiny_vit, state=resumed.state)
            assert resumed.step(photo).alarm == whole.step(photo).alarm
    assert whole.alarms["collapse"]


def test_a_non_finite_state_is_rolled_back(tiny_cnn, stream):
    state = Tent(tiny_cnn, guard=False).state
    state.tensors["learned.large.affine"][0] = torch.nan
    tent = Tent(tiny_cnn, state=state)
    with pytest.warns(StablettaWarning, match="finite"):
        step = tent.step(stream[0])
    assert step.logits.isfinite().all() and tent.step(stream[1]).alarm is None


@pytest.mark.real
def test_a_batch_of_one_class_falls_back_and_a_varied_one_does_not(resnet18, shared):
    one_class = sorted((shared / "val" / "n01443537").iterdir())[:16]
    with pytest.warns(StablettaWarning, match="too alike"):
        guarded = Tent(resnet18).step(one_class).logits
    unguarded = Tent(resnet18, guard=False).step(one_class).logits
    assert (guarded.argmax(-1) == 1).sum() >= 13 and (unguarded.argmax(-1) == 1).sum() <= 6
    assert Tent(resnet18).step(sorted((shared / "photos").glob("*.jpg"))[:16]).alarm is None

import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import stabletta
from stabletta import StablettaError, load_duo
from stabletta.models.calibration import Calibration, ModelStamp
from stabletta.models.joint_temp_net import JointTempNet
from stabletta.models.temperatures import Temperatures, duo_logits, fit_temperatures


def noisy_logits(strength):
    random = torch.Generator().manual_seed(0)
    targets = torch.randint(8, (600,), generator=random)
    noise = torch.randn(2, 600, 8, generator=random)
    return 3 * (noise[0] + 2 * torch.eye(8)[targets]), 0.4 * (noise[1] + strength * torch.eye(8)[targets]), targets


def test_the_fit_is_no_worse_than_a_brute_force_grid():
    large, small, targets = noisy_logits(1)
    fit = fit_temperatures(lambda: zip(large.split(250), small.split(250), targets.split(250), strict=True))

    def nll(pair):
        return float(cross_entropy((large / pair[0] + small / pair[1]) / 2, targets))

    best = min(itertools.product(np.geomspace(0.05, 5, 50), repeat=2), key=nll)
    assert nll((fit.large, fit.small)) <= nll(best) + 1e-6
    assert (fit.large, fit.small) == pytest.approx(best, rel=0.1)


def test_a_harmful_member_is_switched_off():
    assert fit_temperatures(lambda: [noisy_logits(-1)]).small == 1000


@pytest.mark.parametrize("pair", [(0.621, 1.109), (0.01, 1000.0)])
def test_the_network_starts_at_the_fixed_temperatures(pair):
    (large, small, _), start = noisy_logits(1), Temperatures(*pair)
    temperatures = JointTempNet((8, 8), start)(large, small)
    assert_close(temperatures, torch.tensor(pair).expand(600, 2))
    assert_close(duo_logits(large, small, temperatures), duo_logits(large, small, start), atol=1e-4, rtol=1e-5)


@pytest.fixture
def saved(tiny_cnn, tiny_vit, tmp_path):
    network = JointTempNet((16, 24), Temperatures(0.5, 2), 8).requires_grad_(False)
    network.output_weight += 0.3
    fits = {"clean": Temperatures(0.7, 1.5), "mixed": Temperatures(0.5, 2), "fog": Temperatures(3, 4)}
    calibration = Calibration(ModelStamp.of(tiny_cnn), ModelStamp.of(tiny_vit), fits, "mixed", network, {"data": "é"})
    calibration.save(tmp_path / "duo.json")
    return calibration, tmp_path / "duo.json"


def test_a_file_round_trips(saved):
    (original, path), loaded = saved, Calibration.load(saved[1])
    assert (loaded.fits, loaded.large, loaded.provenance) == (original.fits, original.large, original.provenance)
    assert loaded.choices == ["clean", "mixed", "oracle", "network"] and json.loads(path.read_text())["format"] == 1
    assert_close(loaded.network.state_dict(), original.network.state_dict(), atol=0, rtol=0)


def test_each_member_sees_its_own_preprocessing(tiny_cnn, tiny_vit, saved, paint):
    picture = paint("red", 0)
    large, small = (model(model.framing.cut(picture)[None] / 255)[0] for model in (tiny_cnn, tiny_vit))
    for fit, expected in ((None, large / 0.5 + small / 2), ("clean", large / 0.7 + small / 1.5)):
        answer = stabletta.predict(picture, load_duo(tiny_cnn, tiny_vit, saved[1], fit=fit))
        assert_close(answer.log_probabilities, (expected / 2).log_softmax(-1))
        assert (answer.method, answer.passes) == ("duo", 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 2}, "newer stabletta"), ({"fits": None}, "not a whole"), ({"default": "best"}, "Unknown fit")],
)
def test_an_unusable_file_is_refused(tiny_cnn, tiny_vit, saved, change, cause):
    saved[1].write_text(json.dumps(json.loads(saved[1].read_text()) | change))
    with pytest.raises(StablettaError, match=cause):
        load_duo(tiny_cnn, tiny_vit, saved[1])


def test_temperatures_follow_the_weights_not_the_folder(tiny_cnn, tiny_cnn_folder, tiny_vit, saved, tmp_path):
    moved = str(shutil.copytree(tiny_cnn_folder, tmp_path / "moved"))
    assert load_duo(moved, tiny_vit, saved[1], device="cpu").temperatures == Temperatures(0.5, 2)
    with pytest.raises(StablettaError, match="fitted for the weights of"):
        load_duo(tiny_vit, tiny_cnn, saved[1])


def test_a_published_name_does_not_vouch_for_other_weights(tiny_cnn_folder):
    model = stabletta.load(tiny_cnn_folder, device="cpu")
    model.name = "someone/model"
    assert not ModelStamp(model.name, "other weights").matches(model) and ModelStamp(model.name).matches(model)


def test_the_network_gives_each_image_the_temperatures_that_its_weights_say(tiny_cnn, tiny_vit, saved, paint):
    pictures, weights = [paint("red", 0), paint("teal", 1)], saved[0].network.state_dict()
    large, small = (one.outputs(torch.stack([*map(one.framing.cut, pictures)]) / 255) for one in (tiny_cnn, tiny_vit))
    standard = [
        (one - one.mean(1, True)) / (one.var(1, False, True) + 1e-5).sqrt() for one in (large.features, small.features)
    ]
    hidden = (torch.cat(standard, 1) @ weights["hidden_weight"].T).clamp(min=0)
    each = (hidden @ weights["output_weight"].T + weights["output_bias"]).exp().log1p()
    assert (each - torch.tensor([0.5, 2])).abs().min() > 0.01 and not each[0].equal(each[1])
    answers = stabletta.predict(pictures, load_duo(tiny_cnn, tiny_vit, saved[1], fit="network"))
    expected = (large.logits / each[:, :1] + small.logits / each[:, 1:]) / 2
    assert_close(torch.stack([answer.log_probabilities for answer in answers]), expected.log_softmax(-1))


def test_an_evaluation_is_not_reused_after_the_networks_weights_change(
    tiny_cnn, tiny_vit, saved, class_folders, tmp_path
):
    duo = load_duo(tiny_cnn, tiny_vit, saved[0], fit="network")
    stabletta.evaluate(class_folders, duo, "duo", out=tmp_path / "out", workers=0)
    saved[0].network.output_weight += 0.1
    with pytest.raises(StablettaError, match="JointTempNet was"):
        stabletta.evaluate(class_folders, duo, "duo", out=tmp_path / "out", workers=0)


@pytest.mark.parametrize(("classes", "cause"), [([0, 1], "6 classes and .* has 2"), ([0, 2, 1, 3, 4, 5], "class 1 is")])
def test_other_labels_are_refused(tiny_cnn, tiny_vit, classes, cause):
    with pytest.raises(StablettaError, match=cause):
        load_duo(tiny_cnn, tiny_vit.restricted(classes))


def test_an_unfitted_pair_is_gated_and_falls_back_on_one_and_one(tiny_cnn, tiny_vit):
    duo = load_duo(tiny_cnn, tiny_vit)
    assert duo.is_gated and duo.temperatures == Temperatures(1, 1)


def test_two_numbers_may_come_as_a_list(tiny_cnn, tiny_vit):
    assert load_duo(tiny_cnn, tiny_vit, [0.5, 2]).temperatures == Temperatures(0.5, 2)


@pytest.mark.parametrize("pair", [(0, 1), (1, float("nan")), (1,), (1, 2, 3)])
def test_impossible_temperatures_are_refused(tiny_cnn, tiny_vit, pair):
    with pytest.raises(StablettaError, match="temperature"):
        load_duo(tiny_cnn, tiny_vit, pair)

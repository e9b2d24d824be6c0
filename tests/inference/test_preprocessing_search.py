"""What counts as evidence for another preprocessing, on logits whose truth is known, and on a real model."""

from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch import nn

import stabletta
from stabletta.data.conditions import Data
from stabletta.data.dataset import NO_LABEL
from stabletta.inference.preprocessing.evidence import Comparison
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.preprocessing.search import search
from stabletta.models.network import PARTS
from tests.conftest import COLOURS
from tests.models.oracles import Then

COUNT, CLASSES = 96, 20
EVEN, NONE = torch.arange(COUNT) % CLASSES, torch.full([COUNT], NO_LABEL)


def logits(targets, signal, seed, classes=CLASSES):
    noise = torch.randn(len(targets), classes, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return 2 * (noise + signal * nn.functional.one_hot(targets, classes))


@pytest.mark.parametrize("labels", [EVEN, NONE], ids=["labels", "none"])
def test_a_better_model_wins_and_an_equal_one_seldom_does(labels):
    def wins(signal):
        pairs = ((logits(EVEN, signal, seed), logits(EVEN, 2.5, 100 + seed)) for seed in range(60))
        return sum(Comparison(*pair, labels).is_clear(True) for pair in pairs)

    # Taking an equal one costs nothing, and the last look allows it one time in twenty.
    assert wins(4) == 60 and wins(2.5) <= 6 and wins(1.5) == 0


@pytest.mark.parametrize("labels", [EVEN, NONE], ids=["labels", "none"])
def test_logits_that_merely_grow_gain_nothing(labels):
    own = logits(EVEN, 2, 0) / 4
    assert not Comparison(1000 * own, own, labels).is_clear(True)


def test_scattering_a_folder_of_one_class_is_no_gain():
    """The gate's r alone would prefer it."""
    assert not Comparison(logits(EVEN, 4, 0), logits(0 * EVEN, 4, 1), NONE).is_clear(True)


def test_always_answering_the_common_class_is_no_gain():
    targets = (torch.arange(COUNT) % 8 == 0).long()
    assert not Comparison(logits(0 * targets, 9, 0, 2), logits(targets, 0.3, 1, 2), targets).is_clear(True)
    assert not Comparison(logits(0 * targets, 9, 0, 2), logits(targets, 0.3, 1, 2), 0 * targets).is_clear(True)


def test_a_model_that_fails_either_way_keeps_its_preprocessing():
    targets = torch.arange(2000) % 2
    at_chance, poor, good = (logits(targets, signal, seed, 2) for seed, signal in enumerate((0, 0.5, 2)))
    assert not Comparison(poor, at_chance, targets).is_clear(True) and Comparison(good, at_chance, targets).is_clear(
        True
    )


def test_a_gain_on_pictures_that_were_chosen_for_being_wrong_is_doubted():
    own, worse = logits((EVEN + 1) % CLASSES, 4, 0), logits(EVEN, 1, 1)
    assert Comparison(worse, own, EVEN).is_clear(True)
    assert not Comparison(worse, own, EVEN, are_labels_fair=False).is_clear(True)


def test_a_network_without_normalisation_that_takes_levels_is_found_without_labels(class_folders):
    """It answers with the nearest colour, in proportion to the contrast, as Keras's first examples do."""
    colours = torch.tensor(list(COLOURS.values())).float()
    colours = nn.functional.normalize(colours - colours.mean(1, keepdim=True))
    module = Then(lambda levels: levels.mean((2, 3)) @ colours.T / 25 + torch.arange(6) / 4)
    model, data = stabletta.load(module, size=16, backend="eager").assuming(PARTS), Data(class_folders).dataset()
    found = search(model, model.preprocessing, Pictures.of_dataset(replace(data, classes=[""] * 72), model.labels))
    assert found.preprocessing.std == (1 / 255,) * 3 and not found.preprocessing.bgr


def test_a_subject_that_the_crop_cuts_off_needs_the_whole_picture():
    """The model answers with the strongest channel, and each picture has its colour in the left quarter alone."""

    def read():
        for number in range(24):
            picture = Image.new("RGB", (80, 20), (100 + number,) * 3)
            picture.paste(tuple(255 * (channel == number % 3) for channel in range(3)), (0, 0, 20, 20))
            yield picture, number % 3

    model = stabletta.load(Then(lambda pixels: 8 * pixels.mean((2, 3))), size=16, backend="eager").assuming(PARTS)
    found = search(model, model.preprocessing, Pictures(24, 24, read))
    assert found.preprocessing.framing.resize == (16, 16) and not found.preprocessing.pad_to_square
    assert found.accuracies == pytest.approx((1 / 3, 1))


@pytest.mark.real
def test_a_real_model_that_takes_bgr_levels_is_found_from_no_picture_of_the_users(resnet18):
    wrapped = nn.Sequential(Then(lambda levels: levels.flip(1) / 255), resnet18.network)
    model = stabletta.load(wrapped, size=160, backend="eager", device="cpu").assuming(PARTS)
    found = search(model, model.preprocessing, Pictures())
    assert max(found.preprocessing.std) == 1 / 255 and found.preprocessing.bgr

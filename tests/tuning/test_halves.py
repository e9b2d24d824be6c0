"""The split of a network into a frozen half and one that learns."""

import pytest
import timm
import torch
from torch import nn

import stabletta
from stabletta.models.last_layer import last_layer
from stabletta.models.network import twin
from stabletta.tuning.training.course import BATCH, Course
from stabletta.tuning.training.halves import Halves
from stabletta.tuning.training.learner import Learner
from stabletta.tuning.training.views import view_size


class LongSkip(nn.Module):
    """Its first layer's output is read again at the end, so no module's output alone carries the picture."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Conv2d(3, 8, 1), *(nn.Conv2d(8, 8, 3, padding=1) for _ in range(4))])
        self.head = nn.Linear(8, 3)

    def forward(self, pixels):
        values = first = self.layers[0](pixels)
        for layer in self.layers[1:]:
            values = layer(values).relu()
        return self.head((values + first).mean((2, 3)))


def loaded(architecture, size=64):
    torch.manual_seed(0)
    more = {"img_size": size, "dynamic_img_size": False} if "vit" in architecture else {}
    module = LongSkip() if architecture == "skip" else timm.create_model(architecture, num_classes=3, **more)
    return stabletta.load(module, size=size, backend="eager")


@pytest.mark.parametrize("architecture", ["resnet18", "test_vit", "test_convnext", "test_efficientnet", "skip"])
def test_the_halves_give_the_whole_networks_outputs_and_gradients(architecture):
    network, pixels = twin(loaded(architecture).network), torch.rand(5, 3, 64, 64, generator=torch.Generator())
    halves = Halves.of(network, pixels[:2])
    weights = [
        one.requires_grad_() for name in halves.learning for one in network.model.get_submodule(name).parameters()
    ]
    activations = pixels if halves.cut is None else halves.lower(network)(pixels)
    found, expected = halves.upper(network, activations, torch.channels_last), network.with_features(pixels)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    gradients = (torch.autograd.grad(one.square().sum(), weights) for one in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)
    assert (halves.cut is None) == (architecture == "skip") and 0 < len(weights) < len(list(network.parameters()))
    assert architecture != "resnet18" or (halves.cut, halves.learning[0]) == ("layer2", "layer3.0.conv1")


def test_a_view_goes_through_the_frozen_half_once_and_is_learned_from_twice(tiny_cnn):
    crops = torch.randint(256, (64, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator())
    course = Course(crops, torch.arange(64) % 6, torch.ones(64).numpy(), True, 0, (32, 32))
    learner, made = Learner(tiny_cnn, last_layer(tiny_cnn), course.first_views(tiny_cnn.device)), []
    frozen = learner.activations
    learner.activations = lambda views: made.append(len(views)) or frozen(views)
    batches = [batch for batch, _ in zip(course.batches(learner, 0), range(8), strict=False)]
    activations, targets = map(torch.cat, zip(*batches, strict=True))
    assert len(activations) == 8 * BATCH and sum(made[:4]) == 64
    assert activations.unique(dim=0, return_counts=True)[1].tolist() == [2] * 64
    assert targets.bincount().tolist() == (2 * course.targets.bincount()).tolist()
    assert torch.equal(next(course.batches(learner, 5))[0], batches[5][0])


@pytest.mark.parametrize(
    ("architecture", "size", "side"), [("skip", 224, 160), ("skip", 96, 96), ("test_vit", 224, 224)]
)
def test_views_are_smaller_if_the_model_is_large_and_takes_that(architecture, size, side):
    assert view_size(loaded(architecture, size)) == (side, side)

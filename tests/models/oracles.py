"""What the models' own libraries answer, to compare loaded models with."""

import timm
from torch import nn
from torch.testing import assert_close

import stabletta


def load(model, **options):
    return stabletta.load(model, **{"device": "cpu", "backend": "eager"} | options)


def as_assumed(model):
    """Skip the search for another preprocessing, which is slow for a large model."""
    return model.assuming(frozenset())


def assert_same_answer(model, picture, logits, tolerance=1e-5):
    ours = stabletta.predict(picture, model, "plain").log_probabilities
    assert_close(ours, logits[0].detach().log_softmax(-1), atol=tolerance, rtol=0)


def timm_logits(module, picture, **recipe):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module) | recipe)
    return module.eval()(transform(picture)[None])


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)

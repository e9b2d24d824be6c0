"""A classifier's last layer as one matrix with a row for each class, whatever the model's own convention is."""

from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional

from stabletta.models.classifier import Classifier
from stabletta.models.conventions import Converted
from stabletta.models.engines.base import probe_pixels
from stabletta.models.network import NEW_CLASS_GAP, Network, twin
from stabletta.models.outputs import Outputs

_TOLERANCE = 0.02


def last_layer(classifier: Classifier) -> torch.Tensor | None:
    """Return `[C, D + 1]`, the weights and then the bias of each class, on the CPU.

    There is none unless the logits are a linear function of the features, and the layer can be replaced.
    """
    network = classifier.network
    if "layers" not in classifier.abilities or network.head_name is None or network.classes is not None:
        return None
    rows = _rows(network)
    if len(rows) == 1:
        # One output cannot hold a third class.
        rows = torch.cat([torch.zeros_like(rows), rows]) if not network.added else rows
    elif _has_background(network):
        rows = rows[1:]
    new = rows.mean(0) - functional.pad(torch.tensor([NEW_CLASS_GAP]), (rows.shape[1] - 1, 0))
    matrix = torch.cat([rows, new.expand(network.added, -1)])
    with torch.no_grad():
        seen = network.with_features(probe_pixels(classifier.framing.size)[:1].to(classifier.device)).cpu()
    own = Outputs.of(seen, len(classifier.labels))
    if matrix.shape != (len(classifier.labels), own.features.shape[1] + 1):
        return None
    expected = logits_from(matrix, own.features).log_softmax(1)
    return matrix if torch.allclose(expected, own.logits.log_softmax(1), _TOLERANCE, _TOLERANCE) else None


def logits_from(matrix: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    return functional.linear(features, matrix[:, :-1], matrix[:, -1])


def with_last_layer(source: Network, matrix: torch.Tensor) -> Network:
    """Return a twin with this last layer. It may have rows for some of the new classes, or for all."""
    network, old = twin(source), _rows(source)
    if len(old) == 1:
        matrix = matrix[1:] - matrix[:1]
    elif _has_background(network):
        matrix = torch.cat([old[:1], matrix])
    head, matrix = _head(network), matrix.to(network.mean.device)
    network.added -= len(matrix) - len(old)
    weight = matrix[:, :-1].reshape(-1, *head.weight.shape[1:]).clone(memory_format=torch.contiguous_format)
    head.weight = nn.Parameter(weight, requires_grad=False)
    # A layer without a bias gets one only if it needs one.
    if head.bias is not None or matrix[:, -1].any():
        head.bias = nn.Parameter(matrix[:, -1].clone(memory_format=torch.contiguous_format), requires_grad=False)
    setattr(head, "out_features" if isinstance(head, nn.Linear) else "out_channels", len(matrix))
    if isinstance(network.model, Converted):
        network.model.convention = replace(network.model.convention, outputs=len(matrix))
    return network


def has_bias(classifier: Classifier) -> bool:
    return _head(classifier.network).bias is not None


def _head(network: Network) -> nn.Linear | nn.Conv2d:
    head = network.model.get_submodule(network.head_name or "")
    assert isinstance(head, nn.Linear | nn.Conv2d)
    return head


def _rows(network: Network) -> torch.Tensor:
    head = _head(network)
    bias = head.weight.new_zeros(len(head.weight)) if head.bias is None else head.bias
    return torch.cat([head.weight.flatten(1), bias[:, None]], 1).detach().cpu()


def _has_background(network: Network) -> bool:
    return isinstance(network.model, Converted) and network.model.convention.background

"""Train JointTempNet on the models' features."""

import copy
from collections.abc import Sequence

import torch
from torch.nn import functional

from stabletta.core import seeds
from stabletta.models.joint_temp_net import JointTempNet
from stabletta.models.temperatures import Temperatures, duo_logits
from stabletta.tuning.temperatures.split import Part

_BATCH = 252
_RATE = 1e-3
# The poster gives neither the form of its penalty nor its weight. Ours is the mean of (T / T_fixed - 1) squared.
_PENALTY = 0.1
_FEWEST_STEPS_BETWEEN_CHECKS, _PATIENCE, _MOST_CHECKS = 10, 8, 200


def train_network(
    train: Sequence[Part], stop: Sequence[Part], start: Temperatures, hidden: int, seed: int = 0
) -> JointTempNet:
    """Return the weights with the lowest NLL on `stop`, which are the initial ones if training never helps.

    Each batch takes from every part in proportion to its size, and at least one image.
    """
    large, small = train[0].of(train[0].rows[:1]).features()
    network = JointTempNet((large.shape[1], small.shape[1]), start, hidden, seed)
    optimizer = torch.optim.Adam(network.parameters(), _RATE)
    fixed, random = torch.tensor([start.large, start.small]), seeds.generator("JointTempNet batches", seed)
    total = sum(len(part.rows) for part in train)
    quotas = [max(1, round(_BATCH * len(part.rows) / total)) for part in train]
    best, lowest, waited = copy.deepcopy(network), held_out_nll(network, stop), 0
    for _ in range(_MOST_CHECKS):
        for _ in range(max(_FEWEST_STEPS_BETWEEN_CHECKS, total // (4 * _BATCH))):
            drawn = [part.of(random.choice(part.rows, quota)) for part, quota in zip(train, quotas, strict=True)]
            *logits, targets = map(torch.cat, zip(*(part.labelled_logits() for part in drawn), strict=True))
            with torch.enable_grad():
                temperatures = network(*map(torch.cat, zip(*(part.features() for part in drawn), strict=True)))
                nll = functional.cross_entropy(duo_logits(logits[0], logits[1], temperatures), targets)
                (nll + _PENALTY * (temperatures / fixed - 1).square().mean()).backward()
            optimizer.step()
            optimizer.zero_grad()
        current, waited = held_out_nll(network, stop), waited + 1
        if current < lowest:
            best, lowest, waited = copy.deepcopy(network), current, 0
        if waited == _PATIENCE:
            break
    return best.requires_grad_(False)


@torch.no_grad()
def held_out_nll(network: JointTempNet, parts: Sequence[Part]) -> float:
    total = 0.0
    for piece in (piece for part in parts for piece in part.pieces()):
        large, small, targets = piece.labelled_logits()
        logits = duo_logits(large, small, network(*piece.features()))
        total += float(functional.cross_entropy(logits, targets, reduction="sum"))
    return total / sum(len(part.rows) for part in parts)

"""SAR: Niu and others, "Towards stable test-time adaptation in dynamic wild world", 2023."""

from dataclasses import dataclass

import torch

from stabletta.core.choices import OPTIMIZERS
from stabletta.methods.adaptation.evidence import entropy, reliable_limit
from stabletta.methods.adaptation.learning import Learning
from stabletta.methods.adaptation.session import Signal
from stabletta.methods.settings import setting
from stabletta.methods.table import register

_RADIUS, _MOMENTUM, _COLLAPSED_LOSS = 0.05, 0.9, 0.2


@register
@dataclass(frozen=True)
class Sar(Learning):
    name = "sar"
    summary = "SAR: TENT on sure images only, with sharpness-aware steps, and a reset when the loss nears zero"
    freezes_top = True

    optimizer: str = setting("sgd", choices=OPTIMIZERS, title="optimiser")

    def first_memory(self, classes: int) -> torch.Tensor:
        """The memory is the running loss, which is negative until there is one."""
        return torch.tensor(-1.0)

    def learn(self, signal: Signal) -> None:
        limit, entropies = reliable_limit(signal.logits.shape[1]), entropy(signal.logits)
        reliable = entropies < limit
        if not reliable.any():
            return
        slope = signal.gradients(entropies[reliable].mean())
        length = torch.cat(list(slope)).norm() + 1e-12
        with signal.shifted([part * (_RADIUS / length) for part in slope]):
            entropies = entropy(signal.again())
            reliable = reliable & (entropies < limit)
            if not reliable.any():
                return
            loss = entropies[reliable].mean()
            gradients = signal.gradients(loss)
        signal.descend(gradients)
        signal.memory.lerp_(loss.detach(), 1 - _MOMENTUM if signal.memory >= 0 else 1.0)
        if signal.memory < _COLLAPSED_LOSS:
            signal.reset()
            signal.memory.fill_(-1.0)

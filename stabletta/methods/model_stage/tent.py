from dataclasses import dataclass

from stabletta.methods.adaptation.learning import Learning
from stabletta.methods.adaptation.objective import entropy, reliable_entropy
from stabletta.methods.adaptation.session import Session
from stabletta.methods.adaptation.signal import Signal
from stabletta.methods.table import register
from stabletta.models.model import Model


@register
@dataclass(frozen=True)
class TentMethod(Learning):
    name = "tent"
    summary = "TENT: batch statistics, and gradient steps on the normalisation layers that make answers more confident"

    eta: bool = False
    guard: bool = True

    def start(self, model: Model) -> Session:
        return Session(model, self, self.guard)

    def learn(self, signal: Signal) -> None:
        loss = reliable_entropy(signal.logits, signal.memory) if self.eta else entropy(signal.logits).mean()
        if loss is not None:
            signal.minimise(loss)

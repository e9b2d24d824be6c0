"""Split any network into a frozen lower half, which runs on a fast engine, and an upper half, which learns.

The cut is found by trying, so it needs no knowledge of the architecture and no tracing of the upper half.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from stabletta.models.network import Network, twin

# The layers that do the last half of a pass's work learn: in a ResNet-18, its last two stages.
_FROZEN_WORK, _LEEWAY = 0.5, 0.2


@dataclass(frozen=True)
class _Call:
    """A module's turn in a pass on one blank picture."""

    name: str
    output: Any
    work: int
    """The multiply-adds of the pass up to its end."""


@dataclass(frozen=True)
class Halves:
    """Names are those within the network's `model`."""

    learning: Sequence[str]
    """The layers of the upper half that have weights, without the last layer."""
    cut: str | None
    """The module whose output is all that the upper half reads. If there is none, the pixels are."""
    stand_ins: Mapping[str, Any]
    """What the modules up to the cut make of the blank picture."""
    blank: torch.Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, network: Network, probe: torch.Tensor) -> "Halves":
        """Find the cut nearest the middle after which the network gives its own outputs for the `probe` pixels."""
        blank, expected = torch.zeros_like(probe[:1]), network.with_features(probe)
        calls = _calls(network, blank)
        turns = Counter(call.name for call in calls)
        distances = [abs(call.work / max(calls[-1].work, 1) - _FROZEN_WORK) for call in calls]
        # Of modules that end together, the outermost ends last.
        places = sorted(range(len(calls)), key=lambda at: (distances[at], -at))
        for at in places:
            if distances[at] <= _LEEWAY and turns[calls[at].name] == 1 and torch.is_tensor(calls[at].output):
                stand_ins = {call.name: call.output for call in calls[: at + 1] if turns[call.name] == 1}
                halves = cls(_learning(network, calls, at), calls[at].name, stand_ins, blank)
                if halves._reproduce(network, probe, expected):
                    return halves
        return cls(_learning(network, calls, places[0]), None, {}, blank)

    def lower(self, network: Network) -> Network:
        """Return the lower half of a twin, as a network whose output is the flattened activations at the cut."""
        assert self.cut is not None
        return _Lower(twin(network), self.cut)

    def upper(self, network: Network, activations: torch.Tensor, layout: torch.memory_format) -> torch.Tensor:
        """Return `network.with_features` of the pictures that gave these activations."""
        if self.cut is None:
            return network.with_features(activations.contiguous(memory_format=layout))
        shaped = activations.view(len(activations), *self.stand_ins[self.cut].shape[1:])
        # A copy, since the next layer may work in place.
        shaped = shaped.clone(memory_format=layout if shaped.ndim == 4 else torch.contiguous_format)
        with _answering(network.model, {**self.stand_ins, self.cut: shaped}):
            return network.with_features(self.blank)

    def _reproduce(self, network: Network, probe: torch.Tensor, expected: torch.Tensor) -> bool:
        try:
            found = self.upper(network, self.lower(network)(probe), torch.contiguous_format)
        except (RuntimeError, ValueError, AssertionError):
            return False
        return found.shape == expected.shape and bool((found - expected).norm() <= 1e-3 * expected.norm())


class _Reached(Exception):
    """Carries the output at the cut out of a pass, which it ends."""


class _Lower(Network):
    def __init__(self, whole: Network, cut: str) -> None:
        super().__init__(whole.model, whole.preprocessing)
        self.mean, self.std, self._cut = whole.mean, whole.std, cut

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        def stop(_layer: nn.Module, _inputs: object, output: torch.Tensor) -> None:
            raise _Reached(output)

        try:
            with self.model.get_submodule(self._cut).register_forward_hook(stop):
                return super().forward(pixels)
        except _Reached as reached:
            return reached.args[0].flatten(1)


def _calls(network: Network, blank: torch.Tensor) -> list[_Call]:
    """Return the turns of the modules, in the order in which they end."""
    calls: list[_Call] = []

    def note(name: str, layer: nn.Module, _inputs: object, output: Any) -> None:
        work = output.numel() * layer.weight[0].numel() if isinstance(layer, nn.Linear | nn.Conv2d) else 0
        calls.append(_Call(name, output, work + (calls[-1].work if calls else 0)))

    with ExitStack() as hooks:
        for name, layer in network.model.named_modules():
            hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        network(blank)
    return calls


def _learning(network: Network, calls: Sequence[_Call], cut: int) -> list[str]:
    frozen = {call.name for call in calls[: cut + 1]} | {network.head_name}
    later = {call.name: network.model.get_submodule(call.name) for call in calls if call.name not in frozen}
    # A module with children may own weights that are used long before it ends, such as a ViT's positions.
    return [name for name, layer in later.items() if list(layer.parameters()) and not list(layer.children())]


@contextmanager
def _answering(model: nn.Module, outputs: Mapping[str, Any]) -> Iterator[None]:
    """Make these modules return these outputs, with no work."""
    layers = [model.get_submodule(name) for name in outputs]
    before = [vars(layer).get("forward") for layer in layers]
    for layer, output in zip(layers, outputs.values(), strict=True):
        layer.forward = partial(_constant, output)
    try:
        yield
    finally:
        for layer, own in zip(layers, before, strict=True):
            del layer.forward
            if own:
                layer.forward = own


def _constant(value: Any, *_inputs: Any, **_named: Any) -> Any:
    return value

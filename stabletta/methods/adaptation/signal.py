"""What a method learns from on one batch, and the moves that it may make."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch

from stabletta.methods.adaptation.learner import Learner
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

Change = Callable[[torch.Tensor, Sequence[int]], torch.Tensor]
"""From pixels and their images' identities to other pixels."""
Result = TypeVar("Result")


@dataclass(frozen=True)
class Signal:
    """The logits of the whole model, or of one member on its own, and the parameters that they train."""

    logits: torch.Tensor
    member: int | None
    """None for the whole model."""
    model: Model
    on_batch: Sequence[bool]
    learner: Learner
    passes: Passes
    brake: float
    """The factor on the learning rate."""

    @property
    def memory(self) -> torch.Tensor:
        """The method's own values for this signal, which it changes in place."""
        return self.learner.memory[self.member or 0]

    @property
    def parameters(self) -> list[torch.Tensor]:
        return self.learner.parameters(self.member)

    def again(self, rows: torch.Tensor | None = None, change: Change | None = None) -> torch.Tensor:
        """Logits from another pass, at the present parameters, on the images where `rows` is true."""
        count = len(self.passes.batch)
        chosen = list(range(count)) if rows is None else rows.nonzero()[:, 0].tolist()

        def outputs(at: int) -> Outputs:
            source = self.model.members[at]
            pixels = self.passes.pixels(source)[chosen]
            if change is not None:
                pixels = change(pixels, [self.passes.batch.identities[row] for row in chosen])
            if at in self.learner.networks:
                return self.learner.forward(at, pixels, of_stream=False)
            on_batch = self.on_batch[at] and source.has_batch_norm
            return source.with_batch_statistics(pixels) if on_batch else source.outputs(pixels)

        members = range(len(self.model.members)) if self.member is None else [self.member]
        own = [self._counted(partial(outputs, at), len(chosen) / count) for at in members]
        return (self.model.combine(own, adapted=True) if self.member is None else own[0]).logits

    def gradients(self, loss: torch.Tensor) -> Sequence[torch.Tensor]:
        return self._counted(lambda: torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    def descend(self, gradients: Sequence[torch.Tensor]) -> None:
        self._counted(lambda: self.learner.descend(self.parameters, gradients, self.brake))

    def minimise(self, loss: torch.Tensor) -> None:
        self.descend(self.gradients(loss))

    @contextmanager
    def shifted(self, shifts: Sequence[torch.Tensor]) -> Iterator[None]:
        """The parameters are moved inside the block, and are exactly as before after it."""
        before = [parameter.data for parameter in self.parameters]
        for parameter, shift in zip(self.parameters, shifts, strict=True):
            parameter.data = parameter.data + shift
        try:
            yield
        finally:
            for parameter, data in zip(self.parameters, before, strict=True):
                parameter.data = data

    def pull(self, share: float) -> None:
        """Move the parameters this share of the way back to the source."""
        self.learner.pull(self.parameters, share)

    def reset(self) -> None:
        self.pull(1.0)
        self.learner.forget(self.parameters)

    def _counted(self, work: Callable[[], Result], passes: float = 0) -> Result:
        return self.passes.run(self.model.members[self.member or 0], object(), work, passes)

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from stabletta.core.errors import warn
from stabletta.methods.base import SetMethod
from stabletta.methods.settings import setting
from stabletta.methods.table import register
from stabletta.models.gate import MOST_PICTURES, Weighing, Window, weigh
from stabletta.models.outputs import Outputs


@register
@dataclass(frozen=True)
class Gate(SetMethod):
    """Where it cannot judge, the answers stay those of the duo's fixed temperatures."""

    name = "gate"
    summary = "Weighs a duo's two models without labels, by how sure and how varied each one's answers are"
    needs = ("pair", "members")

    window: int = setting(0, 0, MOST_PICTURES)
    """Each batch is weighed on this many of the latest images. With 0, the whole set is weighed once."""
    teacher: int | None = setting(None, 0, 1)
    """Which member knows the classes by their names alone. The pair fills it in."""

    @classmethod
    def candidates(cls, budget: int) -> Sequence["Gate"]:
        return []  # With labels, `tune` has better means.

    @property
    def reach(self) -> str:
        return "past" if self.window else "set"

    def correct(self, outputs: Outputs) -> torch.Tensor:
        return torch.cat(list(self.stream([outputs])))

    def stream(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        return self._live(batches) if self.window else self._whole(batches)

    def _whole(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        # A large set is thinned evenly, so that one in class order keeps all its classes.
        step, seen, sample = -(-sum(map(len, batches)) // MOST_PICTURES), 0, []
        for batch in batches:
            sample.append(batch.extras["members"][-seen % step :: step].clone())
            seen += len(batch)
        weighing = weigh(torch.cat(sample), self.teacher)
        if weighing.obstacle:
            warn(weighing.in_words)
        return (weighed(batch, weighing) for batch in batches)

    def _live(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        window = Window(self.teacher, self.window)
        for batch in batches:
            window = window.after(batch.extras["members"])
            yield weighed(batch, window.weighing)


def weighed(batch: Outputs, weighing: Weighing) -> torch.Tensor:
    """Return a duo's logits under the gate's weights, or as they are if those cannot be trusted."""
    return batch.logits if weighing.obstacle else weighing.logits(batch.extras["members"])

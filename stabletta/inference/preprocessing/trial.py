"""Run one classifier under other preprocessings, without compiling it for each."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

import torch
from PIL import Image

from stabletta.core.errors import StablettaError
from stabletta.imaging.framing import Batch, Framing
from stabletta.inference.preprocessing.pictures import Labelled
from stabletta.models.classifier import Classifier
from stabletta.models.network import Preprocessing

_AT_ONCE = 32
# A class that a model rules out is at minus infinity, which has no mean.
_LOWEST_LOGIT = -1e4


class Trial:
    """Pictures that are cut as they are needed, with each preprocessing's logits on the first of them."""

    def __init__(self, classifier: Classifier, pictures: Iterable[Labelled], framings: Collection[Framing]) -> None:
        # int8 is calibrated for one range of values, and would clip the others.
        self._runner = classifier.eager_on(classifier.device) if classifier.choice.precision == "int8" else classifier
        self._waiting, self._framings = iter(pictures), list(framings)
        self._crops: dict[Framing, list[torch.Tensor]] = {framing: [] for framing in framings}
        self._targets: dict[int, int] = {}
        self._logits: dict[Preprocessing, torch.Tensor] = {}

    def __len__(self) -> int:
        return len(self._targets)

    @property
    def targets(self) -> torch.Tensor:
        return torch.tensor(list(self._targets.values()), dtype=torch.int64)

    @property
    def most_run(self) -> int:
        """The number of pictures on which any preprocessing has been run."""
        return max(map(len, self._logits.values()), default=0)

    def extend_to(self, count: int) -> bool:
        """Read on until there are this many different pictures. Return whether there were enough."""
        targets: list[int] = []

        def pictures(first: Labelled) -> Iterator[Image.Image]:
            for picture, target in chain([first], islice(self._waiting, count - len(self) - 1)):
                targets.append(target)
                yield picture

        while len(self) < count and (first := next(self._waiting, None)):
            targets.clear()
            batch = Batch.cut(pictures(first), self._framings)
            for row, identity in enumerate(batch.identities):
                if identity not in self._targets:
                    self._targets[identity] = targets[row]
                    for framing, crops in self._crops.items():
                        crops.append(batch.crops[framing][row])
        return len(self) >= count

    def logits(self, preprocessing: Preprocessing, count: int | None = None) -> torch.Tensor:
        """Return the logits of the first `count` pictures, or of all that have been read."""
        crops = self._crops[preprocessing.framing][:count]
        parts = [self._logits.get(preprocessing, torch.empty(0, len(self._runner.labels), dtype=torch.float64))]
        for start in range(len(parts[0]), len(crops), _AT_ONCE):
            parts.append(self._run(torch.stack(crops[start : start + _AT_ONCE]) / 255, preprocessing))
        self._logits[preprocessing] = torch.cat(parts)
        return self._logits[preprocessing][:count]

    def _run(self, pixels: torch.Tensor, wanted: Preprocessing) -> torch.Tensor:
        """Change the pixels so that the classifier's own preprocessing makes of them what `wanted` would."""
        own = self._runner.preprocessing
        mean, std, own_mean, own_std = (
            torch.tensor(values).view(3, 1, 1) for values in (wanted.mean, wanted.std, own.mean, own.std)
        )
        changed = ((pixels.flip(1) if wanted.bgr else pixels) - mean) / std * own_std + own_mean
        try:
            logits = self._runner(changed.flip(1) if own.bgr else changed).cpu().double()
        except StablettaError:
            if wanted == own:
                raise
            logits = torch.zeros(len(pixels), len(self._runner.labels), dtype=torch.float64)
        # Values far out of range may overflow, and then say nothing.
        return logits.nan_to_num(nan=0, posinf=0, neginf=_LOWEST_LOGIT)

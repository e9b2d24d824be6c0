"""The endless stream that the Adapt tab learns from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.core.paths import example_photos
from stabletta.data.conditions import Data
from stabletta.data.dataset import Dataset
from stabletta.data.loader import Loader, Request
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.framing import Batch, Framing
from stabletta.imaging.preparation import prepare
from stabletta.inference.pipeline import Pipeline, run_batch
from stabletta.ui.host import HostError
from stabletta.ui.work.example_clips import pan_and_zoom
from stabletta.ui.work.scene import open_upload

BATCH = 14


@dataclass(frozen=True)
class StreamSource:
    """Labelled `data`, or else `photos`, or else crops of the examples."""

    data: Path | None = None
    photos: tuple[Path, ...] = ()
    condition: Condition = CLEAN
    """The corruption to apply or, if the data is laid out by corruption, the folder to read."""
    unreadable: frozenset[int] = frozenset()
    """The places in the upload of the files to leave out."""


@dataclass(frozen=True)
class Drawn:
    """One batch of the stream."""

    batch: Batch
    images: list[int]
    """Their places in the source. An image comes again in each round."""
    targets: torch.Tensor | None
    """The labels or, without any, the unadapted model's answers on the clean images if the batch is corrupted."""
    skipped: tuple[str, ...] = ()
    """Why files were left out. Only the host's folder is too large to be checked beforehand."""


class EndlessStream:
    def __init__(self, source: StreamSource, unadapted: Pipeline, framings: Sequence[Framing]) -> None:
        self._source, self._unadapted, self._framings = source, unadapted, framings
        self._photos = [one for at, one in enumerate(source.photos or example_photos()) if at not in source.unreadable]
        self._clean_answers: dict[int, int] = {}
        self._loader = None
        if source.data is not None:
            dataset = _labelled_images(source.data, source)
            self._targets = torch.from_numpy(dataset.targets(unadapted.model.labels))
            self._loader = Loader(dataset, framings)
        self.images = len(self._loader.dataset if self._loader else self._photos)
        if not self.images:
            raise StablettaError("None of these images can be read.")

    def __getitem__(self, number: int) -> Drawn:
        """Draw a batch. Every image comes once before any comes again, and each round has a new order."""
        size = min(BATCH, self.images)
        first_round, start = divmod(number * size, self.images)
        rounds = [seeds.generator("stream", at).permutation(self.images) for at in (first_round, first_round + 1)]
        images = np.concatenate(rounds)[start : start + size].tolist()
        return self._labelled(self._loader, images, number) if self._loader else self._loose(images, number)

    def _labelled(self, loader: Loader, images: list[int], number: int) -> Drawn:
        loaded = loader[Request(images, self._source.condition, number)]
        skipped = tuple(f"{failure['file']}: {failure['cause']}" for failure in loaded.failures)
        if loaded.batch is None:
            raise HostError(f"A whole batch of the stream cannot be read. {skipped[0]}")
        return Drawn(loaded.batch, loaded.indices, self._targets[loaded.indices], skipped)

    def _loose(self, images: list[int], number: int) -> Drawn:
        condition, is_demo = self._source.condition, not self._source.photos

        def pictures() -> Iterator[Image.Image]:
            for at, image in enumerate(images):
                picture = open_upload(self._photos[image])
                if condition != CLEAN and image not in self._clean_answers:
                    (clean,) = run_batch([self._unadapted], prepare([picture], self._unadapted.framings))
                    self._clean_answers[image] = int(clean.outputs.logits.argmax())
                yield next(pan_and_zoom(picture, 1, seeds.address(number, at), 0.8)) if is_demo else picture

        batch = prepare(pictures(), self._framings, condition, number)
        targets = None if condition == CLEAN else torch.tensor([self._clean_answers[image] for image in images])
        return Drawn(batch, images, targets)


def _labelled_images(path: Path, source: StreamSource) -> Dataset:
    """Open labelled data. A visitor's zip has been looked into already, so what fails here is the host's folder."""
    try:
        dataset = Data(path).dataset(source.condition)
    except StablettaError as error:
        raise HostError(str(error)) from error
    return dataset.subset([at for at, row in enumerate(dataset.rows) if row not in source.unreadable])

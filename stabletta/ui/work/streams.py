"""The endless stream that the Adapt tab learns from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image

from stabletta.core import seeds
from stabletta.core.errors import StablettaError
from stabletta.core.paths import example_photos
from stabletta.data.conditions import Data
from stabletta.data.dataset import Dataset
from stabletta.data.loader import Loader, Request
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.framing import Batch, Framing, in_batches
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


@dataclass(frozen=True)
class Drawn:
    """One batch of the stream."""

    batch: Batch
    images: list[int]
    """Their places in the source. An image comes again in each round."""
    targets: torch.Tensor | None
    """The labels or, without any, the unadapted model's answers on the clean images if the batch is corrupted."""


def _labelled_images(path: Path) -> Dataset:
    """Open labelled data. A visitor's zip has been looked into already, so what fails here is the host's folder."""
    try:
        data = Data(path)
        return data.dataset(data.conditions()[0])
    except StablettaError as error:
        raise HostError(str(error)) from error


class EndlessStream:
    def __init__(self, source: StreamSource, unadapted: Pipeline, framings: Sequence[Framing]) -> None:
        self._source, self._unadapted, self._framings = source, unadapted, framings
        self._photos = source.photos or example_photos()
        self._clean_answers: dict[int, int] = {}
        self.skipped: dict[str, None] = {}
        """Why each unreadable file was left out."""
        self._loader, self._count = None, len(self._photos)
        if source.data is not None:
            dataset = _labelled_images(source.data)
            self._targets = torch.from_numpy(dataset.targets(unadapted.model.labels))
            self._loader, self._count = Loader(dataset, framings), len(dataset)

    def __getitem__(self, number: int) -> Drawn:
        """Draw a batch. Each round has a new order, and a batch of unreadable files gives way to the next."""
        size = min(BATCH, self._count)
        per_round = self._count // size
        for later in range(number, number + 2 * per_round):
            turn, place = divmod(later, per_round)
            images = (
                seeds.generator("stream", turn).permutation(self._count)[place * size : (place + 1) * size].tolist()
            )
            drawn = self._labelled(self._loader, images, number) if self._loader else self._loose(images, number)
            if drawn:
                return drawn
        raise StablettaError(f"None of the stream's files can be read. {next(iter(self.skipped))}")

    def _labelled(self, loader: Loader, images: list[int], number: int) -> Drawn | None:
        loaded = loader[Request(images, self._source.condition, number)]
        self.skipped |= dict.fromkeys(f"{failure['file']}: {failure['cause']}" for failure in loaded.failures)
        return Drawn(loaded.batch, loaded.indices, self._targets[loaded.indices]) if loaded.batch else None

    def _loose(self, images: list[int], number: int) -> Drawn | None:
        condition, read = self._source.condition, list[int]()

        def pictures() -> Iterator[Image.Image]:
            for at, image in enumerate(images):
                try:
                    picture = open_upload(self._photos[image])
                except StablettaError as error:
                    self.skipped[str(error)] = None
                    continue
                read.append(image)
                if condition != CLEAN and image not in self._clean_answers:
                    (clean,) = run_batch([self._unadapted], prepare([picture], self._unadapted.framings))
                    self._clean_answers[image] = int(clean.outputs.logits.argmax())
                is_demo = not self._source.photos
                yield next(pan_and_zoom(picture, 1, seeds.address(number, at), 0.8)) if is_demo else picture

        group = next(in_batches(pictures(), BATCH), None)
        if group is None:
            return None
        batch = prepare(group, self._framings, condition, number)
        return Drawn(
            batch, read, None if condition == CLEAN else torch.tensor([self._clean_answers[at] for at in read])
        )

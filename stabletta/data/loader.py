"""Decode, cut and corrupt batches in worker processes."""

import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils import data

from stabletta.data.conditions import CLEAN, Condition
from stabletta.data.dataset import Dataset
from stabletta.framing import IMAGENET_C_FRAMING, Batch, Framing
from stabletta.images import to_tensor
from stabletta.preparation import prepare

_MOST_WORKERS = 14


@dataclass(frozen=True)
class Request:
    indices: Sequence[int]
    condition: Condition = CLEAN
    seed: int = 0


@dataclass(frozen=True)
class Delivery:
    batch: Batch | None
    """None if no image could be read."""
    indices: list[int]
    failures: list[dict[str, str]]

    def pin_memory(self) -> "Delivery":
        return Delivery(self.batch and self.batch.pin_memory(), self.indices, self.failures)


@dataclass(frozen=True)
class Loader(data.Dataset[Delivery]):
    dataset: Dataset
    framings: Sequence[Framing]
    upright: bool = False
    frost_textures: Path | None = None

    def __getitem__(self, request: Request) -> Delivery:
        pictures = self.dataset.images(request.indices, self.upright)
        if (first := next(pictures, None)) is None:
            return Delivery(None, [], pictures.failures)
        images = itertools.chain([first], pictures)
        if self.dataset.cropped:
            crops = [IMAGENET_C_FRAMING.fit(to_tensor(image)) for image in images]
            batch = Batch.fit(torch.stack(crops), self.framings)
        else:
            batch = prepare(images, self.framings, request.condition, request.seed, self.frost_textures)
        return Delivery(batch, pictures.read, pictures.failures)

    def deliver(self, requests: Iterable[Request], device: torch.device, workers: int | None) -> Iterator[Delivery]:
        """One delivery for each request, in order."""
        if workers is None:
            # On a CPU the model needs the cores, and decoding is a small part of the work.
            cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            workers = max(1, min(_MOST_WORKERS, cores // 4 if device.type == "cpu" else cores - 2))
        # Its own generator keeps DataLoader from drawing on the global one.
        with warnings.catch_warnings(action="ignore"):
            return iter(
                data.DataLoader(
                    self,
                    batch_size=None,
                    sampler=requests,
                    num_workers=workers,
                    pin_memory=device.type == "cuda",
                    generator=torch.Generator(),
                )
            )

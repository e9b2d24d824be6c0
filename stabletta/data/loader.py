"""Decode, cut and corrupt batches in workers."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from stabletta.core.errors import StablettaError
from stabletta.data.dataset import Dataset
from stabletta.data.mixture import Mixture
from stabletta.data.workers import can_fork, in_workers
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.framing import IMAGENET_C_FRAMING, Batch, Framing
from stabletta.imaging.images import to_tensor
from stabletta.imaging.preparation import prepare

_MOST_WORKERS = 14


@dataclass(frozen=True)
class Request:
    indices: Sequence[int]
    condition: Condition = CLEAN
    """Of all its images, unless they are a mixture's, which have their own."""
    seed: int = 0


@dataclass(frozen=True)
class Loaded:
    batch: Batch | None
    """None if no image could be read."""
    indices: list[int]
    checksums: list[int]
    """Of the files, as `Dataset.checksums` gives them."""
    failures: list[dict[str, str]]

    def pin_memory(self) -> "Loaded":
        return replace(self, batch=self.batch and self.batch.pin_memory())


@dataclass(frozen=True)
class Loader:
    dataset: Dataset
    framings: Sequence[Framing]
    upright: bool = True
    frost_textures: Path | None = None
    srgb: bool = True
    allow_truncated: bool = False

    def __getitem__(self, request: Request) -> Loaded:
        pictures = self.dataset.images(
            request.indices, upright=self.upright, srgb=self.srgb, allow_truncated=self.allow_truncated
        )
        if (first := next(pictures, None)) is None:
            return Loaded(None, [], [], pictures.failures)
        images = itertools.chain([first], pictures)
        if self.dataset.cropped:
            crops = [IMAGENET_C_FRAMING.fit(to_tensor(image)) for image in images]
            batch = Batch.fit(torch.stack(crops), self.framings)
        elif isinstance(self.dataset, Mixture):
            own = ((image, self.dataset.condition_of(pictures.read[-1])) for image in images)
            batch = Batch.join(
                [prepare([one], self.framings, at, request.seed, self.frost_textures) for one, at in own]
            )
        else:
            batch = prepare(images, self.framings, request.condition, request.seed, self.frost_textures)
        return Loaded(batch, pictures.read, pictures.checksums, pictures.failures)

    def load(self, requests: Iterable[Request], device: torch.device, workers: int | None) -> Iterator[Loaded]:
        """One result for each request, in order."""
        if workers is None:
            # On a CPU the model needs the cores, and decoding is a small part of the work.
            cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            workers = max(1, min(_MOST_WORKERS, cores // 4 if device.type == "cpu" else cores - 2))
        gpu = None
        if device.type == "cuda":
            gpu = torch.cuda.current_device() if device.index is None else device.index

        def receive(loaded: Loaded) -> Loaded:
            if gpu is None:
                return loaded
            with torch.cuda.device(gpu):
                return loaded.pin_memory()

        if not workers:
            return (receive(self[request]) for request in requests)
        return in_workers(self._shared if can_fork() else self.__getitem__, requests, workers, receive)

    def _shared(self, request: Request) -> Loaded:
        loaded = self[request]
        try:
            for crops in loaded.batch.crops.values() if loaded.batch else ():
                crops.share_memory_()
        except RuntimeError as error:
            # PyTorch leaves behind the file that it could not fill.
            for leftover in Path("/dev/shm").glob(f"torch_{os.getpid()}_*"):
                leftover.unlink(missing_ok=True)
            raise StablettaError(
                "The data workers ran out of shared memory. Use --workers 0, or allow more of it "
                "(Docker's --shm-size, or ulimit -f)."
            ) from error
        return loaded

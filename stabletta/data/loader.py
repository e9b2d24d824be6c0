"""Read, decode, cut and corrupt batches of a dataset, in workers."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from stabletta.core.errors import StablettaError
from stabletta.data.containers import MAX_MEMBER_BYTES, Content, checksum
from stabletta.data.dataset import Dataset
from stabletta.data.mixture import Mixture
from stabletta.data.workers import can_fork, in_workers
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.corruptions.frost import texture_checksums
from stabletta.imaging.framing import IMAGENET_C_FRAMING, Batch, Framing, least_side
from stabletta.imaging.images import load_image, to_tensor
from stabletta.imaging.preparation import prepare

_MOST_WORKERS = 14
# Starting a worker takes longer than decoding so few images.
_TOO_FEW_FOR_WORKERS = 16


@dataclass(frozen=True)
class Request:
    """The images of one batch, and the condition to show them under. A mixture's images have their own."""

    indices: Sequence[int]
    condition: Condition = CLEAN
    seed: int = 0
    decode: bool = True
    """If not, only the files' checksums are wanted."""


@dataclass
class Loaded:
    """What came of a request. `indices` and `checksums` are those of the images that could be read."""

    request: Request
    batch: Batch | None = None
    indices: list[int] = field(default_factory=list)
    checksums: list[bytes] = field(default_factory=list)
    failures: list[dict[str, str]] = field(default_factory=list)
    """The `file` and the `cause` for each of the others."""


@dataclass(frozen=True)
class Loader:
    """A dataset, with the way to read its files and the framings to cut from each."""

    dataset: Dataset
    framings: Sequence[Framing]
    upright: bool = True
    frost_textures: Path | None = None
    srgb: bool = True
    allow_truncated: bool = False

    def __getitem__(self, request: Request) -> Loaded:
        loaded = Loaded(request)
        if not request.decode:
            loaded.indices = list(request.indices)
            loaded.checksums = list(map(checksum, self.dataset.contents(request.indices)))
            return loaded
        pictures = self._decoded(loaded)
        first = next(pictures, None)
        if first is not None:
            loaded.batch = self._cut(itertools.chain([first], pictures), loaded)
        return loaded

    def load(self, requests: Iterable[Request], device: torch.device, workers: int | None) -> Iterator[Loaded]:
        """Yield one result for each request, in order. The requests are read only a little ahead."""
        if workers is None and len(self.dataset) > _TOO_FEW_FOR_WORKERS:
            # On a CPU the model needs the cores, and decoding is a small part of the work.
            cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            workers = max(1, min(_MOST_WORKERS, cores // 4 if device.type == "cpu" else cores - 2))
        gpu = None
        if device.type == "cuda":
            gpu = torch.cuda.current_device() if device.index is None else device.index

        def receive(loaded: Loaded) -> Loaded:
            if gpu is None or loaded.batch is None:
                return loaded
            with torch.cuda.device(gpu):
                return replace(loaded, batch=loaded.batch.pin_memory())

        if not workers:
            return (receive(self[request]) for request in requests)
        return in_workers(self._shared if can_fork() else self.__getitem__, requests, workers, receive)

    def origins(self, loaded: Loaded) -> list[object]:
        """Return all that decides each picture's pixels: its file's bytes, how they are read, and the corruption."""
        reading = self._reading, self.dataset.cropped
        origins: list[object] = []
        for index, own in zip(loaded.indices, loaded.checksums, strict=True):
            condition = self._condition(index, loaded.request)
            corruption = None if condition == CLEAN else (str(condition), int(loaded.request.seed), self.frost_stamp)
            origins.append((own, reading, corruption))
        return origins

    @cached_property
    def frost_stamp(self) -> list[int]:
        """A checksum of each of the user's frost textures."""
        return texture_checksums(self.frost_textures) if self.frost_textures else []

    @cached_property
    def _reading(self) -> dict[str, Any]:
        """The arguments of `load_image`. Pictures that are taken as stored must match published scores to the pixel."""
        side = least_side(self.framings) if self.upright else None
        return {"upright": self.upright, "srgb": self.srgb, "allow_truncated": self.allow_truncated, "least_side": side}

    def _condition(self, index: int, request: Request) -> Condition:
        return self.dataset.condition_of(index) if isinstance(self.dataset, Mixture) else request.condition

    def _decoded(self, loaded: Loaded) -> Iterator[Image.Image]:
        """Decode one picture at a time, and note in `loaded` which could be read and why not the others."""
        indices = loaded.request.indices
        for index, content in zip(indices, map(_in_memory, self.dataset.contents(indices)), strict=True):
            name = self.dataset.names[index]
            try:
                if isinstance(content, StablettaError):
                    raise content
                picture = load_image(content, name=name, **self._reading)
            except StablettaError as error:
                loaded.failures.append({"file": name, "cause": str(error).removeprefix(f"{name}: ")})
            else:
                loaded.indices.append(int(index))
                loaded.checksums.append(checksum(content))
                yield picture
                del picture  # A large one must be gone before the next is decoded.

    def _cut(self, pictures: Iterator[Image.Image], loaded: Loaded) -> Batch:
        def prepared(some: Iterable[Image.Image]) -> Batch:
            condition = self._condition(loaded.indices[-1], loaded.request)
            return prepare(some, self.framings, condition, loaded.request.seed, self.frost_textures)

        if self.dataset.cropped:
            crops = [IMAGENET_C_FRAMING.fit(to_tensor(picture)) for picture in pictures]
            return Batch.fit(torch.stack(crops), self.framings)
        if isinstance(self.dataset, Mixture):
            return Batch.join([prepared([picture]) for picture in pictures])
        return prepared(pictures)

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


def _in_memory(content: Content) -> Content:
    """Read a file once, so that its checksum and its pixels cannot come from two versions of it."""
    with suppress(OSError):
        if isinstance(content, Path) and content.is_file() and content.stat().st_size <= MAX_MEMBER_BYTES:
            return content.read_bytes()
    return content

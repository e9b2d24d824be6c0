"""The one driver: it turns requests for a dataset's images into batches whose passes go through the store."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import torch
from PIL import Image

from stabletta.core.errors import StablettaError, warn
from stabletta.core.seeds import identify
from stabletta.data.loader import Loaded, Loader, Request
from stabletta.imaging.framing import Batch, Framing
from stabletta.inference.store import Store, key_of
from stabletta.inference.stored_passes import StoredPasses
from stabletta.models.passes import Passes

Advance = Callable[[float], None]
"""Is told each share of a job that is done."""
FedBatch = tuple[Loaded, Passes | None]
"""What a request read, and its passes. There are none if no image could be read."""
# Saving runs behind a GPU, but not so far that outputs pile up in memory.
_MOST_UNSAVED = 16


class Driver:
    """Feeds pictures to a model on one device. Without a `store`, nothing is kept."""

    def __init__(
        self,
        device: torch.device,
        store: Store | None = None,
        workers: int | None = None,
        partner: Image.Image | None = None,
    ) -> None:
        """`workers` decode the files, and `partner` replaces the bundled photo that views are mixed with."""
        self.store = store if store and store.limit else None
        self.reused = 0
        """How many of the pictures that it fed needed no work, since the store had all their passes."""
        self._device, self._workers, self._partner = device, workers, partner
        self._needs_pixels = True
        self._saver, self._unsaved = ThreadPoolExecutor(1), deque[Future[None]]()

    def feed(self, loader: Loader, requests: Iterable[Request]) -> Generator[FedBatch, None, None]:
        """Yield what each request read, in order, with its passes.

        While batches are answered from the store, the workers only take the next files' checksums, in later calls too.
        Such a batch is decoded here after all if a method asks for its pixels.
        """
        self._wait_for_saving(0)
        wanted = (replace(one, decode=self._needs_pixels) for one in requests)
        for loaded in loader.load(wanted, self._device, self._workers):
            identities = None if loaded.request.decode else self._known_identities(loader, loaded)
            if identities is None and not loaded.request.decode:
                loaded = loader[replace(loaded.request, decode=True)]
            if self.store is None or not loaded.indices:
                yield loaded, Passes(loaded.batch, self._partner) if loaded.batch else None
                continue
            crops = _Crops(loader, loaded)
            batch = Batch(crops, identities or self._noted_identities(loader, loaded))
            pictures = [key_of(origin) for origin in loader.origins(loaded)]
            passes = StoredPasses(batch, self._partner, pictures, self.store, self._save)
            yield loaded, passes
            self._needs_pixels = crops.were_used or not passes.has_read
            self.reused += 0 if self._needs_pixels else len(batch)

    def readable(
        self, loader: Loader, requests: Sequence[Request], advance: Advance
    ) -> Iterator[tuple[list[int], Passes]]:
        """Yield each batch's indices and passes, and warn of the images that cannot be read."""
        count = 0
        for loaded, passes in self.feed(loader, requests):
            for failure in loaded.failures:
                warn(f"Left out {failure['file']}: {failure['cause']}")
            if passes is not None:
                count += 1
                yield loaded.indices, passes
            advance(1 / len(requests))
        if requests and not count:
            raise StablettaError("No image could be read.")

    def passes(self, batch: Batch) -> Passes:
        """Return the passes for pictures that come from no file of their own, such as a clip's frames."""
        if self.store is None:
            return Passes(batch, self._partner)
        contents = zip(batch.identities, *map(identify, batch.crops.values()), strict=True)
        pictures = [key_of(list(batch.crops), content) for content in contents]
        return StoredPasses(batch, self._partner, pictures, self.store, self._save)

    def _known_identities(self, loader: Loader, loaded: Loaded) -> list[int] | None:
        """Return the identities that decoding would give, if all these files have been decoded before."""
        found = self.store.get(_identity_keys(loader, loaded)) if self.store else [None]
        return None if None in found else [int(one or 0) for one in found]

    def _noted_identities(self, loader: Loader, loaded: Loaded) -> Sequence[int]:
        assert self.store is not None and loaded.batch is not None
        values = (b"%d" % identity for identity in loaded.batch.identities)
        self.store.put(dict(zip(_identity_keys(loader, loaded), values, strict=True)))
        return loaded.batch.identities

    def _save(self, job: Callable[[], None]) -> None:
        """Saving waits for a GPU, so there it runs in a thread. MPS must be used by one thread at a time."""
        if self._device.type == "cuda":
            self._unsaved.append(self._saver.submit(job))
            self._wait_for_saving(_MOST_UNSAVED)
        else:
            job()

    def _wait_for_saving(self, most: int) -> None:
        while len(self._unsaved) > most:
            self._unsaved.popleft().result()


def _identity_keys(loader: Loader, loaded: Loaded) -> list[bytes]:
    return [key_of("identity", loader.framings[0], origin) for origin in loader.origins(loaded)]


class _Crops(Mapping[Framing, torch.Tensor]):
    """A batch's crops, which are decoded when they are first used if no worker has done it."""

    def __init__(self, loader: Loader, loaded: Loaded) -> None:
        self._loader, self._loaded, self._batch = loader, loaded, loaded.batch
        self.were_used = False

    def __iter__(self) -> Iterator[Framing]:
        return iter(dict.fromkeys(self._loader.framings))

    def __len__(self) -> int:
        return len(set(self._loader.framings))

    def __getitem__(self, framing: Framing) -> torch.Tensor:
        self.were_used = True
        if self._batch is None:
            again = self._loader[replace(self._loaded.request, decode=True)]
            if again.batch is None or again.checksums != self._loaded.checksums:
                raise StablettaError("An image file changed while it was being read. The same command resumes.")
            self._batch = again.batch
        return self._batch.crops[framing]

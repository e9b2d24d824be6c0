"""Models' logits and features on a dataset, computed once and cached on disk."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import stabletta
from stabletta.core.errors import StablettaError, warn
from stabletta.core.paths import cache_folder
from stabletta.core.storage import replacing
from stabletta.data.dataset import Dataset, Indices
from stabletta.data.loader import Loaded, Loader, Request
from stabletta.imaging.conditions import Condition
from stabletta.models.classifier import Classifier
from stabletta.models.passes import Passes

Advance = Callable[[int], None]
"""Told how many more images are done."""

_BATCH = 64


@dataclass(frozen=True)
class Outputs:
    """For each model, a file-backed array with a row per image: its logits, then its features if asked for."""

    arrays: Sequence[NDArray[np.float32]]
    targets: Indices
    readable: NDArray[np.bool_]
    classes: int

    def logits(self, model: int, rows: Indices) -> torch.Tensor:
        return torch.from_numpy(self.arrays[model][rows, : self.classes])

    def features(self, model: int, rows: Indices) -> torch.Tensor:
        return torch.from_numpy(self.arrays[model][rows, self.classes :])


@dataclass(frozen=True)
class Extraction:
    classifiers: Sequence[Classifier]
    dataset: Dataset
    indices: Indices
    seed: int = 0
    features: bool = False
    workers: int | None = None

    def outputs(self, conditions: Sequence[Condition], advance: Advance) -> dict[Condition, Outputs]:
        """An interrupted call loses only the condition that it was working on."""
        if self.features and (
            blind := next((one for one in self.classifiers if "features" not in one.abilities), None)
        ):
            raise StablettaError(f"{blind.name} has no linear head whose features JointTempNet could read.")
        stamp = self._stamp()
        paths = {condition: [self._path(stamp, one, condition) for one in self.classifiers] for condition in conditions}
        missing = [condition for condition in conditions if not all(map(_is_whole, paths[condition]))]
        advance((len(conditions) - len(missing)) * len(self.indices))
        if missing:
            batches = [part.tolist() for part in np.split(self.indices, range(_BATCH, len(self.indices), _BATCH))]
            requests = (Request(batch, condition, self.seed) for condition in missing for batch in batches)
            loader = Loader(self.dataset, [classifier.framing for classifier in self.classifiers])
            loads = loader.load(requests, self.classifiers[0].device, self.workers)
            for condition in missing:
                self._store(itertools.islice(loads, len(batches)), paths[condition], advance)
        return {condition: self._open(paths[condition]) for condition in conditions}

    def _store(self, loads: Iterator[Loaded], paths: Sequence[Path], advance: Advance) -> None:
        row_of = {index: row for row, index in enumerate(self.indices.tolist())}
        wanted = [(one, path) for one, path in zip(self.classifiers, paths, strict=True) if not _is_whole(path)]
        arrays: dict[Path, NDArray[np.float32]] = {}
        for loaded in loads:
            for failure in loaded.failures:
                warn(f"Left out {failure['file']}: {failure['cause']}")
            for classifier, path in wanted if loaded.batch else ():
                outputs = Passes(loaded.batch).outputs(classifier)  # type: ignore[arg-type]
                values = torch.cat([outputs.logits, outputs.features], 1) if self.features else outputs.logits
                if path not in arrays:
                    arrays[path] = np.full((len(row_of), values.shape[1]), np.nan, np.float32)
                arrays[path][[row_of[index] for index in loaded.indices]] = values.cpu().numpy()
            advance(len(loaded.indices) + len(loaded.failures))
        if not arrays:
            raise StablettaError("No image could be read.")
        for path, array in arrays.items():
            with replacing(path) as scratch, scratch.open("wb") as file:
                np.save(file, array)
                file.write(_checksum(array))

    def _open(self, paths: Sequence[Path]) -> Outputs:
        arrays = [np.load(path, mmap_mode="r") for path in paths]
        labels = self.classifiers[0].labels
        return Outputs(arrays, self.dataset.targets(labels)[self.indices], np.isfinite(arrays[0][:, 0]), len(labels))

    def _stamp(self) -> str:
        indices = self.indices.tolist()
        return repr((stabletta.__version__, self.dataset.digest, self.dataset.checksums(indices), indices, self.seed))

    def _path(self, stamp: str, classifier: Classifier, condition: Condition) -> Path:
        engine = classifier.engine().name, self.features
        normalisation = classifier.network.mean.tolist(), classifier.network.std.tolist()
        key = repr((stamp, classifier.fingerprint, classifier.framing, normalisation, engine, condition))
        return cache_folder("outputs") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"


def _checksum(array: NDArray[np.float32]) -> bytes:
    """It follows the array in its file, where NumPy does not look."""
    return hashlib.sha256(array.data).digest()


def _is_whole(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            file.seek(-32, os.SEEK_END)
            return file.read() == _checksum(np.load(path, mmap_mode="r"))
    except Exception:  # NumPy reports a damaged header with several kinds of exception.
        return False

"""The labelled images and the forward passes on them. Every batch is saved, so a stopped search goes on."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

import stabletta
from stabletta.core import seeds
from stabletta.core.errors import StablettaError, warn
from stabletta.core.paths import cache_folder
from stabletta.core.tensor_files import DamagedFileError, read_tensors, write_tensors
from stabletta.data.dataset import Dataset, Indices
from stabletta.data.loader import Loader, Request
from stabletta.imaging.framing import Framing
from stabletta.imaging.images import to_levels
from stabletta.imaging.likeness import SKETCH
from stabletta.inference.pipeline import PLAIN, Pipeline, framings_of
from stabletta.methods.chain import Chain
from stabletta.methods.learned.look_alikes import turns_by_class
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

Tensors = dict[str, torch.Tensor]
Advance = Callable[[float], None]
"""Told each share of a job that is done."""

BATCH = 32
_THUMBNAIL = 16
# The fewest and the most images that each class gets before the rest of a sample is drawn at random.
_ALWAYS_KEPT = (4, 50)
_FORMAT = 2


@dataclass(frozen=True)
class Source:
    """A model stage and a view stage, with their outputs on some rows of the sample."""

    chain: Chain
    outputs: Outputs
    passes: float
    has_plain_pass: bool = True
    """Whether the plain answer comes with it at no further cost."""


class Sample:
    """Its rows are the readable images in the order of their pixels' hashes, so names and folders play no part."""

    def __init__(self, model: Model, dataset: Dataset, chosen: Indices, workers: int | None, advance: Advance) -> None:
        self.model, self.dataset, self._workers = model, dataset, workers
        engines = [member.engine().name for member in model.members]
        stamp = stabletta.__version__, _FORMAT, model.stamp, engines, dataset.digest, dataset.checksums(chosen.tolist())
        self.folder = cache_folder("tuning") / _digest(*stamp)
        """Where its passes are saved."""
        read = self._read_all(chosen, advance)
        order = read["identities"].argsort(stable=True)
        self.identities, self.thumbnails = read["identities"][order].numpy(), read["thumbnails"][order]
        self.sketches = read["sketches"][order]
        self.indices: Indices = read["indices"][order].numpy()
        self.targets = torch.from_numpy(dataset.targets(model.labels)[self.indices])
        self.plain = Source(PLAIN, Outputs(read["logits"], read["features"])[order], 1)

    def __len__(self) -> int:
        return len(self.indices)

    def loader(self, framings: Sequence[Framing]) -> Loader:
        return Loader(self.dataset, framings)

    def batches(self, parts: Sequence[Indices], framings: Sequence[Framing]) -> Iterator[Passes]:
        """One for each part of the rows, with the plain pass done already."""
        requests, lead = [Request(self.indices[rows].tolist()) for rows in parts], self.model.lead
        loads = self.loader([lead.framing, *framings]).load(requests, lead.device, self._workers) if parts else ()
        for rows, loaded in zip(parts, loads, strict=True):
            if loaded.batch is None or loaded.failures:
                raise StablettaError(f"{loaded.failures[0]['file']} could be read at first, but no longer.")
            passes = Passes(loaded.batch)
            passes.adopt(lead, self.plain.outputs[torch.from_numpy(rows)].map(lambda values: values.to(lead.device)))
            yield passes

    def run(self, chains: Sequence[Chain], rows: Indices, advance: Advance, model: Model | None = None) -> list[Source]:
        """The chains share their passes. One that learns goes through the rows in order, so it is saved only whole."""
        pipelines, parts = [Pipeline(model or self.model, chain) for chain in chains], in_parts(rows)
        keys = [_digest([chain.stored for chain in chains], self.indices[part].tolist()) for part in parts]
        stored = [self._stored(key) for key in keys]
        if any(chain.learns for chain in chains) and not all(stored):
            stored = [{}] * len(parts)
        missing = [at for at, tensors in enumerate(stored) if not tensors and chains]
        advance(1 - len(missing) / len(parts))
        for at, passes in zip(
            missing, self.batches([parts[at] for at in missing], framings_of(pipelines)), strict=True
        ):
            stored[at] = {}
            for number, result in enumerate(pipeline(passes) for pipeline in pipelines):
                own = {"logits": result.outputs.logits, "features": result.outputs.features}
                own["passes"] = torch.full([len(parts[at])], float(result.cost.passes))
                own["plain"] = torch.tensor([result.cost.has_plain_pass(self.model.lead)])
                stored[at] |= {f"{name}.{number}": values.cpu() for name, values in own.items()}
            self._store(keys[at], stored[at])
            advance(1 / len(parts))

        def joined(name: str, number: int) -> torch.Tensor:
            return torch.cat([tensors[f"{name}.{number}"] for tensors in stored])

        def source(chain: Chain, at: int) -> Source:
            outputs = Outputs(joined("logits", at), joined("features", at))
            return Source(chain, outputs, float(joined("passes", at).mean()), bool(joined("plain", at).all()))

        return [source(chain, at) for at, chain in enumerate(chains)]

    def remembered(self, key: object, make: Callable[[], Tensors]) -> Tensors:
        return self._stored(_digest(key)) or self._store(_digest(key), make())

    def _read_all(self, chosen: Indices, advance: Advance) -> Tensors:
        lead, parts = self.model.lead, [part.tolist() for part in in_parts(chosen)]
        stored = [self._stored(_digest(part)) for part in parts]
        missing = [at for at, tensors in enumerate(stored) if not tensors]
        advance(1 - len(missing) / len(parts))
        requests = [Request(parts[at]) for at in missing]
        loads = self.loader([lead.framing, SKETCH]).load(requests, lead.device, self._workers)
        for at, loaded in zip(missing, loads, strict=True):
            for failure in loaded.failures:
                warn(f"Left out {failure['file']}: {failure['cause']}")
            if loaded.batch is not None:
                outputs = Pipeline(lead, PLAIN)(Passes(loaded.batch)).outputs.map(torch.Tensor.cpu)
                tensors = {
                    "logits": outputs.logits,
                    "features": outputs.features,
                    "indices": torch.tensor(loaded.indices),
                }
                tensors["identities"] = torch.tensor(loaded.batch.identities)
                tensors["thumbnails"] = functional.adaptive_avg_pool2d(loaded.batch.pixels(lead.framing), _THUMBNAIL)
                tensors["sketches"] = to_levels(loaded.batch.pixels(SKETCH).mean(1))
                stored[at] = self._store(_digest(parts[at]), tensors)
            advance(1 / len(parts))
        if not (read := list(filter(None, stored))):
            raise StablettaError("No image could be read.")
        return {name: torch.cat([tensors[name] for tensors in read]) for name in read[0]}

    def _stored(self, key: str) -> Tensors:
        with suppress(DamagedFileError):
            return read_tensors(self.folder / key, "saved passes", _FORMAT)[0]
        return {}

    def _store(self, key: str, tensors: Tensors) -> Tensors:
        write_tensors(self.folder / key, tensors, {"format": _FORMAT})
        return tensors


def choose_images(targets: Indices, limit: int, seed: int) -> Indices:
    """Return a seeded sample of at most `limit` images, in which a rare class keeps enough to be protected."""
    order = seeds.generator("sample", seed).permutation(len(targets))
    least = min(max(limit // (4 * len(np.unique(targets))), _ALWAYS_KEPT[0]), _ALWAYS_KEPT[1])
    turns = turns_by_class(torch.from_numpy(targets[order])).numpy()
    return np.sort(order[np.argsort(np.minimum(turns, least), kind="stable")][:limit])


def in_parts(rows: Indices) -> list[Indices]:
    """Of nearly equal size, so that none is too small for batch statistics."""
    return np.array_split(rows, -(-len(rows) // BATCH))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

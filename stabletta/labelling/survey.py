"""One pass of some networks over a folder's pictures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from stabletta.core.errors import StablettaError
from stabletta.core.processes import Processes
from stabletta.data.dataset import Dataset, Indices, in_pieces
from stabletta.data.loader import Loader, Request
from stabletta.inference.driver import Advance, Driver
from stabletta.models.classifier import Classifier, require_finite
from stabletta.models.outputs import Outputs

BATCH = 16


@dataclass(frozen=True, eq=False)
class Survey:
    """What some networks said about the pictures that could be read."""

    indices: Indices
    """The pictures' places in their data set."""
    checksums: Sequence[bytes]
    outputs: Sequence[Outputs]
    """One for each network, on the CPU. There are none if no picture could be read."""
    unreadable: Mapping[str, str]
    """The cause, by the name of each other file."""

    @classmethod
    def join(cls, parts: Sequence["Survey"]) -> "Survey":
        """Put together the surveys of other pictures by the same networks, in the order of the data set."""
        unreadable = {name: cause for part in parts for name, cause in part.unreadable.items()}
        outputs = [Outputs.join(own) for own in zip(*(part.outputs for part in parts if part.outputs), strict=True)]
        if not outputs:
            name, cause = next(iter(unreadable.items()))
            raise StablettaError(f"No picture could be read. {name}: {cause}")
        indices = np.concatenate([part.indices for part in parts])
        checksums = [checksum for part in parts for checksum in part.checksums]
        return cls(indices, checksums, outputs, unreadable).rows(indices.argsort())

    def beside(self, other: "Survey") -> "Survey":
        """Add a survey by other networks. A file that became unreadable in between is left out."""
        _, ours, theirs = np.intersect1d(self.indices, other.indices, return_indices=True)
        first, second = self.rows(ours), other.rows(theirs)
        unreadable = {**self.unreadable, **other.unreadable}
        return Survey(first.indices, first.checksums, [*first.outputs, *second.outputs], unreadable)

    @cached_property
    def keys(self) -> list[str]:
        """A name for each picture that comes from its content, and so outlasts a renaming. Copies are numbered."""
        copies, keys = Counter[bytes](), []
        for checksum in self.checksums:
            copies[checksum] += 1
            # The letter keeps a spreadsheet from reading a key like 12e345 as a number.
            keys.append(f"p{checksum[:8].hex()}-{copies[checksum]}")
        return keys

    def rows(self, rows: Indices) -> "Survey":
        """Return the survey of these rows."""
        if np.array_equal(rows, np.arange(len(self.indices))):
            return self
        outputs = [own[torch.from_numpy(rows)] for own in self.outputs]
        return Survey(self.indices[rows], [self.checksums[row] for row in rows], outputs, self.unreadable)


def survey_batches(
    dataset: Dataset,
    batches: Iterable[Sequence[int]],
    networks: Sequence[Classifier],
    driver: Driver,
    allow_truncated: bool = False,
) -> Iterator[Survey]:
    """Yield a survey of each batch of pictures. A picture is decoded once for all the networks."""
    loader = Loader(dataset, [network.framing for network in networks], allow_truncated=allow_truncated)
    for loaded, passes in driver.feed(loader, map(Request, batches)):
        outputs = [
            require_finite(passes.outputs(network).map(torch.Tensor.cpu), network.name)
            for network in networks
            if passes is not None
        ]
        unreadable = {failure["file"]: failure["cause"] for failure in loaded.failures}
        yield Survey(np.array(loaded.indices, np.int64), loaded.checksums, outputs, unreadable)


def survey(
    dataset: Dataset,
    networks: Sequence[Classifier],
    driver: Driver,
    processes: Processes,
    advance: Advance,
    allow_truncated: bool = False,
) -> Survey | None:
    """Survey a whole data set. Under torchrun the processes share the batches, and only the first gets the result."""
    batches, parts = in_pieces(range(len(dataset)), BATCH), list[Survey]()
    own = [batch for number, batch in enumerate(batches) if processes.owns(number)]
    done = ([part] for part in survey_batches(dataset, own, networks, driver, allow_truncated))
    for part in processes.in_order(len(batches), done):
        parts += part
        advance(1 / len(batches))
    return Survey.join(parts) if parts else None

"""Outputs that can be read again and again, without all being in memory."""

import tempfile
from collections.abc import Iterable, Iterator

import safetensors.torch

from stabletta.models.outputs import Outputs

_IN_MEMORY_BYTES = 32 * 2**20


class Spool:
    """Reads all of `batches` at once. What does not fit in memory goes to a temporary file."""

    def __init__(self, batches: Iterable[Outputs]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._places: list[tuple[int, int]] = []
        for batch in batches:
            own = batch.map(lambda values: values.contiguous().clone())
            data = safetensors.torch.save({**own.extras, ".logits": own.logits, ".features": own.features})
            self._places.append((self._file.tell(), self._file.write(data)))

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Outputs]:
        for start, size in self._places:
            self._file.seek(start)
            tensors = safetensors.torch.load(self._file.read(size))
            yield Outputs(tensors.pop(".logits"), tensors.pop(".features"), tensors)

    def close(self) -> None:
        self._file.close()

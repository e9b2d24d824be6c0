"""Running a chain's set stages on a stream of outputs, in flat memory."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing

import torch

from stabletta.core.errors import StablettaError
from stabletta.methods.base import Method, SetMethod
from stabletta.methods.chain import Chain
from stabletta.methods.learned.base import PerImage
from stabletta.models.classifier import require_finite
from stabletta.models.outputs import Outputs

_IN_MEMORY_BYTES = 32 * 2**20


def carried(chain: Chain, outputs: Outputs) -> Outputs:
    """Return what `finish` needs of a batch's outputs."""
    return outputs if chain.needs("features") else Outputs(outputs.logits, outputs.features[:, :0], outputs.extras)


def finish(chain: Chain, batches: Iterable[Outputs]) -> Iterator[Outputs]:
    """Run the deferred set stages, on the CPU. Each batch comes out as soon as they allow, with its extras."""
    stream: Iterator[Outputs] = (carried(chain, batch).map(torch.Tensor.cpu) for batch in batches)
    for stage in chain.deferred:
        stream = _through(stage, stream)
    return (require_finite(batch, chain.name) for batch in stream)


def corrected_by(stage: SetMethod, batch: Outputs) -> Outputs:
    """Apply a set stage that needs no other batch."""
    return _corrected(stage, batch, stage.correct(batch))


def _through(stage: SetMethod, batches: Iterator[Outputs]) -> Iterator[Outputs]:
    if stage.reach == "set":
        with closing(_Spool(batches)) as spool:
            yield from _rejoined(stage, iter(spool), stage.stream(spool)) if len(spool) else ()
    elif stage.reach == "past":
        waiting: deque[Outputs] = deque()

        def read() -> Iterator[Outputs]:
            for batch in batches:
                waiting.append(batch)
                yield batch

        yield from _rejoined(stage, iter(lambda: waiting.popleft() if waiting else None, None), stage.stream(read()))
    else:
        for batch in batches:
            yield corrected_by(stage, batch)


def _rejoined(stage: SetMethod, batches: Iterator[Outputs], pieces: Iterable[torch.Tensor]) -> Iterator[Outputs]:
    """Cut a stage's logits, which come in pieces of any size, to the batches that they belong to."""
    batch: Outputs | None = None
    held = torch.empty(0)
    for piece in pieces:
        held = torch.cat([held, piece]) if len(held) else piece
        while len(held):
            batch = next(batches, None) if batch is None else batch
            if batch is None or len(held) < len(batch):
                break
            logits, held = held[: len(batch)], held[len(batch) :]
            yield _corrected(stage, batch, logits)
            batch = None
    if next(batches, batch) is not None or len(held):
        raise StablettaError(f"The method {stage.name} must return one row of logits for each image.")


def _corrected(stage: SetMethod, outputs: Outputs, logits: torch.Tensor) -> Outputs:
    corrected = outputs.with_logits(require_shape(stage, logits, *outputs.logits.shape))
    sure = stage.may_be_sure(corrected) if isinstance(stage, PerImage) else None
    if sure is None:
        return corrected
    # An answer is sure if no stage denies it.
    return corrected.with_extras(sure=sure & outputs.extras.get("sure", sure))


def require_shape(method: Method, logits: torch.Tensor, *shape: int) -> torch.Tensor:
    if logits.shape != shape:
        raise StablettaError(f"The method {method.name} returned logits {list(logits.shape)}, not {list(shape)}.")
    return logits


class _Spool:
    """Batches that can be read again and again. What does not fit in memory goes to a temporary file."""

    def __init__(self, batches: Iterable[Outputs]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._places = [(self._file.tell(), self._file.write(batch.packed())) for batch in batches]

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Outputs]:
        for start, size in self._places:
            self._file.seek(start)
            yield Outputs.unpacked(self._file.read(size))

    def close(self) -> None:
        self._file.close()

"""Score the chunks that a result folder lacks. The passes behind them come from the driver."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import torch

from stabletta.core.devices import upload
from stabletta.core.processes import Processes
from stabletta.core.tensor_files import DamagedFileError
from stabletta.data.containers import checksum
from stabletta.data.dataset import Dataset
from stabletta.data.loader import Loader, Request
from stabletta.evaluation import leakage
from stabletta.evaluation.folder import WAITING_EXTRAS, ResultFolder
from stabletta.evaluation.metrics import score
from stabletta.evaluation.streams import Stream, loader_for
from stabletta.evaluation.subject import EvaluatedModel
from stabletta.imaging.images import load_image
from stabletta.inference.driver import Driver, FedBatch
from stabletta.inference.pipeline import Pipeline, Result
from stabletta.inference.set_stages import carried
from stabletta.inference.store import Store
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Cost, join_engines

# Saving runs behind the model, but not so far that results pile up in memory.
_UNSAVED_CHUNKS = 2


@dataclass
class _RunInChunk:
    """What one run has made of a chunk so far."""

    scores: list[torch.Tensor] = field(default_factory=list)
    sure: list[torch.Tensor] = field(default_factory=list)
    logits: list[torch.Tensor] = field(default_factory=list)
    """They are kept only if the user asks, and if no stage is still to come."""
    waiting: list[Outputs] = field(default_factory=list)
    """The outputs that wait for set stages which need other chunks."""
    costs: list[Cost] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    state: AdaptationState | None = None

    def add(self, result: Result, targets: torch.Tensor) -> None:
        self.scores.append(score(result.outputs.logits, targets))
        if "sure" in result.outputs.extras:
            self.sure.append(result.outputs.extras["sure"])
        self.costs.append(result.cost)
        self.counts["passes"] += round(len(targets) * result.cost.passes)
        if result.step and result.step.decision:
            self.counts[f"decision:{result.step.decision.kind}"] += len(targets)
        if result.step and result.step.alarm:
            self.counts[f"alarm:{result.step.alarm.kind}"] += 1

    def tensors(self) -> dict[str, torch.Tensor]:
        kinds = {"scores": self.scores, "sure": self.sure, "logits": self.logits}
        tensors = {name: torch.cat(parts) for name, parts in kinds.items() if parts}
        if self.waiting:
            joined = Outputs.join(self.waiting)
            tensors |= {"waiting": joined.logits} | ({"features": joined.features} if joined.features.numel() else {})
            tensors |= {name: values for name, values in joined.extras.items() if name in WAITING_EXTRAS}
        return tensors


class Runner:
    """Scores one model's streams, a chunk at a time, and saves each chunk in the result folder."""

    def __init__(
        self, subject: EvaluatedModel, folder: ResultFolder, processes: Processes, store: Store, workers: int | None
    ) -> None:
        self._plan, self._subject, self._folder = folder.plan, subject, folder
        self._processes = processes
        partner = None if self._plan.partner_image is None else load_image(self._plan.partner_image)
        self._driver = Driver(subject.model.device, store, workers, partner)
        self._latest: dict[int, Stream] = {}
        self._unfinished_lanes: set[int] = set()
        self._checksums: dict[int, int] = {}
        self._clock = 0.0

    def run(self, streams: Sequence[Stream], advance: Callable[[float, bool], None]) -> None:
        """Score the missing chunks. `advance` is told each share of a stream, and whether it was done before."""
        framings = self._subject.framings([run for stream in streams for run in stream.runs])
        loader = loader_for(self._plan, streams[0].dataset, framings)
        self._checksums.clear()
        work = [(stream, self._missing_chunks(stream, loader)) for stream in streams]
        requests = (request for stream, chunks in work for chunk in chunks for request in stream.requests(chunk))
        for stream, chunks in work:
            advance(1 - len(chunks) / len(stream.chunks), True)
        self._clock = time.perf_counter()
        loads = self._driver.feed(loader, requests)
        # MPS must be used by one thread at a time.
        unsaved = 0 if self._subject.model.device.type == "mps" else _UNSAVED_CHUNKS
        saving: deque[Future[None]] = deque()
        with closing(loads), ThreadPoolExecutor(1) as saver:
            for stream, chunks in work:
                pipelines = self._pipelines(stream, chunks[0]) if chunks else []
                for chunk in chunks:
                    count = len(stream.requests(chunk))
                    batches = _reporting(islice(loads, count), partial(advance, 1 / count / len(stream.chunks), False))
                    saving.append(saver.submit(self._compute(stream, chunk, batches, pipelines)))
                    # A continued state is read back from the folder, so a learning stream ends fully saved.
                    while len(saving) > (0 if stream.learns and chunk == chunks[-1] else unsaved):
                        saving.popleft().result()
                self._latest[stream.lane] = stream
            for save in saving:
                save.result()

    def _missing_chunks(self, stream: Stream, loader: Loader) -> list[int]:
        if not stream.learns:
            own = (chunk for chunk in stream.chunks if self._processes.owns(stream.lane + chunk))
            return [chunk for chunk in own if not self._is_done(stream, chunk, loader)]
        if not self._processes.owns(stream.lane):
            return []
        # What was learned from a chunk that must be done again is void too.
        follows_missing_work = stream.lane in self._unfinished_lanes
        missing = (chunk for chunk in stream.chunks if follows_missing_work or not self._is_done(stream, chunk, loader))
        first = next(missing, len(stream.chunks))
        chunks = list(stream.chunks[first if self._has_states(stream, first - 1) else 0 :])
        for chunk in chunks:
            self._unfinished_lanes.add(stream.lane)
            self._folder.drop_chunk(stream.key, chunk)
        return chunks

    def _is_done(self, stream: Stream, chunk: int, loader: Loader) -> bool:
        """A chunk is not done if it is damaged, if a file has changed, or if one that it left out can now be read."""
        if not self._folder.has_chunk(stream.key, chunk):
            return False
        try:
            tensors = self._folder.read_chunk(stream.key, chunk)[0]
        except DamagedFileError:
            return False
        scored = tensors["places"][:, 0].tolist()
        # Chunks of formats 1 and 2 have no checksums.
        if "checksums" in tensors and tensors["checksums"].tolist() != self._checksums_of(stream.dataset, scored):
            return False
        left_out = (index for request in stream.requests(chunk) for index in request.indices if index not in scored)
        return not any(loader[Request([index])].batch for index in left_out)

    def _checksums_of(self, dataset: Dataset, indices: Sequence[int]) -> list[int]:
        """Return these files' checksums. Each is read once, however many streams hold it."""
        new = [index for index in indices if index not in self._checksums]
        self._checksums.update(zip(new, (_short(checksum(content)) for content in dataset.contents(new)), strict=True))
        return [self._checksums[index] for index in indices]

    def _has_states(self, stream: Stream, chunk: int) -> bool:
        try:
            return all(self._state(stream, chunk, at) for at, run in enumerate(stream.runs) if run.chain.learns)
        except DamagedFileError:
            return False

    def _state(self, stream: Stream, chunk: int, number: int) -> AdaptationState:
        return AdaptationState.load(self._folder.state(stream.key, chunk, number))

    def _pipelines(self, stream: Stream, chunk: int) -> list[Pipeline]:
        before, pipelines = stream if chunk else self._latest.get(stream.lane), []
        for number, run in enumerate(stream.runs):
            goes_on = run.chain.learns if chunk else run.continual
            state = self._state(before, before.chunks[chunk - 1], number) if before and goes_on else None
            model = self._subject.model_for(run, stream.condition.corruption)
            pipelines.append(Pipeline(model, run.seeded(stream.seed), state))
        return pipelines

    def _compute(
        self, stream: Stream, chunk: int, loads: Iterable[FedBatch], pipelines: Sequence[Pipeline]
    ) -> Callable[[], None]:
        """Return the job of saving the chunk, which is the first to wait for a GPU."""
        tallies = [_RunInChunk() for _ in pipelines]
        places, checksums, failures = [], list[int](), []
        for number, (loaded, passes) in enumerate(loads, chunk * stream.chunk_size // stream.batch_size):
            failures += loaded.failures
            if passes is None:
                continue
            places += [(index, number) for index in loaded.indices]
            checksums += map(_short, loaded.checksums)
            targets = stream.targets[loaded.indices]
            on_device = upload(torch.from_numpy(targets), self._subject.model.device)
            for pipeline, tally in zip(pipelines, tallies, strict=True):
                result = pipeline(passes)
                tally.add(result, on_device)
                tally.counts.update(leakage.meetings(pipeline.chain, passes.batch.identities, targets))
                if pipeline.chain.deferred:
                    tally.waiting.append(carried(pipeline.chain, result.outputs))
                elif self._plan.save_logits:
                    tally.logits.append(result.outputs.logits)
        for pipeline, tally in zip(pipelines, tallies, strict=True):
            tally.state = pipeline.state
        return lambda: self._save(stream, chunk, tallies, places, checksums, failures)

    def _save(
        self,
        stream: Stream,
        chunk: int,
        tallies: list[_RunInChunk],
        places: list[tuple[int, int]],
        checksums: list[int],
        failures: list[dict[str, str]],
    ) -> None:
        tensors = {"places": torch.tensor(places, dtype=torch.int64).view(-1, 2)}
        tensors["checksums"] = torch.tensor(checksums, dtype=torch.int64)
        for number, tally in enumerate(tallies):
            if tally.state is not None:
                tally.state.save(self._folder.state(stream.key, chunk, number))
            tensors |= {f"{kind}.{number}": values.cpu() for kind, values in tally.tensors().items()}
        runs = [{**tally.counts, "seconds": sum(cost.seconds for cost in tally.costs)} for tally in tallies]
        engines = [join_engines(cost.engine for cost in tally.costs) for tally in tallies]
        watches = {work.stopwatch for tally in tallies for cost in tally.costs for work in cost.work.values()}
        busy = sum(watch.seconds for watch in watches if watch)
        started, self._clock = self._clock, time.perf_counter()
        header = {"runs": runs, "engines": engines, "busy": busy, "wall": self._clock - started, "failures": failures}
        self._folder.write_chunk(stream.key, chunk, tensors, header)
        for number in (number for number, tally in enumerate(tallies) if tally.state is not None):
            self._folder.state(stream.key, chunk - 1, number).unlink(missing_ok=True)


def _short(digest: bytes) -> int:
    """Return a file's checksum as chunks keep it."""
    return int.from_bytes(digest[:7])


def _reporting(loads: Iterable[FedBatch], report: Callable[[], None]) -> Iterable[FedBatch]:
    for loaded in loads:
        yield loaded
        report()

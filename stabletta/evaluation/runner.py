"""Compute the chunks that a result folder lacks."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice

import torch

from stabletta.adapt.state import AdaptationState
from stabletta.adapt.tent import Tent
from stabletta.data.loader import Delivery, Loader
from stabletta.evaluation import leakage
from stabletta.evaluation.folder import ResultFolder
from stabletta.evaluation.metrics import score
from stabletta.evaluation.plan import Plan
from stabletta.evaluation.processes import Processes
from stabletta.evaluation.streams import Stream
from stabletta.evaluation.subject import Subject
from stabletta.images import load_image
from stabletta.models.devices import upload
from stabletta.passes import Charge, Passes
from stabletta.views.experts import Views

# Saving runs behind the model, but not so far that results pile up in memory.
_UNSAVED_CHUNKS = 2


@dataclass
class _Tally:
    """One run's share of a chunk."""

    scores: list[torch.Tensor] = field(default_factory=list)
    logits: list[torch.Tensor] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    state: AdaptationState | None = None


class Runner:
    def __init__(
        self, plan: Plan, subject: Subject, folder: ResultFolder, processes: Processes, workers: int | None
    ) -> None:
        self._plan, self._subject, self._folder, self._processes = plan, subject, folder, processes
        self._workers = workers
        self._reference = None if plan.partner_image is None else load_image(plan.partner_image)
        self._chain_ends: dict[int, Stream] = {}
        self._clock = 0.0

    def run(self, streams: Sequence[Stream], advance: Callable[[float, bool], None]) -> None:
        """`advance` is told each share of a stream that is done, and whether it was done before."""
        work = [(stream, self._missing_chunks(stream)) for stream in streams]
        requests = (request for stream, chunks in work for chunk in chunks for request in stream.requests(chunk))
        for stream, chunks in work:
            advance(1 - len(chunks) / len(stream.chunks), True)
        framings = self._subject.framings([run for stream in streams for run in stream.runs])
        loader = Loader(streams[0].dataset, framings, self._plan.upright, self._plan.frost_textures)
        self._clock = time.perf_counter()
        deliveries = loader.deliver(requests, self._subject.device, self._workers)
        saving: deque[Future[None]] = deque()
        with ThreadPoolExecutor(1) as saver:
            for stream, chunks in work:
                tents = self._tents(stream, chunks[0]) if chunks else {}
                for chunk in chunks:
                    count = len(stream.requests(chunk))
                    share = 1 / count / len(stream.chunks)
                    batches = _reporting(islice(deliveries, count), partial(advance, share, False))
                    saving.append(saver.submit(self._compute(stream, chunk, batches, tents)))
                    # A continued state is read back from the folder, so a learning stream ends fully saved.
                    while len(saving) > (0 if stream.learns and chunk == chunks[-1] else _UNSAVED_CHUNKS):
                        saving.popleft().result()
                self._chain_ends[stream.chain] = stream
            for save in saving:
                save.result()

    def _missing_chunks(self, stream: Stream) -> list[int]:
        missing = [chunk for chunk in stream.chunks if not self._folder.has_chunk(stream.key, chunk)]
        if not stream.learns:
            return [chunk for chunk in missing if self._processes.owns(stream.chain + chunk)]
        if not missing or not self._processes.owns(stream.chain):
            return []
        learners = [number for number, run in enumerate(stream.runs) if run.learns]
        resumable = all(self._folder.state(stream.key, missing[0] - 1, run).is_file() for run in learners)
        return list(stream.chunks[missing[0] if resumable else 0 :])

    def _tents(self, stream: Stream, chunk: int) -> dict[int, Tent]:
        tents = {}
        before = stream if chunk else self._chain_ends.get(stream.chain)
        for number, run in enumerate(stream.runs):
            if run.tent is not None:
                state = None
                if run.learns and before is not None:
                    state = AdaptationState.load(self._folder.state(before.key, before.chunks[chunk - 1], number))
                model = self._subject.model_for(run, stream.condition.corruption)
                tents[number] = Tent(model, state=state, **asdict(run.tent))
        return tents

    def _compute(
        self, stream: Stream, chunk: int, deliveries: Iterable[Delivery], tents: dict[int, Tent]
    ) -> Callable[[], None]:
        """Returns the job of saving the chunk, which is the first to wait for a GPU."""
        tallies = [_Tally() for _ in stream.runs]
        places, failures = [], []
        for number, delivery in enumerate(deliveries):
            failures += delivery.failures
            places += [(index, chunk * stream.chunk_size // stream.batch_size + number) for index in delivery.indices]
            self._tally(stream, delivery, tents, tallies)
        for number, tent in tents.items():
            tallies[number].state = tent.state if stream.runs[number].learns else None
        return lambda: self._save(stream, chunk, tallies, places, failures)

    def _tally(self, stream: Stream, delivery: Delivery, tents: dict[int, Tent], tallies: list[_Tally]) -> None:
        if delivery.batch is None:
            return
        most: dict[Views, int] = {}
        for method in (run.method for run in stream.runs if not run.method.early_stop):
            if method.views is not None:
                most[method.views] = max(most.get(method.views, 0), method.n or 0)
        passes = Passes(delivery.batch, self._reference, most)
        targets = stream.targets[delivery.indices]
        on_device = upload(torch.from_numpy(targets), self._subject.device)
        for number, (run, tally) in enumerate(zip(stream.runs, tallies, strict=True)):
            if number in tents:
                step = tents[number].step(passes)
                logits = step.logits
                tally.counts.update([f"alarm:{step.alarm.kind}"] if step.alarm else [])
            else:
                logits = run.method(self._subject.model_for(run, stream.condition.corruption), passes)
            tally.scores.append(score(logits, on_device))
            if self._plan.save_logits or run.method.name == "coherent":
                tally.logits.append(logits)
            bill = passes.take_bill()
            tally.charges += bill
            same, met = leakage.meetings(run.method, delivery.batch.identities, targets)
            tally.counts.update(same=same, met=met)
            tally.counts["passes"] += round(len(targets) * sum(charge.passes for charge in bill))

    def _save(
        self,
        stream: Stream,
        chunk: int,
        tallies: list[_Tally],
        places: list[tuple[int, int]],
        failures: list[dict[str, str]],
    ) -> None:
        tensors = {"places": torch.tensor(places, dtype=torch.int64).view(-1, 2)}
        for number, tally in enumerate(tallies):
            if tally.state is not None:
                tally.state.save(self._folder.state(stream.key, chunk, number))
            parts = {"scores": tally.scores, "logits": tally.logits}
            tensors |= {f"{kind}.{number}": torch.cat(values).cpu() for kind, values in parts.items() if values}
        runs = [
            {**tally.counts, "seconds": sum(charge.stopwatch.seconds * charge.share for charge in tally.charges)}
            for tally in tallies
        ]
        busy = sum(watch.seconds for watch in {charge.stopwatch for tally in tallies for charge in tally.charges})
        started, self._clock = self._clock, time.perf_counter()
        header = {"runs": runs, "busy": busy, "wall": self._clock - started, "failures": failures}
        self._folder.write_chunk(stream.key, chunk, tensors, header)
        for number in (number for number, tally in enumerate(tallies) if tally.state is not None):
            self._folder.state(stream.key, chunk - 1, number).unlink(missing_ok=True)


def _reporting(deliveries: Iterable[Delivery], report: Callable[[], None]) -> Iterable[Delivery]:
    for delivery in deliveries:
        yield delivery
        report()

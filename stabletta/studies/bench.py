"""Time N views of one image on each of our paths and on their peers, interleaved in one run."""

import statistics
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import psutil
import torch
from torch import nn

from stabletta.core.devices import synchronize
from stabletta.core.errors import StablettaWarning
from stabletta.core.paths import example_photos
from stabletta.imaging.framing import Batch
from stabletta.imaging.images import load_image
from stabletta.methods.experts import Experts, Views
from stabletta.methods.view_stage.stable import Stable
from stabletta.methods.votes import vote
from stabletta.models.classifier import Classifier
from stabletta.models.loading import load
from stabletta.models.passes import Passes

_PATHS = {
    "cpu": [("torch", "fp32"), ("openvino", "fp32"), ("openvino", "bf16"), ("openvino", "int8")],
    "cuda": [("torch", "fp32"), ("torch", "fp16"), ("torch", "bf16")],
    "mps": [("torch", "fp32"), ("torch", "fp16")],
}


@dataclass
class Entrant:
    name: str
    work: Callable[[], torch.Tensor]
    """A function that classifies the current photo and returns `[1, C]` log-probabilities."""
    comparable: bool = True
    """Whether it sees the same views as the plain loop."""
    seconds: list[float] = field(default_factory=list)
    answers: list[torch.Tensor] = field(default_factory=list)
    peak_bytes: int = 0


class Bench:
    def __init__(self, model: str | nn.Module, loading: Mapping[str, Any], n: int) -> None:
        """Load the model with the arguments in `loading`. A precision or back end among them limits our paths."""
        self._loading: dict[str, Any] = {"precision": "auto", "backend": "auto", **loading}
        self.reference = load(model, **{**self._loading, "precision": "auto", "backend": "eager"})
        self._model, self._n, self._method = model, n, Stable(n=n)
        self._photos = [load_image(path) for path in example_photos()]
        self._show(0)
        network = self.reference.network
        self.entrants = [
            Entrant("PyTorch loop", lambda: vote(torch.stack([network(view[None]) for view in self._views]))),
            Entrant("PyTorch batch", lambda: vote(network(self._views)[:, None])),
        ]
        if find_spec("ttach"):
            self.entrants.append(self._ttach())
        self.entrants += self._our_paths()

    @torch.no_grad()
    def run(self, rounds: int, advance: Callable[[], None]) -> list[dict[str, Any]]:
        """Time every entrant on another photo each round. Peers get their views ready-made; ours make their own."""
        device = self.reference.device
        for entrant in self.entrants:
            entrant.work()
            with _peak_memory(device, entrant):
                entrant.work()
        for turn in range(rounds):
            self._show(turn)
            # Rotated, so that no entrant always follows the same one.
            first = turn % len(self.entrants)
            for entrant in self.entrants[first:] + self.entrants[:first]:
                synchronize(device)
                started = time.perf_counter()
                answer = entrant.work().cpu()
                entrant.seconds.append(time.perf_counter() - started)
                entrant.answers.append(answer)
            advance()
        peers = [one for one in self.entrants if one.name in ("PyTorch loop", "ttach")]
        baseline = min(statistics.median(one.seconds) for one in peers)
        return [self._row(entrant, baseline) for entrant in self.entrants]

    def _row(self, entrant: Entrant, baseline: float) -> dict[str, Any]:
        median = statistics.median(entrant.seconds)
        row = {"path": entrant.name, "median": median, "fastest": min(entrant.seconds)}
        row |= {"slowest": max(entrant.seconds), "ratio": baseline / median, "peak_bytes": entrant.peak_bytes}
        ours, theirs = torch.cat(entrant.answers), torch.cat(self.entrants[0].answers)
        same = float((ours.argmax(-1) == theirs.argmax(-1)).float().mean())
        gap = float((ours.exp() - theirs.exp()).abs().max())
        return row | ({"same_top1": same, "largest_gap": gap} if entrant.comparable else {})

    def _show(self, turn: int) -> None:
        reference = self.reference
        self._batch = Batch.cut([self._photos[turn % len(self._photos)]], [reference.framing])
        self._pixels = self._batch.pixels(reference.framing, reference.device)
        self._views = Experts(reference, Passes(self._batch), Views()).render(range(self._n))[:]

    def _ttach(self) -> Entrant:
        import ttach

        # The cheapest of its transforms, so that it pays for little but its N passes.
        factors = torch.linspace(0.9, 1.1, self._n).tolist()
        transforms = ttach.Multiply(factors)
        transforms.params = factors
        wrapped = ttach.ClassificationTTAWrapper(self.reference.network, ttach.Compose([transforms]))
        return Entrant("ttach", lambda: wrapped(self._pixels).log_softmax(-1), comparable=False)

    def _our_paths(self) -> Iterator[Entrant]:
        device = self.reference.device
        for backend, precision in _PATHS[device.type]:
            path: dict[str, Any] = {"backend": backend, "precision": precision}
            unwanted = any(self._loading[name] not in ("auto", value) for name, value in path.items())
            if unwanted or (backend == "openvino" and find_spec("openvino") is None):
                continue
            classifier = load(self._model, **self._loading | path)
            with warnings.catch_warnings(action="ignore", category=StablettaWarning):
                name = classifier.engine().name
            if name.startswith(backend) and precision in name:
                yield Entrant(name, partial(self._classify, classifier))

    def _classify(self, classifier: Classifier) -> torch.Tensor:
        return self._method.outputs(classifier, Passes(self._batch)).logits


def random_model(architecture: str) -> nn.Module:
    """Return a timm architecture with random weights, which need no download and run just as fast."""
    import timm

    return timm.create_model(architecture.removeprefix("timm/"), pretrained=False)


@contextmanager
def _peak_memory(device: torch.device, entrant: Entrant) -> Iterator[None]:
    """Record how much more memory the block takes than was held before it, on the GPU or else in the process."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        yield
        entrant.peak_bytes = torch.cuda.max_memory_allocated(device) - before
        return
    process, done = psutil.Process(), threading.Event()
    before = process.memory_info().rss

    def watch() -> None:
        while not done.wait(0.002):
            entrant.peak_bytes = max(entrant.peak_bytes, process.memory_info().rss - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()

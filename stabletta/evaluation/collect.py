"""From a stream's finished chunks to its runs' figures and per-image predictions."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

from stabletta.duo.pair import Duo, members
from stabletta.errors import StablettaError
from stabletta.evaluation import leakage
from stabletta.evaluation.folder import ResultFolder
from stabletta.evaluation.metrics import Scores, compare, score
from stabletta.evaluation.plan import Plan, Run
from stabletta.evaluation.smoothing import smoothed
from stabletta.evaluation.streams import Stream
from stabletta.evaluation.subject import Subject
from stabletta.methods import engine_name
from stabletta.records import write_records


class Outcome:
    """All that is known about one finished stream."""

    def __init__(self, plan: Plan, subject: Subject, stream: Stream, folder: ResultFolder) -> None:
        self.stream, self._plan, self._subject, self._folder = stream, plan, subject, folder
        self.failures: list[dict[str, str]] = []
        self._totals: list[Counter[str]] = [Counter() for _ in stream.runs]
        kept, idle = [], 0.0
        for chunk in stream.chunks:
            tensors, header = folder.read_chunk(stream.key, chunk)
            self.failures += header["failures"]
            idle += header["wall"] - header["busy"]
            for total, counts in zip(self._totals, header["runs"], strict=True):
                total.update(counts)
            if len(tensors["places"]):
                kept.append({name: tensor for name, tensor in tensors.items() if not name.startswith("logits")})
        if not kept:
            raise StablettaError(f"No image could be read. {self.failures[0]['file']}: {self.failures[0]['cause']}")
        self._idle = max(0.0, idle)
        self.indices, self._batches = torch.cat([tensors["places"] for tensors in kept]).numpy().T
        self.targets = stream.targets[self.indices]
        self.scores = []
        for number, run in enumerate(stream.runs):
            scored = torch.cat([tensors[f"scores.{number}"] for tensors in kept])
            if not scored.isfinite().all():
                raise StablettaError(f"{subject.model.name} gave logits that are not finite. Try --precision fp32.")
            self.scores.append(Scores.of(self._smooth(number) if run.method.name == "coherent" else scored))

    def class_name(self, output: int) -> str:
        return self._subject.labels[self._subject.classes[output]]

    def describe(self, number: int) -> dict[str, Any]:
        """A run as summary.json lists it. Its predictions are written on the way."""
        stream, run, scores, total = self.stream, self.stream.runs[number], self.scores[number], self._totals[number]
        model, method = self._subject.model_for(run, stream.condition.corruption), run.method
        images = len(self.indices)
        # What this run would take alone: its own passes, and all the time that was no model's.
        seconds = total["seconds"] + self._idle
        entry = {"model": model.name, "method": method.name, "order": stream.order, **asdict(stream.condition)}
        entry |= {"seed": stream.seed, "images": images, **scores.metrics(), "passes": total["passes"] / images}
        entry |= {"seconds": seconds, "images_per_second": images / seconds, "engine": engine_name(method, model)}
        entry |= {
            "batch_size": stream.batch_size,
            "generated": bool(stream.condition.severity and not stream.dataset.cropped),
        }
        entry |= {"parameters": sum(member.parameter_count for member in members(model))}
        entry |= {"gflops": sum(member.gflops for member in members(model)), "on": run.on, **method.settings}
        if isinstance(model, Duo):
            entry |= {"fit": model.fit, "temperatures": asdict(model.temperatures)}
        if method.name == "coherent":
            entry["span"] = self._span
        if run.tent is not None:
            entry |= {"mode": run.tent.mode if isinstance(model, Duo) else None, "tent": asdict(run.tent)}
        if run.learns:
            entry["alarms"] = {key.removeprefix("alarm:"): count for key, count in total.items() if "alarm:" in key}
            entry["state"] = (
                self._folder.state(stream.key, stream.chunks[-1], number).relative_to(self._folder.path).as_posix()
            )
        batches = self._batches if method.images_interact else None
        for key, baseline in self._baselines(run).items():
            entry[key] = compare(scores.correct, self.scores[baseline].correct, batches) if baseline != number else None
        entry["leakage"] = leakage.audit(total["same"], total["met"], self.targets)
        entry["reliability"] = scores.reliability()
        entry["predictions"] = f"predictions/{stream.key}-run{number}-{method.name}.csv"
        write_records(self._folder.path / entry["predictions"], self._predictions(scores))
        return entry

    @property
    def _span(self) -> str:
        return "groups" if self.stream.order == "groups" else self._plan.span

    def _baselines(self, run: Run) -> dict[str, int]:
        baselines = {"vs_plain": 0}
        for number, other in enumerate(self.stream.runs):
            if run.tent is not None and (other.on, other.fit) == (run.on, run.fit):
                if other.method.name == "duo":
                    baselines["vs_duo"] = number
                elif run.learns and other.tent == run.tent.control():
                    baselines["vs_batch_stats"] = number
        return baselines

    def _predictions(self, scores: Scores) -> Iterator[dict[str, Any]]:
        for row, (index, target) in enumerate(zip(self.indices, self.targets, strict=True)):
            yield {
                "file": self.stream.dataset.names[index],
                "batch": int(self._batches[row]),
                "true_index": self._subject.classes[target],
                "true_label": self.class_name(target),
                "index": self._subject.classes[scores.predicted[row]],
                "label": self.class_name(scores.predicted[row]),
                "confidence": round(float(scores.confidence[row]), 6),
                "correct": int(scores.rank[row] == 0),
                "plain_label": self.class_name(self.scores[0].predicted[row]),
            }

    def _smooth(self, number: int) -> torch.Tensor:
        started = time.perf_counter()
        groups = self.stream.dataset.groups
        keys = [groups[index] for index in self.indices] if groups and self._span == "groups" else self._batches

        def pieces() -> Iterator[torch.Tensor]:
            chunks = (self._folder.read_chunk(self.stream.key, chunk)[0] for chunk in self.stream.chunks)
            rows = (row for tensors in chunks for row in tensors.get(f"logits.{number}", ()))
            for _, same in itertools.groupby(zip(keys, rows, strict=True), key=lambda pair: pair[0]):
                yield torch.stack([row for _, row in same])

        scored, done = [], 0
        for piece in smoothed(pieces, self._span):
            scored.append(score(piece, torch.from_numpy(self.targets[done : done + len(piece)])))
            done += len(piece)
        self._totals[number]["seconds"] += time.perf_counter() - started  # type: ignore[assignment]
        return torch.cat(scored)

"""From a stream's finished chunks to its runs' figures and per-image predictions."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, cast

import numpy as np
import torch

from stabletta.core.choices import GATE
from stabletta.core.errors import Message, StablettaError
from stabletta.core.records import write_records
from stabletta.data.mixture import Mixture
from stabletta.evaluation import leakage
from stabletta.evaluation.changes import Changes
from stabletta.evaluation.entries import bare_name
from stabletta.evaluation.folder import WAITING_EXTRAS, ResultFolder
from stabletta.evaluation.metrics import Scores, compare, score
from stabletta.evaluation.migrations import waiting_logits
from stabletta.evaluation.plan import Run
from stabletta.evaluation.run_details import brief, details_of, recorded
from stabletta.evaluation.streams import Stream
from stabletta.evaluation.subject import EvaluatedModel
from stabletta.evaluation.summary import RunEntry, Scored
from stabletta.imaging.conditions import Condition
from stabletta.inference.set_stages import finish
from stabletta.methods.chain import Chain
from stabletta.methods.spanning import Spanning
from stabletta.models.outputs import Outputs
from stabletta.models.passes import join_engines

_UNRECORDED = "unrecorded"
_PER_IMAGE = ("places", "scores", "sure")


class Outcome:
    """All that is known about one finished stream."""

    def __init__(self, subject: EvaluatedModel, stream: Stream, folder: ResultFolder) -> None:
        self.stream, self._subject, self._folder = stream, subject, folder
        self.failures: list[dict[str, str]] = []
        self._totals: list[Counter[str]] = [Counter() for _ in stream.runs]
        self._engines = [""] * len(stream.runs)
        kept, idle = [], 0.0
        for chunk in stream.chunks:
            tensors, header = folder.read_chunk(stream.key, chunk)
            self.failures += header["failures"]
            idle += header["wall"] - header["busy"]
            for total, counts in zip(self._totals, header["runs"], strict=True):
                total.update(counts)
            engines = header.get("engines") or [self._earlier_engine(at) for at in range(len(stream.runs))]
            self._engines = [join_engines(pair) for pair in zip(self._engines, engines, strict=True)]
            if len(tensors["places"]):
                kept.append({name: tensor for name, tensor in tensors.items() if name.startswith(_PER_IMAGE)})
        if not kept:
            raise StablettaError(f"No image could be read. {self.failures[0]['file']}: {self.failures[0]['cause']}")
        self._idle = max(0.0, idle)
        self.indices, self._batches = torch.cat([tensors["places"] for tensors in kept]).numpy().T
        self.targets = stream.targets[self.indices]
        self._photos = self.indices
        if isinstance(stream.dataset, Mixture):
            self._photos = self.indices - np.array(stream.dataset.starts)[stream.dataset.part_of(self.indices)]
        self.scores, self._sure = [], []
        for number, run in enumerate(stream.runs):
            scored = torch.cat([tensors[f"scores.{number}"] for tensors in kept])
            sure = [tensors[f"sure.{number}"] for tensors in kept if f"sure.{number}" in tensors]
            if not scored.isfinite().all():
                finding = f"{subject.model.name} gave logits that are not finite."
                raise StablettaError(Message(finding, "not finite", " Try --precision fp32."))
            if self._chain(run).deferred:
                scored, sure = self._finish(number)
            self.scores.append(Scores.of(scored))
            self._sure.append(torch.cat(sure).numpy() if sure else None)

    def changes(self, number: int) -> Changes:
        """Return what a run changed against plain. A seed's batches are the same in every condition, so count once."""
        seeds = self._folder.plan.seeds
        change = self.scores[number].correct.astype(np.int64) - self.scores[0].correct
        return Changes.of(change, self._photos, self._batches * len(seeds) + seeds.index(self.stream.seed))

    def class_name(self, output: int) -> str:
        return self._subject.labels[self._subject.classes[output]]

    def describe(self, number: int) -> RunEntry:
        """Return a run as summary.json lists it. Its predictions are written on the way."""
        stream, run, scores, total = self.stream, self.stream.runs[number], self.scores[number], self._totals[number]
        model, chain = self._subject.model_for(run, stream.condition.corruption), self._chain(run)
        images = len(self.indices)
        # What this run would take alone: its own passes, and all the time that was no model's.
        seconds = total["seconds"] + self._idle
        entry: RunEntry = {
            "model": model.name,
            "method": run.name,
            "chain": chain.name,
            "order": stream.order,
            "seed": stream.seed,
            **self._scored(number, np.arange(images), stream.condition),
            "passes": total["passes"] / images,
            "seconds": seconds,
            "images_per_second": images / seconds,
            "engine": self._engines[number],
            "batch_size": stream.batch_size,
            "reset": run.reset,
            "subject": self._subject.model.lead.name,
            "masked": self._subject.masked,
            "generated": bool(stream.condition.severity and not stream.dataset.cropped),
            "parameters": model.parameter_count,
            "gflops": model.gflops,
            "on": run.on,
            "adapts": chain.model_stage is not None,
            "details": details_of(run, stream.runs) | self._circumstances(run),
            "leakage": leakage.audit(total["same"], total["met"], self.targets),
            "reliability": scores.reliability(),
            "predictions": self._file(number),
            "unreadable": len(self.failures),
        }
        for more in (model.details, *(recorded(method, run.on_pair) for method in run.chain.methods)):
            entry |= cast(RunEntry, {key: brief(value) for key, value in more.items() if key not in entry})
        if self._by_groups(run):
            entry["span"] = "groups"
        if chain.model_stage:
            entry["alarms"] = _counted(total, "alarm:")
        if _counted(total, "decision:"):
            entry["decisions"] = _counted(total, "decision:")
        if chain.learns:
            state = self._folder.state(stream.key, stream.chunks[-1], number)
            entry["state"] = state.relative_to(self._folder.path).as_posix()
        sure = self._sure[number]
        if sure is not None:
            entry["sure_share"] = float(sure.mean())
            entry["sure_error"] = float((~scores.correct[sure]).mean()) if sure.any() else None
        if isinstance(stream.dataset, Mixture):
            parts = stream.dataset.part_of(self.indices)
            present = [(at, one) for at, one in enumerate(stream.dataset.conditions) if at in parts]
            entry["by_corruption"] = [self._scored(number, np.flatnonzero(parts == at), one) for at, one in present]
        write_records(self._folder.path / entry["predictions"], self._predictions(number))
        return entry

    def _chain(self, run: Run) -> Chain:
        """Return what ran for a run in this stream."""
        return run.seeded(self.stream.seed).gated(self._subject.model_for(run, self.stream.condition.corruption))

    def _file(self, number: int) -> str:
        return f"predictions/{self.stream.key}-run{number}-{bare_name(self.stream.runs[number].name)}.csv"

    def _earlier_engine(self, number: int) -> str:
        return self._folder.reported_engines.get(self._file(number), _UNRECORDED)

    def _by_groups(self, run: Run) -> bool:
        return self.stream.order == "groups" and run.chain.needs("order")

    def _circumstances(self, run: Run) -> dict[str, str]:
        """Return what tells a run from other runs, beside its methods' settings."""
        fit = self._subject.model_for(run, self.stream.condition.corruption).details.get("fit")
        resets = {other.reset for other in self.stream.runs if other.chain.name == run.chain.name}
        reset = {"continual": "continual", "corruption": len(resets) > 1 and "reset per corruption"}.get(
            run.reset or ""
        )
        words = {"span": self._by_groups(run) and "groups", "reset": reset}
        words |= {"on": run.on == "small" and "small model", "fit": fit and f"T {fit}"}
        if fit == GATE:
            words["fit"] = not run.chain.needs("members") and GATE
        return {key: text for key, text in words.items() if isinstance(text, str)}

    def _scored(self, number: int, rows: np.ndarray, condition: Condition) -> Scored:
        """Return a run's figures on some of its rows, and its comparison with each of its baselines."""
        run, scores = self.stream.runs[number], self.scores[number][rows]
        units = self._batches[rows] if run.chain.order_matters else None, self._photos[rows]
        comparisons = {
            key: compare(scores.correct, self.scores[baseline].correct[rows], *units) if baseline != number else None
            for key, baseline in self._baselines(run).items()
        }
        return cast(Scored, {**vars(condition), "images": len(rows), **scores.metrics(), **comparisons})

    def _baselines(self, run: Run) -> dict[str, int]:
        others = {"duo": run.unadapted, **run.controls} if run.chain.model_stage else run.controls
        found = {name: self.stream.runs.index(other) for name, other in others.items() if other in self.stream.runs}
        return {"vs_plain": 0} | {f"vs_{name.replace('-', '_')}": number for name, number in found.items()}

    def _predictions(self, number: int) -> Iterator[dict[str, Any]]:
        dataset, scores, sure = self.stream.dataset, self.scores[number], self._sure[number]
        for row, (index, target) in enumerate(zip(self.indices, self.targets, strict=True)):
            yield {
                "file": dataset.names[index],
                "batch": int(self._batches[row]),
                "true_index": self._subject.classes[target],
                "true_label": self.class_name(target),
                "index": self._subject.classes[scores.predicted[row]],
                "label": self.class_name(scores.predicted[row]),
                "confidence": round(float(scores.confidence[row]), 6),
                "correct": int(scores.rank[row] == 0),
                "plain_label": self.class_name(self.scores[0].predicted[row]),
                **({} if sure is None else {"sure": bool(sure[row])}),
                **(vars(dataset.condition_of(index)) if isinstance(dataset, Mixture) else {}),
            }

    def _finish(self, number: int) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the scores, and which answers are sure, after the set stages that had to wait for the whole stream."""
        started, run = time.perf_counter(), self.stream.runs[number]
        chain, groups = self._chain(run), None
        if self._by_groups(run):
            chain = chain.changing(lambda one: isinstance(one, Spanning) and "order" in one.needs, span="stream")
            groups = torch.from_numpy(np.unique(self.stream.dataset.groups or (), return_inverse=True)[1])
        finished = finish(chain, self._waiting_batches(number, groups))
        if self._folder.plan.save_logits:
            finished = self._saving_logits(number, finished)
        scored, sure, done = [], [], 0
        for batch in finished:
            scored.append(score(batch.logits, torch.from_numpy(self.targets[done : done + len(batch)])))
            sure += [batch.extras["sure"]] if "sure" in batch.extras else []
            done += len(batch)
        self._totals[number]["seconds"] += time.perf_counter() - started  # type: ignore[assignment]
        return torch.cat(scored), sure

    def _waiting_batches(self, number: int, groups: torch.Tensor | None) -> Iterator[Outputs]:
        for chunk in self.stream.chunks:
            tensors = self._folder.read_chunk(self.stream.key, chunk)[0]
            if len(tensors["places"]):
                logits, (indices, numbers) = waiting_logits(tensors, number), tensors["places"].T
                extras = {} if groups is None else {"group": groups[indices]}
                extras |= {
                    name: tensors[f"{name}.{number}"] for name in WAITING_EXTRAS if f"{name}.{number}" in tensors
                }
                outputs = Outputs(logits, tensors.get(f"features.{number}", logits[:, :0]), extras)
                yield from (outputs[numbers == batch] for batch in numbers.unique())

    def _saving_logits(self, number: int, finished: Iterator[Outputs]) -> Iterator[Outputs]:
        """Add a run's final logits to each chunk as its batches go by."""
        for chunk in self.stream.chunks:
            tensors, header = self._folder.read_chunk(self.stream.key, chunk)
            batches = list(islice(finished, len(tensors["places"][:, 1].unique())))
            if batches:
                tensors[f"waiting.{number}"] = waiting_logits(tensors, number)
                tensors[f"logits.{number}"] = torch.cat([batch.logits for batch in batches])
                self._folder.write_chunk(self.stream.key, chunk, tensors, header)
                yield from batches


def _counted(total: Counter[str], prefix: str) -> dict[str, int]:
    return {key.removeprefix(prefix): count for key, count in total.items() if key.startswith(prefix)}

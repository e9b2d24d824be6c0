"""Carry out a plan: run what is missing, then write the summary and the predictions."""

import platform
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import stabletta
from stabletta.core.devices import device_name
from stabletta.core.errors import Message, StablettaError, warn
from stabletta.core.processes import Processes, joined
from stabletta.core.storage import write_json
from stabletta.data.conditions import Data
from stabletta.evaluation.collect import Outcome
from stabletta.evaluation.conclusions import Conclusions, contender
from stabletta.evaluation.entries import conditions_line
from stabletta.evaluation.findings import corruption_means, seed_means, warnings_about
from stabletta.evaluation.folder import ResultFolder
from stabletta.evaluation.gallery import Gallery, gallery
from stabletta.evaluation.plan import Plan
from stabletta.evaluation.run_details import brief
from stabletta.evaluation.runner import Runner
from stabletta.evaluation.streams import Stream, stream_conditions, streams_by_dataset
from stabletta.evaluation.subject import EvaluatedModel
from stabletta.evaluation.summary import FORMAT as SUMMARY_FORMAT
from stabletta.evaluation.summary import RunEntry, Summary
from stabletta.evaluation.winner import standings
from stabletta.imaging.corruptions.frost import texture_checksums
from stabletta.imaging.images import load_image
from stabletta.inference.store import Store
from stabletta.models.duo import Duo
from stabletta.models.model import Model

Progress = Callable[[float, bool], None]
"""Is told each share of the whole that is done, and whether it was done before this call."""

_MOST_GALLERIES = 4


def carry_out(
    plan: Plan,
    out: Path,
    *,
    workers: int | None = None,
    progress: Progress = lambda share, earlier: None,
    loaded: Mapping[str, Model] | None = None,
    **machine: Any,
) -> tuple[Summary, list[Gallery]]:
    """Return the summary and the galleries, which only torchrun's first process gets. `machine` is for `load`."""
    with joined() as processes:
        folder = ResultFolder(out, plan)
        plan, data = folder.plan, Data(plan.data, plan.labels)
        conditions = stream_conditions(plan, data)
        inputs = _input_stamp(plan)
        share = 1 / (len(plan.models) * len(conditions) * len(plan.runs) * len(plan.seeds) * len(plan.batch_sizes))
        results, store = _Results(folder), Store()
        for number, name in enumerate(plan.models):
            dataset, failure = data.dataset(next(iter(conditions.values()))[0]), None
            try:
                subject = EvaluatedModel.load(
                    (loaded or {}).get(name, name), plan, dataset, machine, folder.claimed(f"model{number}")
                )
                model = subject.model
                if isinstance(model, Duo) and model.is_gated and folder.began_without_the_gate(f"model{number}"):
                    subject = replace(subject, model=model.with_fixed_temperatures())
                    folder.differences.append("the pair runs at the temperatures 1 and 1, without the gate")
                subject.warm_up([run for runs in plan.runs.values() for run in runs], plan.batch_sizes, conditions)
            except StablettaError as error:
                failure = error.message
            failure = processes.wait_for_all(failure)
            if failure:
                if len(plan.models) == 1:
                    raise StablettaError(failure)
                results.skip(name, failure)
                progress(1 / len(plan.models), True)
                continue
            runner = Runner(subject, folder, processes, store, workers)
            for streams in streams_by_dataset(plan, data, subject, number):
                folder.claim(f"model{number}", subject.stamp, "weights, preprocessing or temperatures")
                folder.claim(streams[0].key, {"files and labels": streams[0].dataset.digest, **inputs}, "data")
                runner.run(streams, lambda done, earlier: progress(done * share, earlier))
            processes.wait_for_all()
            if processes.rank == 0:
                for streams in streams_by_dataset(plan, data, subject, number):
                    for stream in streams:
                        results.add(subject, stream)
    return (results.write(processes, list(data.unlabelled)), results.galleries) if processes.rank == 0 else ({}, [])


def _input_stamp(plan: Plan) -> dict[str, list[int]]:
    """Hash the pictures that a plan names by their paths alone. Reading them also shows a mistake early."""
    stamp = {}
    if plan.frost_textures is not None:
        stamp["frost"] = texture_checksums(plan.frost_textures)
    if plan.partner_image is not None:
        stamp["partner"] = [zlib.crc32(load_image(plan.partner_image).tobytes())]
    return stamp


class _Results:
    """Gathers the finished streams into the summary and the galleries."""

    def __init__(self, folder: ResultFolder) -> None:
        self._plan, self._folder = folder.plan, folder
        self._runs: list[RunEntry] = []
        self.galleries: list[Gallery] = []
        self._skipped: list[dict[str, str]] = []
        self._warnings: list[str] = []
        self._unreadable: dict[str, dict[str, str]] = {}
        self._conclusions = Conclusions()
        self._facts: Summary = {}

    def skip(self, model: str, cause: str) -> None:
        self._skipped.append({"model": model, "cause": cause})
        warn(f"Skipped {model}. {cause}")

    def add(self, subject: EvaluatedModel, stream: Stream) -> None:
        outcome = Outcome(subject, stream, self._folder)
        # A folder of format 1 may hold the same run several times.
        numbers = [stream.runs.index(run) for run in dict.fromkeys(stream.runs)]
        runs = [outcome.describe(number) for number in numbers]
        self._runs += runs
        contenders = {}
        for number, run in zip(numbers, runs, strict=True):
            changes = outcome.changes(number)
            self._conclusions.add(run, changes)
            contenders[contender([run], changes)] = number
        self._unreadable |= {failure["file"]: failure for failure in outcome.failures}
        self._warnings += [*subject.settled.lines, *warnings_about(runs, len(subject.classes), stream.dataset.layout)]
        present = len(set(stream.targets.tolist()))
        self._facts = {"layout": stream.dataset.layout, "classes": present, "device": device_name(subject.model.device)}
        if 1 < present <= len(subject.classes) // 2:
            finding = f"The data has {present} of the model's {len(subject.classes)} classes."
            next_step = " --mask-classes limits predictions to them, as is usual for ImageNet-A and ImageNet-R."
            self._warnings.append(Message(finding, "few classes", next_step))
        is_first = (stream.seed, stream.batch_size) == (self._plan.seeds[0], self._plan.batch_sizes[0])
        best = standings(list(contenders)[1:]).best
        if best and is_first and len(self.galleries) < _MOST_GALLERIES:
            self.galleries.append(gallery(self._plan, outcome, contenders[best], best.name, conditions_line(runs[0])))

    def write(self, processes: Processes, unlabelled: list[str]) -> Summary:
        if not self._runs:
            raise StablettaError(f"No model could be evaluated. {self._skipped[0]['cause']}")
        unreadable = list(self._unreadable.values())
        if unreadable:
            finding, first = f"{len(unreadable)} unreadable images were left out", unreadable[0]
            next_step = f"; summary.json lists them. The first is {first['file']}: {first['cause']}"
            self._warnings.append(Message(finding, "unreadable files", next_step))
        if self._folder.differences:
            self._warnings.append(
                f"An earlier release began this folder, and it goes on as it began: "
                f"{'; '.join(self._folder.differences)}. Choose another --out to start afresh."
            )
        means = corruption_means(self._runs)
        summary: Summary = {
            "format": SUMMARY_FORMAT,
            "conclusions": self._conclusions.entries(),
            "runs": self._runs,
            "means": means,
            "over_seeds": seed_means(self._runs, means),
            **self._facts,
            "unlabelled": unlabelled,
            "unreadable": unreadable,
            "skipped": self._skipped,
            "warnings": list(dict.fromkeys(self._warnings)),
            "processes": processes.count,
            "settings": self._settings(),
            "versions": versions(),
        }
        write_json(self._folder.path / "summary.json", summary)
        return summary

    def _settings(self) -> dict[str, Any]:
        settings = self._plan.stored
        for run in (run for runs in settings["runs"].values() for run in runs):
            run["chain"] = [brief(method) for method in run["chain"]]
        return settings


def versions() -> dict[str, str]:
    found = {"stabletta": stabletta.__version__, "python": platform.python_version()}
    for name in ("torch", "torchvision", "timm", "transformers", "openvino", "pillow", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found

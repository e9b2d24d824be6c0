"""Carry out a plan: run what is missing, then write the summary, the predictions and the report."""

import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

import stabletta
from stabletta.corruptions.frost import read_textures
from stabletta.data.conditions import Data
from stabletta.errors import StablettaError, warn
from stabletta.evaluation.collect import Outcome
from stabletta.evaluation.findings import corruption_means, warnings_about
from stabletta.evaluation.folder import FORMAT, ResultFolder
from stabletta.evaluation.gallery import Gallery, gallery
from stabletta.evaluation.plan import Plan
from stabletta.evaluation.processes import Processes, joined
from stabletta.evaluation.runner import Runner
from stabletta.evaluation.streams import Stream, streams_by_dataset
from stabletta.evaluation.subject import Subject
from stabletta.evaluation.tables import TextTable, conditions_line, run_label
from stabletta.models.classifier import Classifier
from stabletta.models.devices import device_name
from stabletta.storage import write_bytes, write_json

Summary = dict[str, Any]
Progress = Callable[[float, bool], None]
"""Told each share of the whole that is done, and whether it was done before this call."""

_MOST_GALLERIES = 6


def evaluate(
    plan: Plan,
    out: Path,
    *,
    workers: int | None = None,
    progress: Progress = lambda share, earlier: None,
    headline: Callable[[Summary], Sequence[TextTable]] = lambda summary: (),
    loaded: Mapping[str, Classifier] | None = None,
    **machine: Any,
) -> Summary | None:
    """The summary; under torchrun, None in all processes but the first.

    `machine` holds the arguments of `load` that leave results alone. `headline` makes tables to open the report with.
    """
    folder = ResultFolder(out, plan.settings)
    data = Data(plan.data, plan.labels)
    conditions = data.conditions(plan.corruptions, plan.severities)
    if plan.frost_textures is not None:
        read_textures(plan.frost_textures)
    share = 1 / (len(plan.models) * len(conditions) * len(plan.runs) * len(plan.seeds))
    results = _Results(plan, folder)
    with joined() as processes:
        for number, name in enumerate(plan.models):
            dataset = data.dataset(conditions[0])
            try:
                subject = Subject.load((loaded or {}).get(name, name), plan, dataset, machine)
                subject.warm_up([run for runs in plan.runs.values() for run in runs], plan.batch_size, conditions)
            except StablettaError as error:
                if len(plan.models) == 1:
                    raise
                results.skip(name, str(error))
                progress(1 / len(plan.models), True)
                continue
            runner = Runner(plan, subject, folder, processes, workers)
            for streams in streams_by_dataset(plan, data, subject, number):
                folder.claim(f"model{number}", subject.stamp, "weights, preprocessing or temperatures")
                folder.claim(streams[0].key, {"files and labels": streams[0].dataset.digest}, "data")
                runner.run(streams, lambda done, earlier: progress(done * share, earlier))
            processes.wait_for_all()
            if processes.rank == 0:
                for streams in streams_by_dataset(plan, data, subject, number):
                    for stream in streams:
                        results.add(subject, stream)
    return results.write(processes, headline) if processes.rank == 0 else None


class _Results:
    def __init__(self, plan: Plan, folder: ResultFolder) -> None:
        self._plan, self._folder = plan, folder
        self._runs: list[dict[str, Any]] = []
        self._galleries: list[Gallery] = []
        self._skipped: list[dict[str, str]] = []
        self._warnings: list[str] = []
        self._unreadable: dict[str, dict[str, str]] = {}
        self._facts: dict[str, Any] = {}

    def skip(self, model: str, cause: str) -> None:
        self._skipped.append({"model": model, "cause": cause})
        warn(f"Skipped {model}. {cause}")

    def add(self, subject: Subject, stream: Stream) -> None:
        outcome = Outcome(self._plan, subject, stream, self._folder)
        runs = [outcome.describe(number) for number in range(len(stream.runs))]
        self._runs += [run | {"unreadable": len(outcome.failures)} for run in runs]
        self._unreadable |= {failure["file"]: failure for failure in outcome.failures}
        self._warnings += warnings_about(runs, len(subject.classes), stream.dataset.layout)
        present = len(set(stream.targets.tolist()))
        self._facts = {"layout": stream.dataset.layout, "classes": present, "device": device_name(subject.device)}
        if 1 < present <= len(subject.classes) // 2:
            self._warnings.append(
                f"The data has {present} of the model's {len(subject.classes)} classes. --mask-classes limits "
                "predictions to them, as is usual for ImageNet-A and ImageNet-R."
            )
        if len(runs) > 1 and len(self._galleries) < _MOST_GALLERIES:
            best = max(range(1, len(runs)), key=lambda number: runs[number]["top1"])
            title = f"{run_label(runs[best])} · {conditions_line(runs[0])}"
            self._galleries.append(gallery(self._plan, outcome, best, title))

    def write(self, processes: Processes, headline: Callable[[Summary], Sequence[TextTable]]) -> Summary:
        if not self._runs:
            raise StablettaError(f"No model could be evaluated. {self._skipped[0]['cause']}")
        if unreadable := list(self._unreadable.values()):
            self._warnings.append(
                f"{len(unreadable)} unreadable images were left out; summary.json lists them. "
                f"The first is {unreadable[0]['file']}: {unreadable[0]['cause']}"
            )
        summary = {"format": FORMAT, "runs": self._runs, "means": corruption_means(self._runs), **self._facts}
        summary |= {"unreadable": unreadable, "skipped": self._skipped, "warnings": list(dict.fromkeys(self._warnings))}
        summary |= {"processes": processes.count, "settings": self._plan.settings, "versions": versions()}
        write_json(self._folder.path / "summary.json", summary)
        if util.find_spec("plotly") is None:
            warn("plotly is not installed, so there is no report.html.")
        else:
            from stabletta.evaluation.report import render_report

            page = render_report(summary, headline(summary), self._galleries)
            write_bytes(self._folder.path / "report.html", page.encode(errors="replace"))
        return summary


def versions() -> dict[str, str]:
    found = {"stabletta": stabletta.__version__, "python": platform.python_version()}
    for name in ("torch", "torchvision", "timm", "transformers", "openvino", "pillow", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found

"""The result folder: its settings, and finished chunks of work. Every file in it is whole or absent."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from stabletta.core.errors import StablettaError
from stabletta.core.overwriting import require_writable
from stabletta.core.storage import read_json, write_json
from stabletta.core.tensor_files import read_tensors, write_tensors
from stabletta.evaluation.migrations import as_begun, computed_as, migrated
from stabletta.evaluation.plan import Plan, Run

FORMAT = 3
WAITING_EXTRAS = ("plain_answer", "members")
"""The extras that a chunk keeps for the set stages that wait."""
_NAMES = ("settings.json", "work", "summary.json", "report.html", "predictions", "tables")


class ResultFolder:
    """The folder that `eval` writes. It is tied to one plan, and the same plan resumes it."""

    def __init__(self, path: Path, plan: Plan) -> None:
        """Nothing is written yet, so that a mistyped command does not tie the folder to its settings."""
        self.path, self.plan = path, plan
        """The plan as the folder began it: chunks know their runs by number."""
        self.differences: list[str] = []
        """How it differs from a new folder of the same command, if an earlier release began it."""
        if path.exists() and not path.is_dir():
            raise StablettaError(f"{path} is a file, not a folder for results.")
        require_writable(path, path)
        taken = next((name for name in _NAMES if (path / name).exists()), None)
        if taken:
            stored = self._read(path / "settings.json") if (path / "settings.json").is_file() else {}
            if "runs" not in stored:
                raise StablettaError(f"{path / taken} is not part of an evaluation to resume. Choose another --out.")
            self.plan = self._resumed(migrated(stored))

    def claim(self, name: str, stamp: Mapping[str, Any], what: str) -> None:
        """Tie the folder to its settings and to `stamp`, or refuse if it is tied to another."""
        if not (self.path / "settings.json").is_file():
            write_json(self.path / "settings.json", {"format": FORMAT, **self.plan.stored})
        stored = self.claimed(name)
        self._require_same(stored, stamp, what)
        # What an earlier release did not record is recorded from now on.
        if stamp.keys() - stored.keys():
            write_json(self.path / "work" / f"{name}.json", {"format": FORMAT, **stamp})

    def claimed(self, name: str) -> dict[str, Any]:
        """Return the stamp that the folder is tied to under this name. It is empty if there is none yet."""
        file = self.path / "work" / f"{name}.json"
        return self._read(file) if file.is_file() else {}

    def began_without_the_gate(self, name: str) -> bool:
        """Tell whether an earlier release ran this pair at 1 and 1, as it did any pair without temperatures."""
        return self.plan.temperatures is None and "given" in self.claimed(name).get("temperatures", ())

    def has_chunk(self, stream: str, chunk: int) -> bool:
        return self._chunk(stream, chunk).is_file()

    def drop_chunk(self, stream: str, chunk: int) -> None:
        self._chunk(stream, chunk).unlink(missing_ok=True)

    def write_chunk(
        self, stream: str, chunk: int, tensors: Mapping[str, torch.Tensor], header: Mapping[str, Any]
    ) -> None:
        write_tensors(self._chunk(stream, chunk), tensors, {**header, "format": FORMAT})

    def read_chunk(self, stream: str, chunk: int) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        if not self.has_chunk(stream, chunk):
            raise StablettaError(f"{self._chunk(stream, chunk)} is missing. All processes must share the --out folder.")
        return read_tensors(self._chunk(stream, chunk), "a chunk of results", FORMAT)

    def state(self, stream: str, chunk: int, run: int) -> Path:
        """Return where a run's adaptation state after a chunk is kept."""
        return self.path / "work" / stream / f"state-run{run}-after{chunk}.safetensors"

    @cached_property
    def reported_engines(self) -> dict[str, str]:
        """Each run's engine, by its file of predictions. Chunks of format 1 name none, but their summary does."""
        with suppress(StablettaError, KeyError):
            return {run["predictions"]: run["engine"] for run in self._read(self.path / "summary.json")["runs"]}
        return {}

    def _chunk(self, stream: str, chunk: int) -> Path:
        return self.path / "work" / stream / f"{chunk:05}.safetensors"

    def _read(self, file: Path) -> dict[str, Any]:
        return read_json(file, "a result folder's settings", FORMAT)

    def _resumed(self, stored: dict[str, Any]) -> Plan:
        runs = {order: [Run.read(run) for run in listed] for order, listed in stored.pop("runs").items()}
        plan = self.plan
        if stored["format"] < 3:
            runs = {order: list(map(computed_as, listed)) for order, listed in runs.items()}
            plan, self.differences = as_begun(plan, stored, runs)
        if (stored["upright"], stored["srgb"]) != (plan.upright, plan.srgb):
            raise self._refusal("settings", f"it was begun {'without' if stored['upright'] else 'with'} --as-stored")
        self._require_same(stored, plan.stored, "settings")
        wanted = plan.runs
        if list(runs) != list(wanted) or not all(
            {run for run in wanted[order] if not run.implied} <= set(runs[order]) <= set(wanted[order])
            for order in runs
        ):
            raise self._refusal("settings", "the methods, their settings or the order differ")
        return replace(plan, runs=runs)

    def _require_same(self, stored: Mapping[str, Any], wanted: Mapping[str, Any], what: str) -> None:
        for key, value in wanted.items():
            if stored.get(key, value) != value:
                raise self._refusal(what, f"{key} was {stored[key]}, now {value}"[:200])

    def _refusal(self, what: str, detail: str) -> StablettaError:
        return StablettaError(f"{self.path} was made with other {what} ({detail}). Choose another --out.")

"""The result folder: its settings, and finished chunks of work. Every file in it is whole or absent."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from stabletta.errors import StablettaError
from stabletta.storage import read_json, write_json
from stabletta.tensor_files import read_tensors, write_tensors

FORMAT = 1
_OUTPUTS = ("summary.json", "report.html", "predictions", "settings.json")


class ResultFolder:
    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        """Writes nothing yet, so that a mistyped command does not tie the folder to its settings."""
        self.path, self._settings = path, settings
        if path.exists() and not path.is_dir():
            raise StablettaError(f"{path} is a file, not a folder for results.")
        if not (path / "work").is_dir() and any((path / name).exists() for name in _OUTPUTS):
            raise StablettaError(f"{path} holds results that cannot be resumed. Choose another --out.")
        self._require_same(path / "settings.json", settings, "settings")

    def claim(self, name: str, stamp: Mapping[str, Any], what: str) -> None:
        """Tie the folder to its settings and to `stamp`, or refuse if it is tied to others."""
        for file, content in (
            (self.path / "work" / f"{name}.json", stamp),
            (self.path / "settings.json", self._settings),
        ):
            if not self._require_same(file, content, what):
                write_json(file, {"format": FORMAT, **content})

    def has_chunk(self, stream: str, chunk: int) -> bool:
        return self._chunk(stream, chunk).is_file()

    def write_chunk(
        self, stream: str, chunk: int, tensors: Mapping[str, torch.Tensor], header: Mapping[str, Any]
    ) -> None:
        write_tensors(self._chunk(stream, chunk), tensors, {"format": FORMAT, **header})

    def read_chunk(self, stream: str, chunk: int) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        if not self.has_chunk(stream, chunk):
            raise StablettaError(f"{self._chunk(stream, chunk)} is missing. All processes must share the --out folder.")
        return read_tensors(self._chunk(stream, chunk), "a chunk of results (delete it to compute it again)", FORMAT)

    def state(self, stream: str, chunk: int, run: int) -> Path:
        """Where a run's adaptation state after a chunk is kept."""
        return self.path / "work" / stream / f"state-run{run}-after{chunk}.safetensors"

    def _chunk(self, stream: str, chunk: int) -> Path:
        return self.path / "work" / stream / f"{chunk:05}.safetensors"

    def _require_same(self, file: Path, content: Mapping[str, Any], what: str) -> bool:
        """False if the file does not exist yet."""
        if not file.is_file():
            return False
        stored = read_json(file, "a result folder's settings", FORMAT)
        for key, value in content.items():
            if stored.get(key) != value:
                detail = f"{key} was {stored.get(key)}, now {value}"
                detail = "the methods, their settings or the order differ" if key == "runs" else detail[:200]
                raise StablettaError(f"{self.path} was made with other {what} ({detail}). Choose another --out.")
        return True

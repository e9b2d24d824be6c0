"""The finished parts of a `predict` job, kept beside its output, so that it resumes and torchrun can share it.

A part's file is named by a digest of all that it depends on, so a changed photo or setting is simply done again.
It holds JSON lines under gzip, whose checksum shows damage.
"""

import base64
import gzip
import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from stabletta.core.errors import StablettaError
from stabletta.core.processes import Processes
from stabletta.core.storage import replacing
from stabletta.inference.job import Item, Job, Part
from stabletta.models.outputs import Outputs

FORMAT = 1
_OWN_FILES = re.compile(r"[0-9a-f]{32}\.jsonl\.gz|\.[0-9a-f]{32}\.partial")


class StoredParts:
    def __init__(self, out: Path, job: Job, settings: Any) -> None:
        """`settings` is whatever else the answers depend on; its `repr` must say so."""
        self._folder, self._job = out.with_name(f".{out.name}.parts"), job
        pipeline = job.photos.pipeline
        self._adapter = pipeline.adapter if pipeline.chain.learns and pipeline.learn else None
        chains = [one.pipeline.chain.stored for one in (job.photos, job.clips)]
        model = pipeline.model.stamp, pipeline.model.labels.names
        reading = job.photos.batch_size, job.fps, job.every_frame, job.allow_truncated
        key = common = _digest(FORMAT, settings, chains, model, reading)
        self._files: dict[Part, str] = {}
        for part in job.parts():
            # What a model has learned depends on every earlier part.
            key = _digest(key if self._adapter else common, _inputs(part))
            self._files[part] = f"{key}.jsonl.gz"

    def complete(self, processes: Processes) -> Iterator[tuple[int, bool]]:
        """Do this process's missing parts. Yields each part's number of files, and whether an earlier run did it."""
        earlier = {path.name for path in self._folder.glob("*.gz")}
        for number, part in enumerate(self._job.parts()):
            path = self._path(part)
            if processes.owns(0 if self._adapter else number):
                if _is_whole(path):
                    self._restore(path)
                else:
                    earlier.discard(path.name)
                    self._write(path, part)
            yield len(part.numbers), path.name in earlier

    def read(self, part: Part) -> Iterator[Item]:
        if not _is_whole(path := self._path(part)):
            raise StablettaError(
                f"{self._folder} lacks a part. The same command resumes; torchrun's processes must share it."
            )
        return read_items(path)

    def remove(self) -> None:
        with suppress(OSError):
            for path in self._folder.iterdir():
                if _OWN_FILES.fullmatch(path.name):
                    path.unlink()
            self._folder.rmdir()

    def _path(self, part: Part) -> Path:
        return self._folder / self._files[part]

    def _write(self, path: Path, part: Part) -> None:
        with replacing(path) as scratch, gzip.open(scratch, "wt", compresslevel=1) as file:
            print(json.dumps({"format": FORMAT}), file=file)
            for item in self._job.work(part):
                print(json.dumps(_line(item)), file=file)
            if self._adapter:
                print(json.dumps({"learned": _text(self._adapter.snapshot())}), file=file)

    def _restore(self, path: Path) -> None:
        if self._adapter:
            self._adapter.restore(_tensors(next(line["learned"] for line in _lines(path) if "learned" in line)))


def read_items(path: Path) -> Iterator[Item]:
    for line in _lines(path):
        if "row" in line:
            yield line["row"]
        elif "error" in line:
            yield StablettaError(line["error"])
        elif "logits" in line:
            yield Outputs(**_tensors(line["logits"]), extras=_tensors(line["extras"]))


def _line(item: Item) -> dict[str, Any]:
    if isinstance(item, Outputs):
        return {"logits": _text({"logits": item.logits, "features": item.features}), "extras": _text(item.extras)}
    return {"error": str(item)} if isinstance(item, StablettaError) else {"row": item}


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with gzip.open(path) as file:
        yield from map(json.loads, file)


def _is_whole(path: Path) -> bool:
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as file:
        return file.seek(0, os.SEEK_END) > 0
    return False


def _text(tensors: Mapping[str, torch.Tensor]) -> str:
    own = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    return base64.b64encode(safetensors.torch.save(own)).decode()


def _tensors(text: str) -> dict[str, torch.Tensor]:
    return safetensors.torch.load(base64.b64decode(text))


def _inputs(part: Part) -> list[Any]:
    source, within = part.source, slice(part.numbers.start, part.numbers.stop)
    places = [(column or ())[within] for column in (source.groups, source.group_numbers, source.captured)]
    return [part.numbers, source.is_clip, source.is_sequence, places, list(map(file_stamp, source.paths[within]))]


def file_stamp(path: str | Path) -> tuple[Any, ...]:
    """It changes when the file is edited, replaced or made readable."""
    with suppress(OSError):
        status = Path(path).stat()
        return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode
    return (str(path),)


def _digest(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]

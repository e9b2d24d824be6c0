"""Parquet shards as Hugging Face datasets stores them, read in place."""

import json
import os
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from stabletta.data.stores import Content
from stabletta.data.tables import LABEL_HEADINGS
from stabletta.errors import StablettaError, first_line
from stabletta.models.labels import named_labels

# Parquet can only be read a row group at a time, so each process keeps the latest ones.
_CACHE_BYTES = 128 * 2**20


class ParquetStore:
    kind = "parquet"

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._root = os.path.commonpath([path.parent for path in paths])
        self.names: list[str] = []
        self.labels: dict[str, str] = {}
        self._places: list[tuple[tuple[Path, str, int], int]] = []
        self._cache: OrderedDict[tuple[Path, str, int], pa.ChunkedArray] = OrderedDict()
        for path in paths:
            try:
                with pq.ParquetFile(path) as file:
                    self._index(path, file)
            except (pa.ArrowException, OSError) as error:
                raise StablettaError(f"Cannot read {path} as parquet: {first_line(error)}") from error
        if self.names and not self.labels:
            raise StablettaError(
                f"The labels of {paths[0]} are hidden, as a test split's are. Use the validation split."
            )

    def read(self, rows: Sequence[int]) -> list[Content]:
        found: dict[int, Content] = {}
        for row in sorted(rows):
            group, offset = self._places[row]
            try:
                cell = self._row_group(group)[offset].as_py()
                found[row] = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
            except (pa.ArrowException, OSError) as error:
                found[row] = StablettaError(f"{self.names[row]}: {first_line(error)}")
        return [found[row] for row in rows]

    def files(self) -> Sequence[Path]:
        return self._paths

    def _index(self, path: Path, file: pq.ParquetFile) -> None:
        schema = file.schema_arrow
        image = next((column for column in schema if _holds_bytes(column.type)), None)
        label = next((name for wanted in LABEL_HEADINGS for name in schema.names if name.lower() == wanted), None)
        if image is None or label is None:
            raise StablettaError(f"{path} needs a column of image bytes and a label column, but has {schema.names}.")
        classes = _class_names(schema, label)
        values = file.read([label])[label].to_pylist()
        has_paths = pa.types.is_struct(image.type) and image.type.get_field_index("path") >= 0
        files = file.read([f"{image.name}.path"]).flatten()[0].to_pylist() if has_paths else [None] * len(values)
        shard = path.relative_to(self._root).as_posix()
        for row, (value, original) in enumerate(zip(values, files, strict=True)):
            self.names.append(f"{shard}/{row}" + (f"/{original}" if original else ""))
            # A test split marks its hidden labels with -1.
            if value is not None and value != -1:
                self.labels[self.names[-1]] = classes.get(value, str(value))
        for group in range(file.num_row_groups):
            key = (path, image.name, group)
            self._places += [(key, offset) for offset in range(file.metadata.row_group(group).num_rows)]

    def _row_group(self, key: tuple[Path, str, int]) -> pa.ChunkedArray:
        if key not in self._cache:
            path, column, group = key
            while sum(array.nbytes for array in self._cache.values()) > _CACHE_BYTES:
                self._cache.popitem(last=False)
            with pq.ParquetFile(path, pre_buffer=False) as file:
                self._cache[key] = file.read_row_group(group, [column], use_threads=False)[column]
        self._cache.move_to_end(key)
        return self._cache[key]


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _class_names(schema: pa.Schema, column: str) -> dict[int, str]:
    """What the numbers stand for. In a subset such as Imagenette they are not the model's indices."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names", [])
    # ImageNet's full list repeats some names, so it is turned into wnids.
    return dict(enumerate([synonyms[0] for synonyms in named_labels(names).synonyms] or names))

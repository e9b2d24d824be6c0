"""Parquet shards as Hugging Face datasets stores them, read in place."""

import json
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.labels import numbered_classes
from stabletta.data.containers import Content
from stabletta.data.headings import FILE_HEADINGS, label_headings, plain_heading
from stabletta.data.splits import SPLIT_HEADINGS, require_one_split_in_column
from stabletta.imaging.images import is_image_name

# Parquet can only be read a row group at a time, so each process keeps the latest ones.
_CACHE_BYTES = 128 * 2**20


class ParquetContainer:
    kind = "parquet"

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._root = os.path.commonpath([path.parent for path in paths])
        self.names: list[str] = []
        self.labels: dict[str, str] = {}
        self.tables: list[str] = []
        self._linked: dict[int, Path] = {}
        self._places: list[tuple[tuple[Path, str, int], int]] = []
        self._cache: OrderedDict[tuple[Path, str, int], pa.ChunkedArray] = OrderedDict()
        self._lock = threading.Lock()
        for path in paths:
            try:
                with pq.ParquetFile(path) as file:
                    self._index(path, file)
            except (pa.ArrowException, OSError) as error:
                raise StablettaError(f"Cannot read {path} as parquet: {first_line(error)}") from error

    def read(self, rows: Sequence[int]) -> list[Content]:
        found: dict[int, Content] = {}
        for row in sorted(rows):
            group, offset = self._places[row]
            try:
                with self._lock:  # The workers may be threads.
                    cell = self._row_group(group)[offset].as_py()
                content = cell.get("bytes") if isinstance(cell, dict) else cell
                found[row] = content if isinstance(content, bytes) and content else self._linked.get(row, b"")
            except (pa.ArrowException, OSError) as error:
                found[row] = StablettaError(f"{self.names[row]}: {first_line(error)}")
        return [found[row] for row in rows]

    def files(self) -> Sequence[Path]:
        return [*self._paths, *self._linked.values()]

    def _index(self, path: Path, file: pq.ParquetFile) -> None:
        schema = file.schema_arrow
        image = next((column for column in schema if _holds_bytes(column.type)), None) or _path_column(file)
        columns = {plain_heading(name): name for name in schema.names}
        label = next((columns[one] for one in label_headings(path, list(columns)) if one in columns), None)
        if image is None:
            raise StablettaError(f"{path} needs a column of image bytes or paths, but has {schema.names}.")
        for heading in (name for name in schema.names if name.lower() in SPLIT_HEADINGS):
            require_one_split_in_column(path, file.read([heading])[0].to_pylist())
        classes = _class_names(schema, label) if label else {}
        values: list[Any] = file.read([label])[label].to_pylist() if label else [None] * file.metadata.num_rows
        files = _paths(file, image)
        linked = not _all_embedded(file, image)
        shard = path.relative_to(self._root).as_posix()
        for row, (value, original) in enumerate(zip(values, files, strict=True)):
            self.names.append(f"{shard}/{row}" + (f"/{original}" if original else ""))
            if linked and original:
                self._linked[len(self.names) - 1] = _find(path, original)
            if _is_a_label(value):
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


def _is_a_label(value: object) -> bool:
    """Tell a label from a blank, a test split's -1, and the NaN that pandas writes for a missing number."""
    if isinstance(value, str):
        return bool(value.strip())
    return value is not None and value != -1 and not (isinstance(value, float) and math.isnan(value))


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _path_column(file: pq.ParquetFile) -> pa.Field | None:
    """Return the column whose first rows name image files; of several, one with a usual heading."""
    first = next(file.iter_batches(100), None)
    if first is None:
        return None
    columns = sorted(file.schema_arrow, key=lambda column: column.name.lower().replace("_", "") not in FILE_HEADINGS)
    for column in columns:
        cells = (cell.get("path") if isinstance(cell, dict) else cell for cell in first[column.name].to_pylist())
        if any(isinstance(cell, str) and is_image_name(PurePath(PurePath(cell).name)) for cell in cells):
            return column
    return None


def _paths(file: pq.ParquetFile, image: pa.Field) -> list[str | None]:
    if pa.types.is_struct(image.type) and image.type.get_field_index("path") >= 0:
        return file.read([f"{image.name}.path"]).flatten()[0].to_pylist()
    return [None] * file.metadata.num_rows if _holds_bytes(image.type) else file.read([image.name])[0].to_pylist()


def _all_embedded(file: pq.ParquetFile, image: pa.Field) -> bool:
    """Tell whether every row holds its image's bytes, from the footer's statistics alone."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    counts = (chunk.statistics for chunk in chunks if chunk.path_in_schema == f"{image.name}.bytes")
    return _holds_bytes(image.type) and all(count is not None and count.null_count == 0 for count in counts)


def _find(shard: Path, written: str) -> Path:
    """Find a file. A relative path starts at the shard's folder or, as in `config/split/`, up to two above it."""
    places = [folder / written.replace("\\", "/") for folder in shard.absolute().parents[:3]]
    return next((place for place in places if os.path.isfile(place)), places[0])  # noqa: PTH113


def _class_names(schema: pa.Schema, column: str) -> dict[int, str]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names", [])
    return numbered_classes(names)

"""The check before any work: an output may replace only an earlier output of its own kind."""

import csv
import json
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stabletta.core.errors import StablettaError

_ANSWER_KEYS = {"file", "index", "label", "confidence"}
_USERS_KEYS = {"your_label", "true_label"}
_LABEL_KEYS = {"file", "label", "confidence", "plain_label", "your_label", "ask", "suspect"}
_SHOT_KEYS = {"shot", "start", "end"}
_LARGEST_JSON = 2**29


def require_safe(outputs: Sequence[tuple[Path, str]], inputs: Iterable[Path]) -> None:
    """Refuse outputs that would replace a user's file. Each path comes with its kind, a key of `RECOGNISERS`."""
    sources = list(inputs) if outputs else []
    for at, (path, kind) in enumerate(outputs):
        if any(_same(path, other) for other, _ in outputs[:at]):
            raise StablettaError(f"{path} is named for two outputs. Give each its own file.")
        if path.exists() and any(_same(path, source) for source in sources):
            raise StablettaError(f"{path} is an input, and would be overwritten. Choose another name for the output.")
        if path.is_dir():
            raise StablettaError(f"{path} is a folder, but this output is a file.")
        require_writable(path.parent, path)
        if path.exists() and path.stat().st_size and not _is_ours(path, kind):
            raise StablettaError(f"{path} exists, and is not {kind} from stabletta. Choose another name, or delete it.")


def require_writable(folder: Path, output: Path) -> None:
    """Make a file in `folder`, or in its nearest parent that exists. Permissions alone miss a read-only disk."""
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists() or place.is_symlink())
    if existing.is_file():
        raise StablettaError(f"Cannot write {output}: {existing} is a file.")
    try:
        with tempfile.NamedTemporaryFile(dir=existing, prefix="."):
            pass
    except OSError as error:
        raise StablettaError(f"Cannot write {output}: no file can be made in {existing} ({error.strerror}).") from error


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def _is_ours(path: Path, kind: str) -> bool:
    try:
        return RECOGNISERS[kind](path)
    except Exception:  # A stranger's file fails to parse in any way.
        return False


def _holds_answers(path: Path) -> bool:
    headings = _headings(path)
    return headings >= _ANSWER_KEYS and bool({"passes", "overruled"} & headings) and not _USERS_KEYS & headings


def _headings(path: Path) -> set[str]:
    headings: Iterable[Any]
    if path.suffix.lower() == ".xlsx":
        from openpyxl import load_workbook

        with path.open("rb") as content:
            (sheet,) = load_workbook(content, read_only=True).worksheets
            headings = filter(None, next(sheet.values))
    else:
        with path.open(encoding="utf-8-sig") as file:
            first = file.readline(2**20).strip()
            # A JSON array has a record on each line.
            first = file.readline(2**20).strip().removesuffix(",") if first == "[" else first
        headings = json.loads(first) if first.startswith("{") else next(csv.reader([first.replace(";", ",")]))
    return set(headings)


def _holds_a_state(path: Path) -> bool:
    from safetensors import safe_open

    with safe_open(path, "np") as file:
        return "models" in json.loads(file.metadata()["stabletta"])


def _json_with(key: str) -> Callable[[Path], bool]:
    return lambda path: path.stat().st_size < _LARGEST_JSON and {"format", key} <= json.loads(path.read_bytes()).keys()


def _is_a_page(path: Path) -> bool:
    with path.open("rb") as file:
        return " · stabletta</title>".encode() in file.read(2048)


def _is_an_export(path: Path) -> bool:
    import onnx

    return bool(onnx.load(path, load_external_data=False).producer_name == "stabletta")


def _holds_exported_weights(path: Path) -> bool:
    from safetensors import safe_open

    if path.suffix.lower() != ".safetensors":
        with zipfile.ZipFile(path) as archive:
            return "stabletta/data.pkl" in archive.namelist()
    with safe_open(path, "np") as file:
        return bool(file.metadata()["producer"] == "stabletta")


def _lists_exported_classes(path: Path) -> bool:
    """A list of names cannot say who wrote it, but the weights beside it can."""
    stem = path.name.removesuffix(".classes.txt")
    return any(_is_ours(path.with_name(stem + end), "exported weights") for end in (".safetensors", ".pth", ".pt"))


def _is_a_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(32).startswith(b'"""Written by stabletta export.')


RECOGNISERS: Mapping[str, Callable[[Path], bool]] = {
    "a table of answers": _holds_answers,
    "a table of answers to label": lambda path: _headings(path) in (_LABEL_KEYS, _LABEL_KEYS | _SHOT_KEYS),
    "a summary of labels": _json_with("plain_accuracy"),
    "an adaptation state": _holds_a_state,
    "a temperature file": _json_with("fits"),
    "a study": _json_with("rows"),
    "a recipe": _json_with("chain"),
    "a report": _is_a_page,
    "an exported model": _is_an_export,
    "a model's metadata": _json_with("preprocessing"),
    "a script": _is_a_script,
    "exported weights": _holds_exported_weights,
    "a list of classes": _lists_exported_classes,
}

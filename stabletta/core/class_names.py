"""A list of class names, in the forms in which people and tools save it."""

import ast
import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import yaml

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.labels import WNID, names_in_order

NAME_KEYS = (
    *("class_names", "labels", "names", "classes", "label_names", "categories"),
    *("id2label", "idx_to_class", "class_to_idx", "label2id", "class_indices"),
)
"""The keys under which configurations and metadata keep the names."""
_ASSIGNMENT = re.compile(r"\A\w+\s*=\s*(?=[\[{(])")
_YAML = re.compile(rf"^(?:{'|'.join(NAME_KEYS)}):|\A(?:---\s*\n)?- ", re.MULTILINE)
_NUMBER_FIRST = re.compile(r"(?P<number>\d{1,9})(?:\s*[,;:=\t]\s*|[.)]?\s+(?:-\s+)?)(?P<name>\S.*)")
# After a mere space, a number belongs to the name, as in `grade 2`.
_NUMBER_LAST = re.compile(r"(?P<name>.+)[,;:=\t]\s*(?P<number>\d{1,9})")
_COUNT = re.compile(r"\d{1,9}(\.0)?")
_NAME_HEADING = re.compile(r"(class|label|display)?[ _]?name|label|class", re.IGNORECASE)
_QUOTED = re.compile(r"""(["'])(.*)\1,?""")


def class_names_in(text: str, source: object) -> list[str]:
    """Return the names in the order of a model's outputs. Errors name the `source` of the text."""
    text = _ASSIGNMENT.sub("", text.strip())
    if not text:
        raise StablettaError(f"{source} holds no class names.")
    try:
        if _YAML.search(text):
            # This loader makes text of every value, so classes called `no`, `null` or `007` stay as they are.
            names = names_among(yaml.load(text, yaml.BaseLoader))
        elif text[:1] + text[-1:] in ("[]", "{}", "()") or str(source).lower().endswith(".json"):
            names = names_among(_literal(text))
        else:
            names = _from_table(text) or _from_lines([line.strip() for line in text.splitlines() if line.strip()])
    except (ValueError, yaml.YAMLError, csv.Error, RecursionError) as error:
        raise StablettaError(f"Cannot read the class names in {source}: {first_line(error)}") from error
    return [" ".join(name.split()) for name in names]


def names_among(content: Any) -> list[str]:
    """Return the names in a list, in a map from or to numbers, or in a configuration that holds one of those."""
    if isinstance(content, list | tuple):
        if content and all(isinstance(one, Mapping) and "id" in one for one in content):
            return _in_order([(one["id"], _name(one)) for one in content])
        return list(map(_name, content))
    if not isinstance(content, Mapping):
        raise StablettaError("It is neither a list nor a map of names.")
    for key in NAME_KEYS:
        if isinstance(content.get(key), list | tuple | Mapping):
            return names_among(content[key])
    if all(isinstance(value, int) for value in content.values()) or not all(map(_is_number, content)):
        if all(map(_is_number, content.values())):
            return _in_order([(number, str(name)) for name, number in content.items()])
        if all(WNID.fullmatch(str(code)) for code in content):
            return [f"{code} {_name(content[code])}" for code in sorted(content)]
        raise StablettaError("It does not say which name belongs to which output. Save the names as a list.")
    return _in_order([(number, _name(name)) for number, name in content.items()])


def _literal(text: str) -> Any:
    """Read JSON, a Python literal, or a list or map whose names lack their quotes."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return yaml.load(text, yaml.BaseLoader)


def _name(entry: Any) -> str:
    if isinstance(entry, Mapping):
        entry = entry.get("name", entry.get("label"))
    # Keras's imagenet_class_index.json has a wnid and a name for each class.
    if isinstance(entry, list) and len(entry) == 2 and isinstance(entry[0], str) and WNID.fullmatch(entry[0]):
        return f"{entry[0]} {_name(entry[1])}"
    if not isinstance(entry, str | int | float):
        raise StablettaError("Each class needs one name.")
    return str(entry)


def _is_number(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and value.isdecimal())


def _in_order(pairs: Sequence[tuple[Any, str]]) -> list[str]:
    """Sort names by their numbers. A list that counts from 1 is taken as it stands."""
    numbers = [int(number) for number, _ in pairs]
    if numbers == list(range(1, len(pairs) + 1)):
        return [name for _, name in pairs]
    if min(numbers, default=0) or len(set(numbers)) < len(numbers):
        raise StablettaError("Its numbers are not those of outputs, which count from 0. Save the names as a list.")
    return names_in_order(dict(zip(numbers, (name for _, name in pairs), strict=True)))


def _from_table(text: str) -> list[str] | None:
    """Read a table with a column that counts the classes, under any titles. Return None for any other text."""
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [cells for cells in ([cell.strip() for cell in row] for row in reader) if any(cells)]
        first = next((at for at, cells in enumerate(rows) if any(map(_COUNT.fullmatch, cells))), len(rows))
        columns = list(zip_longest(*rows[first:], fillvalue=""))
        counts = [at for at, cells in enumerate(columns) if all(map(_COUNT.fullmatch, cells))]
        named = [at for at, cells in enumerate(columns) if any(cells) and at not in counts]
        headed = [at for at, cell in enumerate(rows[first - 1] if first else ()) if _NAME_HEADING.fullmatch(cell)]
        named = [at for at in named if at in headed] or named
        if counts and len(named) == 1:
            pairs = [
                (int(float(number)), name) for number, name in zip(columns[counts[0]], columns[named[0]], strict=True)
            ]
            if _are_numbered(pairs):
                return _in_order(sorted(pairs))
    return None


def _from_lines(lines: Sequence[str]) -> list[str]:
    if len(lines) == 1:
        cells = next(csv.reader(lines, delimiter=max(",;\t", key=lines[0].count), skipinitialspace=True))
        lines = [cell.strip() for cell in cells if cell]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        found = [pattern.fullmatch(line) for line in lines]
        pairs = [(int(one["number"]), _unquoted(one["name"].strip())) for one in found if one]
        if pairs and all(found) and _are_numbered(pairs):
            return _in_order(sorted(pairs))
    return list(map(_unquoted, lines))


def _are_numbered(pairs: Sequence[tuple[int, str]]) -> bool:
    """Tell a count of the classes from numbers that belong to their names, as in `1 star` and `2 stars`."""
    numbers = sorted(number for number, _ in pairs)
    counts = len(pairs) > 1 and numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(pairs)))
    return counts and len({name.removesuffix("s") for _, name in pairs}) > len(pairs) / 2


def _unquoted(name: str) -> str:
    quoted = _QUOTED.fullmatch(name)
    return quoted[2] if quoted else name

"""Tables that give each file a label or a burst, as people and spreadsheets save them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from stabletta.core.errors import StablettaError, first_line, warn
from stabletta.core.labels import WNID
from stabletta.core.text import counted, listing
from stabletta.data.file_names import FileNames, has_image_suffix
from stabletta.data.headings import (
    FILE_HEADINGS,
    GROUP_HEADINGS,
    KAGGLE_HEADING,
    VALUE_HEADINGS,
    label_headings,
    plain_heading,
)
from stabletta.data.label_tools import cvat_rows, tool_rows
from stabletta.data.splits import SPLIT_HEADINGS, require_one_split_in_column
from stabletta.data.table_files import Row, TableFile, is_workbook, read_sheets, read_text, readings
from stabletta.imaging.images import natural_order

# Over a column of numbers, these say that it counts the rows. pandas leaves that heading empty.
_ROW_NUMBER_HEADINGS = ("", "unnamed0", "index", "idx", "row", "no", "nr", "number")


class Table:
    """A text table, a workbook or a labelling tool's export, matched to the images called `names`."""

    def __init__(self, path: TableFile, names: Sequence[str]) -> None:
        self._path, self._files = path, FileNames(names)
        forms, self._is_an_export = _forms(path)
        self.disputed: dict[str, set[str]] = {}
        """The images to which an export gives several labels, with those. `labels` finds them, and leaves them out."""
        ranked = [(merit, at, form) for form, rows in forms.items() for at, merit in self._file_columns(rows).items()]
        if not ranked:
            raise StablettaError(f"No row of {path} has both a value and the name of an image, such as {names[0]}.")
        _, self._file_column, form = max(ranked, key=lambda reading: reading[0])
        if is_workbook(path) and len({reading[2] for reading in ranked}) > 1:
            warn(f"Several sheets of {path} name these images. Only {form!r} is read.")
        self._rows = forms[form]
        self._headings: list[str] = []
        # The last such row above the images, since a title may hold a heading's word too.
        for _, cells in itertools.takewhile(lambda row: not self._named(row[1]), self._rows):
            headings = [plain_heading(cell) for cell in cells]
            known = [column for column, heading in enumerate(headings) if heading in VALUE_HEADINGS]
            if sum(map(bool, cells)) > 1 and set(known) - {self._file_column}:
                self._headings = headings

    @property
    def is_kaggle(self) -> bool:
        return KAGGLE_HEADING in self._headings

    @property
    def has_groups(self) -> bool:
        return bool(set(GROUP_HEADINGS) & set(self._headings))

    def labels(self) -> dict[str, str]:
        self._require_one_split()
        if self.is_kaggle:
            return {name: boxes.split()[0] for name, boxes in self._column("label", [KAGGLE_HEADING]).items()}
        listed = (_cell(cells, self._file_column) for _, cells in self._rows)
        absent = [cell for cell in listed if has_image_suffix(cell) and not self._files.find(cell)]
        if absent:
            count = "1 image that is" if len(absent) == 1 else f"{len(absent)} images that are"
            warn(f"{self._path} lists {count} not there, such as {absent[0]}.")
        labels = self._column("label", label_headings(self._path, self._headings))
        if len(self.disputed) > len(labels):
            raise StablettaError(f"{self._path} gives most pictures several labels, and stabletta picks one class.")
        if self.disputed:
            named = listing([f"{name} ({' and '.join(sorted(own))})" for name, own in self.disputed.items()], 5)
            warn(f"{counted(len(self.disputed), 'picture')} with several labels count as unlabelled: {named}.")
        return labels

    def groups(self) -> dict[str, str]:
        return self._column("group", GROUP_HEADINGS)

    def _require_one_split(self) -> None:
        for column in (at for at, heading in enumerate(self._headings) if heading in SPLIT_HEADINGS):
            splits = (_cell(cells, column) for _, cells in self._rows if self._named(cells))
            require_one_split_in_column(self._path, splits)

    def _column(self, what: str, headings: Sequence[str]) -> dict[str, str]:
        """Return each image's cell under the first of these headings. A blank cell says nothing, and is left out."""
        column = self._find_column(what, headings)
        values: dict[str, str] = {}
        for line, cells in self._rows:
            names = self._named(cells)
            if not names:
                continue
            where = f"{self._path}, line {line}"
            if len(names) > 1:
                raise StablettaError(f"{where} could mean {names[0]} or {names[1]}. Give the file's whole path.")
            if self._headings and any(cells[len(self._headings) :]):
                raise StablettaError(f"{where} has more cells than there are headings. Put the {what} in quotes.")
            value = _cell(cells, column)
            if value and values.setdefault(names[0], value) != value:
                # In a tool, people may disagree. In a typed table, it is a slip that the line's number helps to mend.
                if not self._is_an_export:
                    raise StablettaError(f"{where}: {names[0]} is {value!r} here but {values[names[0]]!r} above.")
                self.disputed.setdefault(names[0], {values[names[0]]}).add(value)
        return {name: value for name, value in values.items() if name not in self.disputed}

    def _find_column(self, what: str, headings: Sequence[str]) -> int:
        for heading in headings:
            if self._headings.count(heading) > 1:
                raise StablettaError(f"{self._path} has more than one column headed {heading}. Keep one.")
            if heading in self._headings:
                return self._headings.index(heading)
        rows = [cells for _, cells in self._rows if self._named(cells)]
        filled = {column for cells in rows for column, cell in enumerate(cells) if cell}
        # Tiny-ImageNet's table has no headings, and a box after each wnid.
        wnids = [at for at in filled if all(WNID.fullmatch(_cell(cells, at)) for cells in rows)]
        if what == "label" and len(wnids) == 1 and not self._headings:
            return wnids[0]
        if len(filled) != 2 or self._headings:
            raise StablettaError(f"{self._path} needs a column headed {what} beside the file names.")
        return (filled - {self._file_column}).pop()

    def _file_columns(self, rows: Sequence[Row]) -> dict[int, tuple[int, bool, int]]:
        """Return the merit of each column that names images.

        Beside files called 1.jpg, 2.jpg and so on, labels and row numbers name images too. So whole file names count
        first, then a heading, then how many different images the column names. Bare numbers never count beside a
        column of file names, even if those files are not there.
        """
        found: dict[int, set[str]] = defaultdict(set)
        headed, counting, has_file_names = set(), set(), False
        # A row that this separator does not split says nothing for it.
        for cells in (cells for _, cells in rows if len(cells) > 1):
            for column, cell in enumerate(cells):
                has_file_names = has_file_names or (has_image_suffix(cell) and not cell.startswith("http"))
                if self._files.find(cell):
                    found[column].add(cell)
                elif not found and plain_heading(cell) in FILE_HEADINGS:
                    headed.add(column)
                elif not found and plain_heading(cell) in (*_ROW_NUMBER_HEADINGS, *VALUE_HEADINGS):
                    counting.add(column)
        return {
            at: (sum(map(has_image_suffix, cells)), at in headed, len(cells))
            for at, cells in found.items()
            if not (all(map(str.isdecimal, cells)) and (has_file_names or at in counting - headed))
        }

    def _named(self, cells: Sequence[str]) -> list[str]:
        return self._files.find(cells[self._file_column]) if self._file_column < len(cells) else []


def holds_labels(path: TableFile) -> bool:
    """Tell a file of classes from one of captions or boxes, which tools save under the same names."""
    try:
        headings = (plain_heading(cell) for rows in _forms(path)[0].values() for _, cells in rows[:1] for cell in cells)
    except StablettaError:
        return False
    return not set(headings).isdisjoint(VALUE_HEADINGS)


def _forms(path: TableFile) -> tuple[dict[str, list[Row]], bool]:
    """Return each way to read the file as rows, and whether it is a labelling tool's export."""
    if path.name.lower().endswith(".xml"):
        return {"CVAT": cvat_rows(path)}, True
    forms = readings(path)
    exports = {form: own for form, rows in forms.items() if (own := tool_rows(path, rows))}
    return exports or forms, bool(exports)


def labels_by_line(path: TableFile, names: Sequence[str]) -> dict[str, str] | None:
    """Read a list whose line n labels image n, by the devkit's ids or by wnids. Return None for any other file."""
    if is_workbook(path):
        lines = [" ".join(cells).strip() for _, cells in next(iter(read_sheets(path).values()), [])]
    else:
        lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not lines or not all(re.fullmatch(r"\d+|n\d{8}", line) for line in lines):
        return None
    if lines[0].isdecimal():
        wnids = _devkit_wnids(path)
        stray = next((line for line in lines if line not in wnids), None)
        if stray:
            raise StablettaError(f"{path} holds {stray}, which is not one of the devkit's class ids.")
        lines = [wnids[line] for line in lines]
    numbers = {name: re.search(r"ILSVRC2012_val_(\d{8})", name, re.IGNORECASE) for name in names}
    if any(numbers.values()):
        return {name: lines[int(at[1]) - 1] for name, at in numbers.items() if at and 0 < int(at[1]) <= len(lines)}
    if len(names) != len(lines):
        raise StablettaError(f"{path} has {len(lines)} lines for {len(names)} images, whose names have no numbers.")
    return dict(zip(natural_order(list(names)), lines, strict=True))


def _devkit_wnids(ground_truth: TableFile) -> dict[str, str]:
    from scipy.io import loadmat

    meta = ground_truth.with_name("meta.mat") if isinstance(ground_truth, Path) else None
    if meta is None or not meta.is_file():
        raise StablettaError(
            f"{ground_truth} holds the devkit's class ids, which are not model indices. "
            "Put the devkit's meta.mat beside it, outside any archive."
        )
    try:
        return {str(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in loadmat(meta, squeeze_me=True)["synsets"]}
    except Exception as error:  # SciPy reports damage with several kinds of exception.
        raise StablettaError(f"{meta} is not the devkit's meta.mat: {first_line(error)}") from error


def _cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""

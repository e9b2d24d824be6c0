"""Methods by corruptions as CSV, Markdown and LaTeX. Users' text stays text in each."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from stabletta.core.records import write_records
from stabletta.core.storage import write_bytes
from stabletta.core.text import printable
from stabletta.reporting.corruption_tables import CorruptionTable
from stabletta.reporting.tables import percent

_LATEX = {letter: f"\\{letter}" for letter in "{}$&#%_"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "…": r"\dots{}",
}
# More columns than this overflow a page.
_MOST_UNSCALED = 7


def write_tables(folder: Path, tables: Sequence[CorruptionTable]) -> None:
    write_records(folder / "top1.csv", _records(tables))
    write_bytes(folder / "top1.md", "\n".join(map(markdown, tables)).encode())
    preamble = "% Needs \\usepackage{booktabs,graphicx}.\n"
    write_bytes(folder / "top1.tex", "\n".join([preamble, *map(latex, tables)]).encode())


def markdown(table: CorruptionTable) -> str:
    def text(value: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)", r"\\\g<0>", printable(value))

    rows = [table.headings, ["---", *["--:"] * len(table.columns)], *_rows(table, text, "**{}**".format)]
    return "".join([f"{text(table.title)}\n\n", *(f"| {' | '.join(row)} |\n" for row in rows)])


def latex(table: CorruptionTable) -> str:
    def text(value: str) -> str:
        return re.sub("-(?=-)", "-{}", printable(value).translate(str.maketrans(_LATEX)))

    head, *body = (" & ".join(row) + r" \\" for row in [table.headings, *_rows(table, text, r"\textbf{{{}}}".format)])
    lines = [
        rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
    ]
    lines.append(r"\end{tabular}")
    if len(table.columns) > _MOST_UNSCALED:
        lines = [r"\resizebox{\textwidth}{!}{%", *lines[:-1], lines[-1] + "}"]
    return "\n".join([r"\begin{table*}", r"\centering", rf"\caption{{{text(table.title)}}}", *lines, "\\end{table*}\n"])


def _rows(table: CorruptionTable, text: Callable[[str], str], bold: Callable[[str], str]) -> Iterator[list[str]]:
    """Yield the cells of each row. A column's best is bold, and so is any that prints the same."""
    best = [
        percent(max(cell.mean for cell in column)) for column in zip(*(cells for _, cells in table.rows), strict=True)
    ]
    for name, cells in table.rows:
        tops = (len(table.rows) > 1 and percent(cell.mean) == top for cell, top in zip(cells, best, strict=True))
        yield [
            text(name),
            *(bold(text(str(cell))) if top else text(str(cell)) for cell, top in zip(cells, tops, strict=True)),
        ]


def _records(tables: Sequence[CorruptionTable]) -> Iterator[dict[str, Any]]:
    """Yield all tables as one, in percent. Standard deviations have their own columns, so each cell is a number."""
    columns = sorted(dict.fromkeys(name for table in tables for name in table.columns), key="mean".__eq__)
    for table in tables:
        for name, cells in table.rows:
            own = dict(zip(table.columns, cells, strict=True))
            figures = {at: own[at].mean if at in own else None for at in columns}
            if table.conditions["seeds"] > 1:
                figures |= {f"{at}_sd": own[at].deviation if at in own else None for at in columns}
            in_percent = {at: None if value is None else round(100 * value, 2) for at, value in figures.items()}
            yield {"method": name, **in_percent, **table.conditions}

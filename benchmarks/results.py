"""Measure docs/results.md again: run each section's commands, and write what they give between its markers.

python benchmarks/results.py FOLDER [SECTION...] [--hardware TEXT]

FOLDER holds the data under the names that the page uses, and gets the results. A finished command is not run again, so
delete FOLDER/results to measure afresh. A section is named by any part of its heading.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from stabletta.core.devices import choose_device, device_name
from stabletta.evaluation.entries import run_label

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "results.md"
WIDEST = 4
# Commands, then a marker that says what to make of them, then what was made.
BLOCK = re.compile(r"(```sh\n(?P<commands>[^`]*)```\n\n<!-- (?P<kind>top-1|output) -->\n).*?(<!-- end -->)", re.DOTALL)


def commands_of(block: str) -> list[str]:
    return [" ".join(line.split()) for line in block.replace("\\\n", " ").splitlines()]


def output_file(command: str, folder: Path) -> Path:
    return folder / "results" / "outputs" / f"{hashlib.sha256(command.encode()).hexdigest()[:16]}.txt"


def run(command: str, folder: Path) -> str:
    if not (saved := output_file(command, folder)).is_file():
        print(command, file=sys.stderr)
        search = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        line = command.replace(" benchmarks/", f' "{ROOT}"/benchmarks/')
        printed = subprocess.check_output(line, shell=True, cwd=folder, env=os.environ | search, text=True)
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(printed)
    return "\n".join(line.rstrip() for line in saved.read_text().strip("\n").splitlines())


def top1_table(results: Sequence[Path]) -> str:
    """Methods down, and across whatever else tells the runs apart; or the other way, if that is too wide."""
    runs = [
        {**run, "data": one.name} for one in results for run in json.loads((one / "summary.json").read_text())["runs"]
    ]
    conditions = {
        "data": lambda run: run["data"],
        "subject": lambda run: run["subject"].rpartition("/")[2],
        "corruption": lambda run: f"{run['corruption']} {run['severity'] or ''}".strip(),
        "order": lambda run: run["order"],
        "batch_size": lambda run: f"batches of {run['batch_size']}",
    }
    within = [words for words in conditions.values() if len({(one["data"], words(one)) for one in runs}) > len(results)]
    cells: dict[str, dict[str, list[float]]] = {}
    for one in runs:
        column = ", ".join(words(one) for words in [conditions["data"]] * (len(results) > 1) + within) or "Top-1"
        cells.setdefault(run_label(one), {}).setdefault(column, []).append(100 * one["top1"])
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    rows = [[label, *(_span(row[name]) if name in row else "" for name in columns)] for label, row in cells.items()]
    table = [["Method", *columns], *rows]
    if len(columns) > max(len(rows), WIDEST):
        table = list(map(list, zip(["Stream", *columns], *rows, strict=True)))
    heading, *lines = (f"| {' | '.join(row)} |" for row in table)
    return "\n".join([heading, "|---|" + "--:|" * (len(table[0]) - 1), *lines])


def _span(values: Sequence[float]) -> str:
    """Over the seeds."""
    return " to ".join(dict.fromkeys(f"{value:.1f}" for value in (min(values), max(values))))


def measured(section: str, folder: Path, hardware: str) -> str:
    def block(found: re.Match[str]) -> str:
        commands = commands_of(found["commands"])
        outputs = [run(command, folder) for command in commands]
        content = "```text\n" + "\n\n".join(filter(None, outputs)) + "\n```"
        if found["kind"] == "top-1":
            content = top1_table([folder / name for name in re.findall(r"--out (\S+)", " ".join(commands))])
        return f"{found[1]}{content}\n\nMeasured on {hardware}.\n{found[4]}"

    return BLOCK.sub(block, section)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--hardware")
    arguments = parser.parse_args()
    sections = re.split(r"(?m)^(?=##+ )", PAGE.read_text())
    for at, section in enumerate(sections):
        if any(name.casefold() in section.partition("\n")[0].casefold() for name in arguments.sections or [""]):
            sections[at] = measured(section, arguments.folder, arguments.hardware or device_name(choose_device()))
            PAGE.write_text("".join(sections))


if __name__ == "__main__":
    main()

"""What `predict` shows and writes while it works."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import TextIO

from stabletta.cli.terminal import progress_bar, say
from stabletta.core.errors import StablettaError
from stabletta.core.processes import Processes
from stabletta.core.records import Record, write_records
from stabletta.core.text import printable
from stabletta.inference.stored_parts import StoredParts
from stabletta.methods.view_stage.plain import Plain
from stabletta.video import summaries


def complete(stored: StoredParts, processes: Processes, files: int) -> None:
    failure, resumed = None, 0
    try:
        with progress_bar("Classifying", files) as bar:
            for count, earlier in stored.complete(processes):
                resumed += count * earlier
                bar.update(count)
    except StablettaError as error:
        failure = str(error)
    if failure := processes.wait_for_all(failure):
        raise StablettaError(failure)
    if resumed and processes.rank == 0:
        say(f"Resumed: {resumed:,} of {files:,} files were done already.")


def write_rows(
    rows: Iterator[Record],
    out: Path | None,
    show: Callable[[TextIO, Iterable[Record]], None],
    segments: Path | None,
    per_file: bool,
) -> bool:
    """False if there are no rows. Earlier results are then not replaced by empty ones."""
    if (first := next(rows, None)) is None:
        return False
    with tempfile.TemporaryFile("w+") if segments else nullcontext() as copy:

        def copied() -> Iterator[Record]:
            for row in chain([first], rows):
                if copy is not None:
                    print(json.dumps(row), file=copy)
                yield row

        results = summaries.per_file(copied()) if per_file else copied()
        if out is not None:
            write_records(out, results)
        else:
            show(sys.stdout, results)
        if copy is not None and segments is not None:
            copy.seek(0)
            write_records(segments, summaries.segments(map(json.loads, copy)))
    return True


def print_lines(_: object, records: Iterable[Record]) -> None:
    engines = set()
    for record in records:
        engines.add(record["engine"])
        where = record["file"]
        if record["time"] is not None:
            where += f", {record['share']:.0%} of its frames" if "share" in record else f" at {record['time']:.2f} s"
        line = f"{where}: {record['label']} {record['confidence']:.1%}" + ", not sure" * (record.get("sure") is False)
        if not record["classified"]:
            line += f" ({record['method']}; no pass of its own)"
        elif record["method"] != Plain.name:
            line += f" ({record['method']}; plain: {record['plain_label']} {record['plain_confidence']:.1%})"
        print(printable(line) + " overruled" * (record["overruled"] and record["classified"]), flush=True)
    say(f"Ran on {', '.join(sorted(engines))}.")

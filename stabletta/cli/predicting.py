"""What `predict` shows and writes while it works."""

import gzip
import json
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from stabletta.cli.terminal import say, showing_progress
from stabletta.core.records import Record, write_records
from stabletta.core.text import printable
from stabletta.inference.driver import Advance
from stabletta.methods.view_stage.plain import Plain
from stabletta.video import summaries

# A short run, or one that only prints, needs no file at all.
_IN_MEMORY_BYTES = 2**20


def write_rows(
    make_rows: Callable[[Advance], Iterator[Record]],
    out: Path | None,
    show: Callable[[TextIO, Iterable[Record]], None],
    segments: Path | None,
    per_file: bool,
) -> bool:
    """Show the rows as they come, or write them to `out` once all are there. Return whether there were any.

    Until then they wait in a file without a name, so that a killed run leaves nothing behind.
    """
    count = 0
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as scratch:

        def kept(rows: Iterable[Record]) -> Iterator[Record]:
            nonlocal count
            with gzip.open(scratch, "wt", compresslevel=1) as file:
                for row in rows:
                    count += 1
                    if out or segments:
                        print(json.dumps(row), file=file)
                    yield row

        def again() -> Iterator[Record]:
            scratch.seek(0)
            with gzip.open(scratch, "rt") as file:
                yield from map(json.loads, file)

        summed_up = summaries.per_file if per_file else iter
        if out is None:
            show(sys.stdout, summed_up(kept(make_rows(lambda share: None))))
        else:
            with showing_progress("Classifying") as progress:
                deque(kept(make_rows(lambda share: progress(share, False))), 0)
        # Earlier results are not replaced by empty ones.
        if count and out:
            write_records(out, summed_up(again()))
        if count and segments:
            write_records(segments, summaries.segments(again()))
    return count > 0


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
    if engines:
        say(f"Ran on {', '.join(sorted(engines))}.")

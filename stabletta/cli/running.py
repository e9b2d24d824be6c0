"""What `eval`, `audit` and `paper` show while they run, and at the end."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import typer

from stabletta.api import Evaluation
from stabletta.cli.terminal import print_tables, progress_bar, say
from stabletta.evaluation.evaluate import Progress
from stabletta.reporting.result_tables import results_tables


@contextmanager
def evaluating(description: str = "Evaluating") -> Iterator[Progress]:
    """The bar appears with the first work, so that a mistake in the input comes before it."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def advance(share: float, earlier: bool) -> None:
            if not bars:
                bars.append(stack.enter_context(progress_bar(description, 1)))
            # Work that was done before, or by another process, must not count towards the speed.
            if earlier and not bars[0].disable:
                bars[0].initial += share
            bars[0].update(share)

        try:
            yield advance
        except KeyboardInterrupt:
            say("Stopped. The same command resumes.")
            raise


def report(result: Evaluation, out: Path) -> None:
    if not result.summary:
        return
    if not result.headline:
        print(result.conclusion)
    print_tables(result.headline or results_tables(result.summary))
    for warning in result.summary["warnings"]:
        say(f"Note: {warning}")
    say(f"Results are in {out}{os.sep}: summary.json, report.html, tables and predictions.")
    raise typer.Exit(bool(result.summary["skipped"]))

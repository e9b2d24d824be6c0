"""What `eval`, `audit` and `paper` show at the end."""

import os
from pathlib import Path

import typer

from stabletta.api import Evaluation
from stabletta.cli.terminal import print_tables, say
from stabletta.reporting.result_tables import results_tables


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

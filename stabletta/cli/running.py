"""What `eval`, `audit` and `paper` do once they have a plan."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import typer

from stabletta.cli.terminal import print_tables, progress_bar, say
from stabletta.evaluation.evaluate import Summary, evaluate
from stabletta.evaluation.plan import Plan
from stabletta.evaluation.tables import TextTable, results_tables


def carry_out(
    plan: Plan, out: Path, headline: Callable[[Summary], Sequence[TextTable]] | None = None, **machine: Any
) -> None:
    with progress_bar("Evaluating", 1) as bar:

        def advance(share: float, earlier: bool) -> None:
            # Work that was done before, or by another process, must not count towards the speed.
            if earlier and not bar.disable:
                bar.initial += share
            bar.update(share)

        try:
            summary = evaluate(plan, out, progress=advance, headline=headline or (lambda _: ()), **machine)
        except KeyboardInterrupt:
            say("Stopped. The same command resumes.")
            raise
    if summary is None:
        return
    print_tables((headline or results_tables)(summary))
    for warning in summary["warnings"]:
        say(f"Note: {warning}")
    say(f"Results are in {out}{os.sep}: summary.json, report.html and predictions.")
    raise typer.Exit(bool(summary["skipped"]))

from pathlib import Path
from typing import Annotated

from typer import Option

from stabletta.cli import options
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.terminal import showing_progress
from stabletta.core import choices


def audit(
    data: options.Data,
    out: Annotated[Path | None, Option(help="The result folder. Default: one in the cache, named at the end.")] = None,
    labels: options.Labels = None,
    model: options.Model = choices.RESNET18,
    n: options.N = 32,
    k: options.K = 10,
    order: options.Orders = "sorted,shuffled",
    batch_size: options.BatchSize = 16,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    *,
    flags: ModelFlags,
) -> None:
    """Show how much of StableTTA's gain comes from the order of the data."""
    from stabletta.api import run_plan
    from stabletta.cli.running import report
    from stabletta.core import seeds
    from stabletta.core.paths import cache_folder
    from stabletta.evaluation.plan import Plan
    from stabletta.reporting.tables import audit_table
    from stabletta.studies.experiments import audit_runs

    runs = audit_runs(n, k, options.listed(order))
    plan = Plan(
        data, runs, [model], labels, seeds=[seed], batch_sizes=[batch_size], limit=limit, loading=flags.loading()
    )
    out = out or cache_folder("audits") / f"{seeds.address(repr(plan.stored)):016x}"
    with showing_progress("Evaluating") as progress:
        how = {"workers": workers, "progress": progress, **flags.machine()}
        result = run_plan(plan, out, lambda summary: [audit_table(summary["runs"])], **how)
    report(result, out)

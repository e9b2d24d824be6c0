from pathlib import Path
from typing import Annotated

from typer import Option

from stabletta import choices
from stabletta.cli import options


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
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    workers: options.Workers = None,
) -> None:
    """Show how much of StableTTA's gain comes from the order of the data."""
    from stabletta import seeds
    from stabletta.cli.running import carry_out
    from stabletta.evaluation.experiments import audit_runs
    from stabletta.evaluation.plan import Plan
    from stabletta.evaluation.tables import audit_table
    from stabletta.paths import cache_folder

    runs = audit_runs(n, k, options.listed(order))
    plan = Plan(
        data, runs, [model], labels, seeds=[seed], batch_size=batch_size, limit=limit, loading={"precision": precision}
    )
    out = out or cache_folder("audits") / f"{seeds.address(repr(plan.settings)):016x}"
    carry_out(plan, out, lambda summary: [audit_table(summary)], workers=workers, device=device, backend=backend)

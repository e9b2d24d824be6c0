from typing import Annotated

from typer import Argument, Option

from stabletta import choices
from stabletta.cli import options
from stabletta.cli.terminal import print_tables, progress_bar, say
from stabletta.errors import StablettaError, require_choice

_TABLES = ("table1", "table2", "table3", "table4", "table5", "table6", "nss")
_ANALYSES = ("normality", "holder")


def paper(
    experiment: Annotated[str, Argument(help=f"{', '.join(_TABLES + _ANALYSES)}.")],
    data: options.Data,
    out: options.OutFolder,
    labels: options.Labels = None,
    model: Annotated[str | None, Option(help="Models in place of the paper's, with commas between.")] = None,
    order: options.Orders = "sorted",
    batch_size: options.BatchSize = 16,
    limit: options.Limit = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    workers: options.Workers = None,
) -> None:
    """Run an experiment of the StableTTA paper, in its class-sorted order."""
    require_choice("experiment", experiment, _TABLES + _ANALYSES)
    from stabletta.cli.running import carry_out
    from stabletta.evaluation import experiments
    from stabletta.evaluation.plan import PLAIN, Plan

    models, orders = options.listed(model), options.listed(order)
    common = {"labels": labels, "batch_size": batch_size, "limit": limit, "loading": {"precision": precision}}
    if experiment in _TABLES:
        chosen = experiments.experiment(experiment)
        plan = Plan(data, dict.fromkeys(orders, chosen.runs), models or chosen.models, seeds=chosen.seeds, **common)  # type: ignore[arg-type]
        carry_out(plan, out, chosen.tables, workers=workers, device=device, backend=backend)
        return

    from stabletta.analysis.study import study

    if len(models) > 1 or len(orders) > 1:
        raise StablettaError(f"{experiment} takes one model and one order.")
    plan = Plan(data, {orders[0]: [PLAIN]}, models or [choices.DEFAULT_MODEL], **common)  # type: ignore[arg-type]
    with progress_bar("Making views", 1) as bar:
        tables = study(plan, out, bar.update, workers, device, backend)
    print_tables([tables[experiment]])
    say(f"The figures are in {out / 'spread.html'}.")

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from stabletta.cli import options
from stabletta.cli.command import study_folder
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.terminal import print_tables, progress_bar, say, showing_progress
from stabletta.core import choices
from stabletta.core.errors import StablettaError, require_choice

_TABLES = ("table1", "table2", "table3", "table4", "table5", "table6", "nss")
_ANALYSES = ("normality", "holder")
_IMAGENET_C = "imagenet-c"
_EXPERIMENTS = (*_TABLES, *_ANALYSES, _IMAGENET_C)


def paper(
    experiment: Annotated[str, Argument(help=f"{', '.join(_EXPERIMENTS)}.")],
    data: options.Data,
    out: Annotated[Path, Option(help="The result folder. The same command resumes it."), study_folder("spread")],
    labels: options.Labels = None,
    model: Annotated[str | None, Option(help="Models in place of the paper's, with commas between.")] = None,
    order: Annotated[str | None, Option(help="As in eval. Default: sorted; for imagenet-c, shuffled.")] = None,
    batch_size: Annotated[int | None, Option(help="Default: 16; for imagenet-c, 64.")] = None,
    seed: Annotated[str | None, Option(help="For imagenet-c: several, like 0-2, give standard deviations.")] = None,
    frost_textures: options.FrostTextures = None,
    limit: options.Limit = None,
    workers: options.Workers = None,
    *,
    flags: ModelFlags,
) -> None:
    """Run an experiment of the StableTTA paper, in its class-sorted order, or the standard ImageNet-C table.

    imagenet-c runs every model-stage method on the 15 test corruptions at severity 5, afresh for each. As in
    published scores, EXIF orientations and colour profiles are ignored.
    """
    require_choice("experiment", experiment, _EXPERIMENTS)
    from stabletta.api import evaluate, run_plan
    from stabletta.cli.running import report
    from stabletta.evaluation.plan import PLAIN, Plan
    from stabletta.reporting.paper_tables import experiment_tables, spread_tables
    from stabletta.studies import experiments

    models = options.listed(model)
    if experiment == _IMAGENET_C:
        given: dict[str, Any] = {
            "order": options.listed(order) or None,
            "batch_size": batch_size,
            "seed": options.integers(seed) or None,
        }
        arguments = experiments.imagenet_c()
        arguments |= {name: value for name, value in given.items() if value is not None}
        arguments |= {"labels": labels, "limit": limit, "frost_textures": frost_textures, "loading": flags.arguments()}
        with showing_progress("Evaluating") as progress:
            result = evaluate(
                data, models or choices.DEFAULT_MODEL, out=out, workers=workers, progress=progress, **arguments
            )
        return report(result, out)
    if seed or frost_textures:
        raise StablettaError(f"--seed and --frost-textures belong to {_IMAGENET_C}.")

    orders, sizes = options.listed(order) or ["sorted"], [16 if batch_size is None else batch_size]
    common = {"labels": labels, "batch_sizes": sizes, "limit": limit, "loading": flags.loading()}
    common |= {"upright": False, "srgb": False}
    if experiment in _TABLES:
        chosen = experiments.experiment(experiment)
        plan = Plan(data, dict.fromkeys(orders, chosen.runs), models or chosen.models, seeds=chosen.seeds, **common)  # type: ignore[arg-type]
        with showing_progress("Evaluating") as progress:
            how = {"workers": workers, "progress": progress, **flags.machine()}
            result = run_plan(plan, out, partial(experiment_tables, experiment), **how)
        return report(result, out)

    from stabletta.reporting.report import write_study
    from stabletta.studies.spread_study import study

    if len(models) > 1 or len(orders) > 1:
        raise StablettaError(f"{experiment} takes one model and one order.")
    plan = Plan(data, {orders[0]: [PLAIN]}, models or [choices.DEFAULT_MODEL], **common)  # type: ignore[arg-type]
    with progress_bar("Making views", 1) as bar:
        found = study(plan, out, bar.update, workers, flags.machine())
        tables = spread_tables(*found)
    write_study(out, "spread", found[0], list(tables.values()))
    print_tables([tables[experiment]])
    say(f"The figures are in {out / 'spread.html'}.")
    return None

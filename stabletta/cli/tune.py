from pathlib import Path
from typing import Annotated

from typer import Option

from stabletta.cli import options
from stabletta.cli.command import Writes
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.terminal import say, showing_progress
from stabletta.core import choices
from stabletta.core.errors import StablettaError
from stabletta.core.storage import write_bytes
from stabletta.core.text import printable


def _report_beside(recipe: Path) -> dict[Path, str]:
    if recipe.suffix.lower() != ".json":
        raise StablettaError(f"A recipe's name ends in .json, which {recipe} does not.")
    return {recipe.with_suffix(".html"): "a report"}


def tune(
    data: options.Data,
    out: Annotated[
        Path,
        Option(help="The recipe to write. Its report goes beside it, as .html."),
        Writes("a recipe", _report_beside),
    ],
    labels: options.Labels = None,
    model: options.Model = choices.DEFAULT_MODEL,
    budget: Annotated[int, Option(help="The most forward passes that the recipe may spend on an image.")] = 4,
    max_error: Annotated[float, Option(help="The largest share of sure answers that may be wrong.")] = 0.05,
    max_class_loss: Annotated[
        float, Option(help="The most recall that any class may lose against plain. 1 allows any loss.")
    ] = 0.05,
    only_labelled_classes: Annotated[
        bool,
        Option(
            "--only-labelled-classes", help="Classes without labels never occur, so the recipe need not spare them."
        ),
    ] = False,
    per_image: Annotated[
        bool, Option("--per-image", help="Leave out stages that need a whole set, so that the recipe can be exported.")
    ] = False,
    small: options.Small = None,
    temperatures: options.Temperatures = None,
    limit: Annotated[
        int | None,
        Option(help="Take a seeded sample of at most this many images. Default: 2,000, or five a class if more."),
    ] = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    *,
    flags: ModelFlags,
) -> None:
    """Find what makes a model better on your labelled images, and save it as a recipe."""
    from stabletta.reporting.tuning_report import render_tuning
    from stabletta.reporting.verdict import verdict
    from stabletta.tuning.findings import Goal
    from stabletta.tuning.tune import investigate

    goal = Goal(budget, max_error, max_class_loss, only_labelled_classes, per_image, limit, seed)
    pair = options.temperature_source(temperatures, None, small)
    with showing_progress("Tuning") as progress:
        findings = investigate(data, model, goal, labels, small, pair, flags.arguments(), workers, progress)
    findings.recipe.save(out)
    (report,) = _report_beside(out)
    write_bytes(report, render_tuning(findings).encode(errors="replace"))
    for line in (*verdict(findings), "", *(f"  {step}" for step in findings.recipe.steps)):
        print(printable(line))
    say(f"Wrote {out} and {report}. Use it with: stabletta predict PHOTOS --recipe {out}")

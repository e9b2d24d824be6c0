from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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


@contextmanager
def _phase(title: str) -> Iterator[Callable[[float], None]]:
    with showing_progress(title) as progress:
        yield lambda share: progress(share, False)


def tune(
    data: Annotated[Path, Argument(help="Pictures with labels for all, some or none: a folder, a zip or shards.")],
    out: Annotated[
        Path,
        Option(help="The recipe to write. Its report goes beside it, as .html."),
        Writes("a recipe", _report_beside),
    ],
    labels: options.Labels = None,
    model: options.ModelOrRecipes = None,
    recipe: Annotated[Path | None, Option(help="An earlier recipe to go on from. It names its model.")] = None,
    teacher: options.Teacher = choices.SIGLIP,
    features: options.Features = None,
    descriptions: options.Descriptions = None,
    labelled_only: Annotated[
        bool, Option("--labelled-only", help="Leave out pictures without a label, and take the rest as a fair sample.")
    ] = False,
    minutes: Annotated[
        float, Option(help="Training ends in time for the command to take about so long. 0 trains no layer.")
    ] = 9,
    budget: Annotated[int, Option(help="The most forward passes that the recipe may spend on an image.")] = 4,
    max_error: Annotated[float, Option(help="The largest share of sure answers that may be wrong.")] = 0.05,
    max_class_loss: Annotated[
        float | None,
        Option(help="The most recall that a class may lose against plain. Default: 0.05 if all have labels, else 1."),
    ] = None,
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
    """Make a model better on your pictures, with labels or a teacher, and save the result as a recipe."""
    from stabletta.data.table_files import read_text
    from stabletta.labelling.teacher import AUTO, read_descriptions, teacher_names
    from stabletta.reporting.tuning_report import render_tuning
    from stabletta.reporting.verdict import verdict
    from stabletta.tuning.gathering import Material
    from stabletta.tuning.goal import Goal
    from stabletta.tuning.tune import investigate

    goal = Goal(budget, max_error, max_class_loss, only_labelled_classes, per_image, limit, seed, minutes)
    words = read_descriptions(read_text(descriptions)) if descriptions else {}
    material = Material(data, labels, *teacher_names(teacher, features or AUTO), words, labelled_only)
    pair = options.temperature_source(temperatures, None, small)
    findings = investigate(material, model, goal, recipe, small, pair, flags.arguments(), workers, _phase)
    findings.recipe.save(out)
    (report,) = _report_beside(out)
    write_bytes(report, render_tuning(findings).encode(errors="replace"))
    for line in (*verdict(findings), "", *(f"  {step}" for step in findings.recipe.steps)):
        print(printable(line))
    say(f"Wrote {out} and {report}. Give it as --recipe to predict, eval or export.")

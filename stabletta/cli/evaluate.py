from pathlib import Path
from typing import Annotated

from typer import Option

from stabletta.cli import options
from stabletta.cli.method_flags import MethodFlags
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.options import integers, listed
from stabletta.cli.terminal import showing_progress
from stabletta.core import choices


def evaluate(
    data: options.Data,
    out: options.OutFolder,
    labels: options.Labels = None,
    model: Annotated[
        str | None,
        Option(
            help="Hub ids, torchvision/NAME.WEIGHTS, folders or files, with commas between. "
            f"Default: the recipe's, or {choices.DEFAULT_MODEL}."
        ),
    ] = None,
    recipe: Annotated[
        str | None, Option(help="Files from tune, with commas between, to run beside plain. They name their model.")
    ] = None,
    method: Annotated[
        str | None, Option(help=f"{options.CHAINS} plain always runs. Default: stable (or duo) and auto.")
    ] = None,
    partner_image: options.PartnerImage = None,
    order: options.Orders = "shuffled",
    batch_size: Annotated[str, Option(help="How many images are batch-mates.")] = "16",
    corruption: Annotated[str | None, Option(help="Names, or the groups test, held-out, all and clean.")] = None,
    severity: Annotated[str | None, Option(help="Like 3,5 or 1-5. Default: 5, or all that a tree has.")] = None,
    mix_corruptions: Annotated[
        bool, Option("--mix-corruptions", help="Shuffle every image under every corruption into one stream.")
    ] = False,
    frost_textures: options.FrostTextures = None,
    small: options.Small = None,
    temperatures: options.Temperatures = None,
    fit: Annotated[str | None, Option(help=f"How a duo is weighed: {', '.join(choices.FITS)} or gate.")] = None,
    members: Annotated[bool, Option("--members", help="Also run TENT on each model of the duo alone.")] = False,
    reset: Annotated[
        str, Option(help=f"When a method that learns starts afresh: {', '.join(choices.RESETS)}.")
    ] = "corruption",
    limit: options.Limit = None,
    seed: Annotated[
        str | None, Option(help="Each seed draws its own order, views and corruptions. Default: 0.")
    ] = None,
    mask_classes: Annotated[bool, Option("--mask-classes", help="Predict only classes that are in the data.")] = False,
    as_stored: Annotated[
        bool,
        Option("--as-stored/--exif", help="Ignore EXIF orientation and colour profiles, as published scores do."),
    ] = False,
    save_logits: Annotated[bool, Option("--save-logits", help="Keep every run's logits.")] = False,
    allow_truncated: options.AllowTruncated = False,
    workers: options.Workers = None,
    *,
    settings: MethodFlags,
    flags: ModelFlags,
) -> None:
    """Score methods on labelled images, and write a report.

    Most options take several values with commas between, and every combination runs.
    """
    from stabletta import api
    from stabletta.cli.running import report

    with showing_progress("Evaluating") as progress:
        result = api.evaluate(
            data,
            listed(model) or None,
            method,
            out=out,
            recipe=recipe if recipe and Path(recipe).is_file() else listed(recipe),
            labels=labels,
            order=listed(order),
            corruption=listed(corruption),
            severity=integers(severity),
            seed=integers(seed) or None,
            batch_size=integers(batch_size),
            limit=limit,
            reset=listed(reset),
            mix_corruptions=mix_corruptions,
            small=small,
            temperatures=options.temperature_source(temperatures, fit, small),
            fit=listed(fit),
            members=members,
            mask_classes=mask_classes,
            as_stored=as_stored,
            allow_truncated=allow_truncated,
            save_logits=save_logits,
            frost_textures=frost_textures,
            partner_image=partner_image,
            loading=flags.arguments(),
            workers=workers,
            progress=progress,
            **settings.lists(),
        )
    report(result, out)

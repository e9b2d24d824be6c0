from pathlib import Path
from typing import Annotated, Any

from typer import Option

from stabletta.cli import options
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.options import integers, listed
from stabletta.core import choices
from stabletta.core.errors import require_choice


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
    recipe: Annotated[Path | None, Option(help="A file from tune, to run beside plain. It names its model.")] = None,
    method: Annotated[
        str | None, Option(help=f"{options.CHAINS} plain always runs. Default: stable (or duo) and auto.")
    ] = None,
    n: Annotated[str | None, Option("-n", help="Views per image. Default: 32.")] = None,
    k: Annotated[str | None, Option("-k", help="The logits that NSS keeps in each view. Default: 10.")] = None,
    views: Annotated[str | None, Option(help=f"For tta: {', '.join(choices.POLICIES)}.")] = None,
    vote: Annotated[str | None, Option(help=f"{', '.join(choices.VOTES)}.")] = None,
    partner: Annotated[str | None, Option(help=f"{', '.join(choices.PARTNERS)}.")] = None,
    partner_image: options.PartnerImage = None,
    weights: Annotated[str | None, Option(help="Ranges of the image's share in a mixup, like 0.7-1.")] = None,
    early_stop: options.EarlyStop = False,
    order: options.Orders = "shuffled",
    span: Annotated[
        str | None, Option(help="What a set stage draws on: stream (default), batch, causal or window:L.")
    ] = None,
    batch_size: Annotated[str, Option(help="How many images are batch-mates.")] = "16",
    corruption: Annotated[str | None, Option(help="Names, or the groups test, held-out, all and clean.")] = None,
    severity: Annotated[str | None, Option(help="Like 3,5 or 1-5. Default: 5, or all that a tree has.")] = None,
    mix_corruptions: Annotated[
        bool, Option("--mix-corruptions", help="Shuffle every image under every corruption into one stream.")
    ] = False,
    frost_textures: options.FrostTextures = None,
    small: options.Small = None,
    temperatures: options.Temperatures = None,
    fit: Annotated[str | None, Option(help=f"Which of a file's temperatures: {', '.join(choices.FITS)}.")] = None,
    mode: Annotated[
        str | None, Option(help=f"TENT's modes for a duo: {', '.join(choices.MODES)}, or all. Default: joint.")
    ] = None,
    members: Annotated[bool, Option("--members", help="Also run TENT on each model of the duo alone.")] = False,
    optimizer: Annotated[str | None, Option(help="adam or sgd. Default: the method's own.")] = None,
    rate: Annotated[str | None, Option(help="Learning rates for the only model, or the large one.")] = None,
    small_rate: Annotated[str | None, Option(help="Learning rates for the small model.")] = None,
    rate_scale: Annotated[str | None, Option(help="Factors on the learning rates. Default: 1.")] = None,
    steps: Annotated[str | None, Option(help="Updates per batch. Default: 1.")] = None,
    reset: Annotated[
        str, Option(help=f"When a method that learns starts afresh: {', '.join(choices.RESETS)}.")
    ] = "corruption",
    guard: Annotated[str | None, Option(help="TENT's guard against collapse: on (default), off, or on,off.")] = None,
    eta: Annotated[
        str | None, Option(help="ETA's weighting of reliable samples: off (default), on, or on,off.")
    ] = None,
    frozen_statistics: Annotated[
        str | None, Option(help="BatchNorm of a member that does not adapt: source (default) or batch.")
    ] = None,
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
    flags: ModelFlags,
) -> None:
    """Score methods on labelled images, and write a report.

    Most options take several values with commas between, and every combination runs.
    """
    from stabletta import api
    from stabletta.cli.running import evaluating, report

    def switches(text: str | None) -> list[bool]:
        for switch in listed(text):
            require_choice("switch", switch, ("on", "off"))
        return [switch == "on" for switch in listed(text)]

    settings: dict[str, Any] = {
        "views": listed(views),
        "partner": listed(partner),
        "weights": options.weight_ranges(weights),
        "vote": listed(vote),
        "n": integers(n),
        "k": integers(k),
        "early_stop": [True] * early_stop,
        "span": listed(span),
        "mode": list(choices.MODES) if mode == "all" else listed(mode),
        "optimizer": listed(optimizer),
        "rate": options.read_each(rate, float, "numbers"),
        "small_rate": options.read_each(small_rate, float, "numbers"),
        "rate_scale": options.read_each(rate_scale, float, "numbers"),
        "steps": integers(steps),
        "eta": switches(eta),
        "guard": switches(guard),
        "frozen_statistics": listed(frozen_statistics),
    }
    with evaluating() as progress:
        result = api.evaluate(
            data,
            listed(model) or None,
            method,
            out=out,
            recipe=recipe,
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
            **{name: values for name, values in settings.items() if values},
        )
    report(result, out)

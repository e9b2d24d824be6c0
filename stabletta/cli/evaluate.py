import itertools
from typing import Annotated

from typer import Option

from stabletta import choices
from stabletta.cli import options
from stabletta.cli.options import integers, listed
from stabletta.errors import require_choice


def evaluate(
    data: options.Data,
    out: options.OutFolder,
    labels: options.Labels = None,
    model: options.Models = choices.DEFAULT_MODEL,
    method: Annotated[
        str | None, Option(help=f"{', '.join(choices.METHODS)}. plain always runs. Default: stable, or duo.")
    ] = None,
    n: Annotated[str, Option("-n", help="Views per image.")] = "32",
    k: Annotated[str, Option("-k", help="The logits that NSS keeps in each view.")] = "10",
    views: Annotated[str | None, Option(help=f"For tta: {', '.join(choices.POLICIES)}.")] = None,
    vote: Annotated[str | None, Option(help=f"{', '.join(choices.VOTES)}.")] = None,
    partner: Annotated[str | None, Option(help=f"{', '.join(choices.PARTNERS)}.")] = None,
    partner_image: options.PartnerImage = None,
    weights: Annotated[str | None, Option(help="Ranges of the image's share in a mixup, like 0.7-1.")] = None,
    early_stop: options.EarlyStop = False,
    order: options.Orders = "shuffled",
    span: Annotated[str, Option(help="What coherent smooths over: batch, stream, causal or window:L.")] = "batch",
    batch_size: options.BatchSize = 16,
    corruption: Annotated[str | None, Option(help="Names, or the groups test, held-out, all and clean.")] = None,
    severity: Annotated[str | None, Option(help="Like 3,5 or 1-5. Default: 5, or all that a tree has.")] = None,
    frost_textures: options.FrostTextures = None,
    small: options.Small = None,
    temperatures: options.Temperatures = None,
    fit: Annotated[str | None, Option(help=f"Which of a file's temperatures: {', '.join(choices.FITS)}.")] = None,
    mode: Annotated[str, Option(help=f"TENT's modes for a duo: {', '.join(choices.MODES)}, or all.")] = "joint",
    members: Annotated[bool, Option("--members", help="Also run TENT on each model of the duo alone.")] = False,
    optimizer: options.Optimizer = "adam",
    rate: options.Rate = None,
    small_rate: options.SmallRate = None,
    rate_scale: Annotated[str, Option(help="Factors on TENT's learning rates.")] = "1",
    steps: options.Steps = 1,
    reset: Annotated[str, Option(help=f"When TENT starts afresh: {', '.join(choices.RESETS)}.")] = "corruption",
    guard: Annotated[str, Option(help="TENT's guard against collapse: on, off, or on,off.")] = "on",
    eta: Annotated[str, Option(help="ETA's weighting of reliable samples: on, off, or on,off.")] = "off",
    frozen_statistics: Annotated[
        str, Option(help="BatchNorm of a member that does not adapt: source or batch.")
    ] = "source",
    limit: options.Limit = None,
    seed: Annotated[str, Option(help="Each seed draws its own order, views and corruptions.")] = "0",
    mask_classes: Annotated[bool, Option("--mask-classes", help="Predict only classes that are in the data.")] = False,
    exif: Annotated[bool, Option("--exif", help="Turn photos upright. Published scores do not.")] = False,
    save_logits: Annotated[bool, Option("--save-logits", help="Keep every run's logits.")] = False,
    architecture: options.Architecture = None,
    class_names: options.ClassNames = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    calibration: options.Calibration = None,
    micro_batch: options.MicroBatch = None,
    workers: options.Workers = None,
) -> None:
    """Score methods on labelled images, and write a report.

    Most options take several values with commas between, and every combination runs.
    """
    from stabletta.adapt.settings import TentSettings
    from stabletta.cli.running import carry_out
    from stabletta.evaluation.plan import Plan, grid

    require_choice("reset", reset, choices.RESETS)
    for switch in listed(guard) + listed(eta):
        require_choice("switch", switch, ("on", "off"))
    modes = list(choices.MODES) if mode == "all" else listed(mode)
    variants = itertools.product(modes, options.read_each(rate_scale, float, "numbers"), listed(eta), listed(guard))
    tents = [
        TentSettings(
            name,
            optimizer,
            rate,
            small_rate,
            scale,
            steps,
            reset == "episodic",
            weighs == "on",
            guards == "on",
            frozen_statistics,
        )
        for name, scale, weighs, guards in variants
    ]
    runs = grid(
        listed(method) or ["duo" if small else "stable"],
        ns=integers(n),
        ks=integers(k),
        views=listed(views) or [None],
        votes=listed(vote) or [None],
        partners=listed(partner) or [None],
        weights=options.weight_ranges(weights) or [None],
        early_stop=early_stop,
        duo=small is not None,
        members=members,
        fits=listed(fit) or [None],
        tents=tents,
    )
    plan = Plan(
        data,
        dict.fromkeys(listed(order), runs),
        listed(model),
        labels=labels,
        small=small,
        temperatures=options.temperature_source(temperatures, fit, small),
        corruptions=listed(corruption),
        severities=integers(severity),
        seeds=integers(seed),
        batch_size=batch_size,
        limit=limit,
        continual=reset == "continual",
        span=span,
        mask_classes=mask_classes,
        upright=exif,
        save_logits=save_logits,
        frost_textures=frost_textures,
        partner_image=partner_image,
        loading=options.loading(precision, architecture, class_names, calibration),
    )
    carry_out(plan, out, workers=workers, device=device, backend=backend, micro_batch=micro_batch)

from pathlib import Path
from typing import Annotated

from typer import Option

from stabletta.cli import options
from stabletta.cli.command import Writes
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.options import listed
from stabletta.cli.terminal import print_tables, say
from stabletta.core import choices


def calibrate(
    data: options.Data,
    out: Annotated[Path, Option(help="The temperature file to write."), Writes("a temperature file")],
    model: Annotated[str, Option(help="The large model.")] = choices.VIT,
    small: Annotated[str, Option(help="The small model.")] = choices.RESNET50,
    labels: options.Labels = None,
    fit: Annotated[
        str | None, Option(help=f"{', '.join(choices.FITS)}. Default: clean; with --corruption, mixed.")
    ] = None,
    corruption: Annotated[
        str | None, Option(help="What mixed and network see beside clean data. Default: held-out.")
    ] = None,
    severity: Annotated[str, Option(help="Their severities. Oracles and the report use the highest.")] = "1-5",
    test_corruption: Annotated[str | None, Option(help="More corruptions to report on and fit oracles for.")] = None,
    imagenet_c: options.ImagenetC = None,
    hidden: options.Hidden = 256,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    source: Annotated[str | None, Option(help="How the file names the data. Default: its folder's name.")] = None,
    workers: options.Workers = None,
    *,
    flags: ModelFlags,
) -> None:
    """Fit a duo's temperatures on 80% of the photos, and report on the rest."""
    from stabletta.cli.pairs import run_pair
    from stabletta.data.conditions import Data
    from stabletta.evaluation.evaluate import versions
    from stabletta.imaging.conditions import conditions
    from stabletta.models.calibration import ModelStamp
    from stabletta.reporting.duo_tables import calibration_tables
    from stabletta.tuning.temperatures import fitting

    fits, severities = listed(fit) or ["mixed" if corruption else "clean"], options.integers(severity)
    seen = listed(corruption) or ([] if fits == ["clean"] else ["held-out"])
    reported = conditions(listed(test_corruption) + seen, [max(severities)])
    plan = fitting.Fitting(fits, conditions(seen, severities), reported, hidden, seed)
    clean, loading = Data(data, labels), flags.arguments()
    extraction = {"seed": seed, "features": "network" in fits, "limit": limit}
    pair, photos = run_pair([model, small], loading, clean, imagenet_c, plan.conditions, workers, **extraction)
    provenance = {"data": source or data.resolve().name, "digest": clean.dataset().digest, "versions": versions()}
    provenance["corruptions"] = "official files" if imagenet_c else "generated"
    calibration = fitting.calibrate(photos, [ModelStamp.of(member) for member in pair], plan, provenance)
    calibration.save(out)
    print_tables(calibration_tables(calibration))
    say(f"Wrote {out}. Its default is {calibration.default}; use it with --temperatures.")

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stabletta.cli import options
from stabletta.cli.command import checked, study_folder
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.options import integers, listed
from stabletta.cli.terminal import print_tables, progress_bar, say
from stabletta.core import choices
from stabletta.core.errors import StablettaError

app = typer.Typer(help="Rank pairs of models, or vary JointTempNet's training set.", no_args_is_help=True)

_OUT = Option(help="A folder for the figures, as JSON and as a page.")


@app.command()
@checked
def pairs(
    data: options.Data,
    out: Annotated[Path, _OUT, study_folder("pairs")],
    model: options.Models = f"{choices.VIT},{choices.RESNET50},{choices.RESNET18}",
    labels: options.Labels = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    *,
    flags: ModelFlags,
) -> None:
    """Rank every pair of M models, from M passes over the data."""
    from stabletta import load
    from stabletta.data.conditions import Data
    from stabletta.imaging.conditions import CLEAN
    from stabletta.inference.driver import Driver
    from stabletta.inference.preprocessing.pictures import Pictures
    from stabletta.inference.preprocessing.settling import settle
    from stabletta.inference.store import Store
    from stabletta.models.duo import require_compatible
    from stabletta.reporting.duo_tables import pairs_table
    from stabletta.reporting.report import write_study
    from stabletta.studies.sweeps import SweptModel, rank_pairs
    from stabletta.tuning.temperatures.split import PhotoOutputs

    names, store = listed(model), Store()
    if len(names) < 2:
        raise StablettaError("A pair sweep needs at least two models.")
    clean, candidates, first = Data(data, labels), [], None
    with progress_bar("Running each model", len(names)) as bar:
        for name in names:
            classifier = load(name, default_labels=clean.class_names(), **flags.arguments())
            classifier = settle(classifier, partial(Pictures.of_data, clean)).told()
            first = first or classifier
            require_compatible(first, classifier)
            driver = Driver(classifier.device, store, workers)
            photos = PhotoOutputs.extract([classifier], clean, [CLEAN], driver, bar.update, limit=limit, seed=seed)
            candidates.append(SweptModel(name, classifier.gflops, photos))
    rows = rank_pairs(candidates, seed)
    table = pairs_table(rows)
    print_tables([table])
    say(f"The figure is in {write_study(out, 'pairs', rows, [table])}.")


@app.command()
@checked
def composition(
    data: options.Data,
    out: Annotated[Path, _OUT, study_folder("composition")],
    model: Annotated[str, Option(help="The large model.")] = choices.VIT,
    small: Annotated[str, Option(help="The small model.")] = choices.RESNET50,
    labels: options.Labels = None,
    sizes: Annotated[
        str, Option(help="Training images per test corruption; -1 is clean only.")
    ] = "-1,0,100,1000,10000",
    seeds: Annotated[str, Option(help="Each seed splits the photos and trains afresh.")] = "0-4",
    corruption: Annotated[str, Option(help="The corruptions that are trained on in full.")] = "held-out",
    severity: Annotated[str, Option(help="Their severities. The test corruptions use the highest.")] = "1-5",
    test_corruption: Annotated[str, Option(help="The corruptions that are scored.")] = "test",
    imagenet_c: options.ImagenetC = None,
    hidden: options.Hidden = 256,
    limit: options.Limit = None,
    workers: options.Workers = None,
    *,
    flags: ModelFlags,
) -> None:
    """JointTempNet against fixed temperatures as its training set grows: the poster's Figure 1."""
    from stabletta.cli.pairs import run_pair
    from stabletta.data.conditions import Data
    from stabletta.imaging.conditions import CLEAN, conditions
    from stabletta.reporting.duo_tables import composition_table
    from stabletta.reporting.report import write_study
    from stabletta.studies.sweeps import sweep_composition

    severities, all_sizes, all_seeds = integers(severity), integers(sizes), integers(seeds)
    held_out, test = conditions(listed(corruption), severities), conditions(listed(test_corruption), [max(severities)])
    clean, needed = Data(data, labels), list(dict.fromkeys([CLEAN, *held_out, *test]))
    _, photos = run_pair(
        [model, small], flags.arguments(), clean, imagenet_c, needed, workers, features=True, limit=limit
    )
    rows = []
    with progress_bar("Training", 2 * len(all_sizes) * len(all_seeds)) as bar:
        for seed in all_seeds:
            for row in sweep_composition(photos, held_out, test, all_sizes, seed, hidden):
                rows.append(row)
                bar.update(1)
    table = composition_table(rows, f"{model} + {small}", len(test), photos.count)
    print_tables([table])
    say(f"The figure is in {write_study(out, 'composition', rows, [table])}.")

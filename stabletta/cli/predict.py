from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stabletta.cli import options
from stabletta.cli.command import Writes
from stabletta.cli.method_flags import MethodFlags
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.terminal import say
from stabletta.core import choices
from stabletta.core.errors import StablettaError
from stabletta.core.records import require_record_file, write_csv, write_json_lines

_ANSWERS = Writes("a table of answers")


def predict(
    files: Annotated[list[Path], Argument(help="Images, folders, videos, animated GIFs, zips or shards.")],
    model: options.ModelOrRecipes = None,
    method: Annotated[str | None, Option(help=f"{options.CHAINS} Default: auto.")] = None,
    recipe: Annotated[Path | None, Option(help="A file from tune, in place of --method. It names its model.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    out: Annotated[
        Path | None,
        Option(help="Write each image's result to a .csv, .xlsx, .json or .jsonl file. The same command resumes."),
        _ANSWERS,
    ] = None,
    segments: Annotated[
        Path | None, Option(help="Write each stretch with one answer, or each timed burst, to such a file."), _ANSWERS
    ] = None,
    per_file: Annotated[bool, Option("--per-file", help="One row for each file: a clip is summed up.")] = False,
    sequence: Annotated[
        bool, Option("--sequence", help="The images are a sequence; take all frames of a GIF.")
    ] = False,
    fps: Annotated[
        float | None, Option(min=0.001, max=1000, help="Sample clips at this rate, and classify each sample.")
    ] = None,
    every_frame: Annotated[
        bool, Option("--every-frame", help="Give each frame of a clip its own pass. Default: those that matter.")
    ] = False,
    sort: Annotated[
        str, Option(help="Take photos by name (a folder's, in natural order) or by capture time.")
    ] = "name",
    lookahead: Annotated[
        int | None,
        Option(min=0, help="Later images that a set stage waits for; 0 is causal. Default: all; in a clip, 128."),
    ] = None,
    groups: options.Groups = None,
    burst_gap: options.BurstGap = None,
    partner_image: options.PartnerImage = None,
    batch_size: options.BatchSize = 16,
    seed: Annotated[int | None, Option(min=0, help="Fixes every random draw. Default: 0.")] = None,
    small: options.Small = None,
    temperatures: options.Temperatures = None,
    fit: Annotated[str | None, Option(help="How a duo is weighed: clean, mixed, network or gate.")] = None,
    state: Annotated[
        Path | None, Option(help="Predict with this adaptation state; learn only with --save-state.")
    ] = None,
    save_state: Annotated[
        Path | None,
        Option(help="Save here what a method that learns, such as tent, has learned."),
        Writes("an adaptation state", updates="state"),
    ] = None,
    allow_truncated: options.AllowTruncated = False,
    workers: options.Workers = None,
    *,
    settings: MethodFlags,
    flags: ModelFlags,
) -> None:
    """Classify photos, folders and video, with the plain answer beside the method's."""
    from stabletta.cli.predicting import print_lines, write_rows
    from stabletta.core.processes import joined
    from stabletta.imaging.images import load_image
    from stabletta.inference.choice import ChainChoice
    from stabletta.inference.driver import Driver
    from stabletta.inference.inputs import Arrangement
    from stabletta.inference.job import Job, JobRun
    from stabletta.inference.preprocessing.settling import settle
    from stabletta.inference.recipe import Recipe
    from stabletta.inference.store import Store
    from stabletta.methods.adaptation.state import AdaptationState
    from stabletta.models.duo import load_model

    with joined() as processes:
        failures = 0

        def report(error: StablettaError) -> None:
            nonlocal failures
            if processes.rank == 0:
                failures += 1
                say(f"Error: {error}")

        for path in filter(None, (out, segments)):
            require_record_file(path)
        if processes.count > 1 and out is None:
            raise StablettaError("Under torchrun, predict needs --out.")
        if recipe and (save_state or temperatures or fit):
            raise StablettaError("A recipe is finished, so it takes no --save-state, --temperatures or --fit.")
        arrangement = Arrangement(sort, sequence, groups, burst_gap, lookahead, bool(segments), fps, every_frame)
        tuned = None if recipe is None else Recipe.load(recipe)
        earlier = None if state is None else AdaptationState.load(state)
        choice = ChainChoice(bool(small), method, settings.values() | {"seed": seed}, earlier, tuned, partner_image)
        job = Job(files, arrangement, choice, report)
        if (state or save_state) and not job.clip_chain.learns:
            raise StablettaError(
                f"An adaptation state goes with a method that learns, such as --method tent, not {method or 'auto'}."
            )
        partner = None if partner_image is None else load_image(partner_image)
        if tuned is not None:
            loaded = tuned.model(model, small, **flags.arguments())
        else:
            pair = options.temperature_source(temperatures, fit, small)
            loaded = load_model(model or choices.DEFAULT_MODEL, small, pair, fit, **flags.arguments())
        loaded = settle(loaded, job.pictures).told()
        driver = Driver(loaded.device, Store(), workers, partner)
        run = JobRun(job, loaded, driver, processes, batch_size, allow_truncated, learn=bool(save_state or not state))
        show = write_json_lines if as_json else write_csv if as_csv else print_lines
        if not write_rows(run.rows, out, show, segments, per_file):
            raise typer.Exit(processes.rank == 0)
        learned = run.state if save_state else None
        if save_state and learned:
            learned.save(save_state)
        if out and driver.reused and processes.count == 1:
            say(f"{driver.reused:,} of {job.file_count:,} files needed no pass, since the store had theirs.")
        written = [str(path) for path in (out, segments, save_state) if path]
        if written:
            say(f"Wrote {', '.join(written)}.")
        raise typer.Exit(bool(failures))

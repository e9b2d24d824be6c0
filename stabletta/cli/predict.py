from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from stabletta.cli import options
from stabletta.cli.command import Writes
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.terminal import say
from stabletta.core import choices
from stabletta.core.errors import StablettaError
from stabletta.core.records import require_record_file, write_csv, write_json_lines

_ANSWERS = Writes("a table of answers")


def predict(
    files: Annotated[list[Path], Argument(help="Images, folders, videos or animated GIFs.")],
    model: Annotated[
        str | None,
        Option(
            help="A Hub id, torchvision/NAME.WEIGHTS, a folder, a checkpoint or an ONNX file. "
            f"Default: the recipe's, or {choices.DEFAULT_MODEL}."
        ),
    ] = None,
    method: Annotated[str | None, Option(help=f"{options.CHAINS} Default: auto.")] = None,
    recipe: Annotated[Path | None, Option(help="A file from tune, in place of --method. It names its model.")] = None,
    n: Annotated[int | None, Option("-n", help="Views per image. Default: 32.")] = None,
    k: Annotated[int | None, Option("-k", help="The logits that NSS keeps in each view. Default: 10.")] = None,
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
    groups: Annotated[str | None, Option(help="Known bursts: the word folder, or a file,group table.")] = None,
    burst_gap: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Photos form bursts. A longer gap, or another folder or camera, starts one."),
    ] = None,
    views: Annotated[str | None, Option(help=f"For tta: {', '.join(choices.POLICIES)}.")] = None,
    vote: Annotated[str | None, Option(help=f"{', '.join(choices.VOTES)}.")] = None,
    partner: Annotated[str | None, Option(help=f"{', '.join(choices.PARTNERS)}.")] = None,
    partner_image: options.PartnerImage = None,
    early_stop: options.EarlyStop = False,
    batch_size: options.BatchSize = 16,
    seed: Annotated[int | None, Option(min=0, help="Fixes every random draw. Default: 0.")] = None,
    small: options.Small = None,
    temperatures: options.Temperatures = None,
    fit: Annotated[str | None, Option(help="Which of a file's temperatures: clean, mixed or network.")] = None,
    mode: Annotated[str | None, Option(help=f"TENT's mode for a duo: {', '.join(choices.MODES)}.")] = None,
    state: Annotated[
        Path | None, Option(help="Predict with this adaptation state; learn only with --save-state.")
    ] = None,
    save_state: Annotated[
        Path | None,
        Option(help="Save here what a method that learns, such as tent, has learned."),
        Writes("an adaptation state", updates="state"),
    ] = None,
    allow_truncated: options.AllowTruncated = False,
    *,
    flags: ModelFlags,
) -> None:
    """Classify photos, folders and video, with the plain answer beside the method's."""
    from stabletta.cli.predicting import complete, print_lines, write_rows
    from stabletta.core.processes import joined
    from stabletta.imaging.images import load_image
    from stabletta.inference.arranging import Arrangement
    from stabletta.inference.job import Job
    from stabletta.inference.pipeline import Pipeline
    from stabletta.inference.prediction import Predictor, choose_chain
    from stabletta.inference.recipe import Recipe
    from stabletta.inference.stored_parts import StoredParts, file_stamp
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
        wants = {"wants_segments": segments is not None, "wants_frames": every_frame or fps is not None}
        arrangement = Arrangement(sort, sequence, groups, burst_gap, lookahead, **wants)

        tuned = None if recipe is None else Recipe.load(recipe)
        if tuned is not None and (save_state or temperatures or fit):
            raise StablettaError("A recipe is finished, so it takes no --save-state, --temperatures or --fit.")
        earlier = None if state is None else AdaptationState.load(state)
        settings: dict[str, Any] = {"n": n, "k": k, "views": views, "vote": vote, "partner": partner, "seed": seed}
        settings |= {"mode": mode, "early_stop": early_stop or None, "partner_image": partner_image}
        chain_for = partial(choose_chain, method, bool(small), settings, state=earlier, recipe=tuned)
        clip_chain = arrangement.clip_chain(chain_for)
        if (state or save_state) and not clip_chain.learns:
            raise StablettaError(
                f"An adaptation state goes with a method that learns, such as --method tent, not {method or 'auto'}."
            )
        sources, photo_chain = arrangement.arrange(files, chain_for, report)

        reference = None if partner_image is None else load_image(partner_image)
        if tuned is not None:
            loaded = tuned.model(model, small, **flags.arguments())
        else:
            pair = options.temperature_source(temperatures, fit, small)
            loaded = load_model(model or choices.DEFAULT_MODEL, small, pair, fit, **flags.arguments())
        pipeline = Pipeline(loaded, photo_chain, earlier, learn=bool(save_state or not state))
        for_video = Pipeline(loaded, clip_chain, earlier, pipeline.learn)
        # A model stage goes on from photos to clips.
        for_video.adapter = pipeline.adapter
        photos, clips = (Predictor(one, batch_size, reference, tuned is not None) for one in (pipeline, for_video))
        job, stored = Job(sources, photos, clips, fps, every_frame, allow_truncated), None
        if out is not None and (processes.count > 1 or len(list(islice(job.parts(), 2))) > 1):
            stamps = [file_stamp(path) for path in (recipe, state, partner_image, flags.calibration) if path]
            stored = StoredParts(out, job, (flags.precision, flags.backend, loaded.device.type, pipeline.learn, stamps))
            complete(stored, processes, sum(len(source.paths) for source in sources))
            if processes.rank:
                return
        show = write_json_lines if as_json else write_csv if as_csv else print_lines
        wrote = write_rows(job.rows(report, stored.read if stored else None), out, show, segments, per_file)
        if wrote and save_state is not None and (learned := pipeline.state):
            learned.save(save_state)
        if stored is not None:
            stored.remove()
        if wrote and (written := [str(path) for path in (out, segments, save_state) if path]):
            say(f"Wrote {', '.join(written)}.")
        raise typer.Exit(bool(failures) or not wrote)

import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stabletta import choices
from stabletta.cli import options
from stabletta.cli.terminal import say
from stabletta.errors import StablettaError
from stabletta.records import Record, require_record_file, write_csv, write_json_lines, write_records


def predict(
    files: Annotated[list[Path], Argument(help="Images, folders, videos or animated GIFs.")],
    model: options.Model = choices.DEFAULT_MODEL,
    method: Annotated[
        str | None, Option(help=f"{', '.join(choices.METHODS)}. Default: stable; for a sequence, coherent.")
    ] = None,
    n: options.N = 32,
    k: options.K = 10,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    out: Annotated[Path | None, Option(help="Write each image's result to a .csv, .json or .jsonl file.")] = None,
    segments: Annotated[Path | None, Option(help="Write each stretch with one answer to such a file.")] = None,
    sequence: Annotated[
        bool, Option("--sequence", help="The images are a sequence; take all frames of a GIF.")
    ] = False,
    fps: Annotated[
        float | None, Option(min=0.001, max=1000, help="Sample clips at this rate. Default: every frame.")
    ] = None,
    sort: Annotated[
        str, Option(help="Take photos by name (a folder's, in natural order) or by capture time.")
    ] = "name",
    lookahead: Annotated[
        int | None, Option(min=0, help="Frames that coherent waits for; 0 is causal. Default: all.")
    ] = None,
    groups: Annotated[str | None, Option(help="Known bursts: the word folder, or a file,group table.")] = None,
    views: Annotated[str | None, Option(help=f"For tta: {', '.join(choices.POLICIES)}.")] = None,
    vote: Annotated[str | None, Option(help=f"{', '.join(choices.VOTES)}.")] = None,
    partner: Annotated[str | None, Option(help=f"{', '.join(choices.PARTNERS)}.")] = None,
    partner_image: options.PartnerImage = None,
    early_stop: options.EarlyStop = False,
    batch_size: options.BatchSize = 16,
    seed: options.Seed = 0,
    small: options.Small = None,
    temperatures: options.Temperatures = None,
    fit: Annotated[str | None, Option(help="Which of a file's temperatures: clean, mixed or network.")] = None,
    mode: Annotated[str | None, Option(help=f"TENT's mode for a duo: {', '.join(choices.MODES)}.")] = None,
    state: Annotated[
        Path | None, Option(help="Predict with this adaptation state; learn only with --save-state.")
    ] = None,
    save_state: Annotated[Path | None, Option(help="Adapt with TENT, and save the state here.")] = None,
    architecture: options.Architecture = None,
    class_names: options.ClassNames = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    calibration: options.Calibration = None,
    micro_batch: options.MicroBatch = None,
) -> None:
    """Classify photos, folders and video, with the plain answer beside the method's."""
    from stabletta import load, load_duo, load_image
    from stabletta.duo.pair import Model
    from stabletta.methods import Method
    from stabletta.prediction import Predictor, default_method, tent_for
    from stabletta.sequence import inputs
    from stabletta.sequence.segments import Segments

    failures = []

    def report(error: StablettaError) -> None:
        failures.append(error)
        say(f"Error: {error}")

    for path in filter(None, (out, segments)):
        require_record_file(path)
    if (state or save_state) and method not in (None, "tent"):
        raise StablettaError(f"An adaptation state goes with --method tent, not {method}.")
    source_of_temperatures = options.temperature_source(temperatures, fit, small)
    sequence = (
        sequence or method == "coherent" or any(given is not None for given in (fps, segments, lookahead, groups))
    )
    sources = inputs.gather(files, sort, sequence, report)
    bursts = None if groups is None else inputs.known_groups(groups, sources)

    def method_for(is_sequence: bool) -> Method:
        usual = default_method(bool(small), bool(state or save_state), is_sequence)
        return Method.named(
            method or usual, n=n, k=k, views=views, vote=vote, partner=partner, seed=seed, early_stop=early_stop
        )

    first_method = method_for(sequence)
    reference = None if partner_image is None else load_image(partner_image)
    loading = options.loading(precision, architecture, class_names, calibration)
    loading |= {"device": device, "backend": backend, "micro_batch": micro_batch}
    loaded: Model = (
        load_duo(model, small, source_of_temperatures, fit=fit, **loading) if small else load(model, **loading)
    )
    tent = tent_for(first_method, loaded, state, **({"mode": mode} if mode else {}))
    stretches = Segments()

    def records() -> Iterator[Record]:
        for source in sources:
            chosen = method_for(sequence or source.is_clip)
            predictor = Predictor(loaded, chosen, batch_size, reference, lookahead, tent, bool(save_state or not state))
            frames = inputs.classify(predictor, source.pictures(fps, report), bursts)
            yield from stretches.watch(frames) if segments else frames

    pending = records()
    if (first := next(pending, None)) is None:
        raise typer.Exit(1)  # Each failure has had its line, and earlier results are not replaced by empty ones.
    results = itertools.chain([first], pending)
    if out is not None:
        write_records(out, results)
    else:
        (write_json_lines if as_json else write_csv if as_csv else _print_lines)(sys.stdout, results)
    if segments is not None:
        write_records(segments, stretches.records)
    if save_state is not None and tent is not None:
        tent.state.save(save_state)
    if written := [str(path) for path in (out, segments, save_state) if path]:
        say(f"Wrote {', '.join(written)}.")
    raise typer.Exit(bool(failures))


def _print_lines(_: object, records: Iterable[Record]) -> None:
    engines = set()
    for record in records:
        engines.add(record["engine"])
        where = record["file"] + ("" if record["time"] is None else f" at {record['time']:.2f} s")
        line = f"{where}: {record['label']} {record['confidence']:.1%}"
        if record["method"] != "plain":
            line += f" ({record['method']}; plain: {record['plain_label']} {record['plain_confidence']:.1%})"
        print(line + " overruled" * record["overruled"], flush=True)
    say(f"Ran on {', '.join(sorted(engines))}.")

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stabletta.cli import options
from stabletta.cli.model_flags import ModelFlags
from stabletta.cli.terminal import say, showing_progress
from stabletta.core import choices
from stabletta.core.errors import StablettaError
from stabletta.core.text import printable


def label(
    folder: Annotated[Path, Argument(help="Pictures and videos in a folder, a zip or shards, or one video.")],
    model: options.Model = choices.DEFAULT_MODEL,
    labels: Annotated[
        Path | None,
        Option(help="Your labels so far: an earlier --out with your_label filled in, or a file,label table."),
    ] = None,
    teacher: options.Teacher = choices.SIGLIP,
    features: options.Features = None,
    descriptions: options.Descriptions = None,
    ask: Annotated[int, Option(min=0, help="Ask for this many labels that would improve the other answers most.")] = 0,
    check: Annotated[int, Option(min=0, help="Ask for this many more at random, which measure the accuracy.")] = 0,
    groups: options.Groups = None,
    burst_gap: options.BurstGap = None,
    out: Annotated[Path | None, Option(help="Write the answers to a .csv, .xlsx, .json or .jsonl file.")] = None,
    summary: Annotated[Path | None, Option(help="Write the counts and the accuracy to a JSON file.")] = None,
    sort_into: Annotated[Path | None, Option(help="Copy each picture into a folder for its class, in here.")] = None,
    link: Annotated[bool, Option("--link", help="Sort with symbolic links in place of copies.")] = False,
    browser: Annotated[bool, Option("--open", help="Label in a browser. Each label is saved in the folder.")] = False,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="For --open. Default: 7860, or the next free one.")
    ] = None,
    allow_truncated: options.AllowTruncated = False,
    workers: options.Workers = None,
    *,
    flags: ModelFlags,
) -> None:
    """Answer for a folder without labels, with a teacher. A few labels that it asks for make the answers better."""
    if browser and (ask or check or out or summary or sort_into or link):
        raise StablettaError("--open asks and writes in the browser. Run the command again without it for those files.")
    from stabletta.core.processes import joined
    from stabletta.data.table_files import read_text
    from stabletta.labelling.label import Destinations, Request, carry_out
    from stabletta.labelling.teacher import AUTO, read_descriptions, teacher_names

    words = read_descriptions(read_text(descriptions)) if descriptions else {}
    teachers = teacher_names(teacher, features or AUTO)
    request = Request(folder, labels, *teachers, words, ask, check, allow_truncated, burst_gap, groups)
    if browser:
        from stabletta.ui.app import launch
        from stabletta.ui.host import Host, LocalFolder

        local = LocalFolder.opened(request)
        host = Host.configured([model], None, flags.arguments(), None, teacher, features, local)
        say(f"Each label is saved at once in {local.table}. Stop with Ctrl-C.")
        launch(host, "127.0.0.1", port, True)
        return
    with joined() as processes, showing_progress("Looking at the pictures") as progress:
        if processes.count > 1 and not (out or summary or sort_into):
            raise StablettaError("Under torchrun, label needs --out.")
        places = Destinations(out, summary, sort_into, link)
        result = carry_out(
            request, model, places, flags.arguments(), workers, lambda share: progress(share, False), processes
        )
    if result is None:
        return
    for line in result.verdict:
        print(printable(line))
    for row in () if out else result.records():
        if row["ask"] or not (ask or check or summary or sort_into):
            answer = f"{row['label']} {row['confidence']:.1%} (plain: {row['plain_label']})"
            print(printable(f"{row['file']}: {'label this one' if row['ask'] else answer}"))
    written = [str(path) for path in (out, summary, sort_into) if path]
    if written:
        say(f"Wrote {', '.join(written)}.")
    if out and (result.to_learn or result.to_check):
        say(f"Fill in your_label in the first rows, where ask is set. Then run this again with --labels {out}.")
    elif not (ask or check) and result.accuracy is None:
        say("Next: --ask 20 improves the answers, and --check 50 measures them. --open does both in a browser.")
    raise typer.Exit(bool(result.answers.evidence.unreadable))

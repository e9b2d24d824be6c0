"""The `stabletta` command. Its modules import torch only once a command runs, so that `--help` is quick."""

import gc
import io
import os
import sys
import warnings

import typer

import stabletta
from stabletta.cli import (
    audit,
    bench,
    calibrate,
    corrupt,
    evaluate,
    export,
    label,
    paper,
    predict,
    serve,
    store,
    sweep,
    tune,
)
from stabletta.cli.command import ListingMethods, checked
from stabletta.cli.terminal import obeying_ctrl_c, say, show_warning, showing_steps
from stabletta.core.errors import StablettaError, first_line

app = typer.Typer(
    help=stabletta.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("serve")(checked(serve.serve))
app.command("predict", cls=ListingMethods)(checked(predict.predict))
app.command("label")(checked(label.label))
app.command("tune")(checked(tune.tune))
app.command("export")(checked(export.export))
app.command("eval", cls=ListingMethods)(checked(evaluate.evaluate))
app.command("audit")(checked(audit.audit))
app.command("paper")(checked(paper.paper))
app.command("corrupt")(checked(corrupt.corrupt))
app.command("calibrate")(checked(calibrate.calibrate))
app.add_typer(sweep.app, name="sweep")
app.command("bench")(checked(bench.bench))
app.command("store")(store.store)


def _print_version(asked: bool) -> None:
    if asked:
        print(stabletta.__version__)
        raise typer.Exit


@app.callback()
def _options(_: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version.")) -> None:
    warnings.showwarning = show_warning


def _spare_the_collector() -> None:
    """Importing torch makes a million lasting objects. Searching them for garbage took a fifth of a short command."""
    gc.set_threshold(100_000, 10, 10)


def _shorten_spinning() -> None:
    """PyTorch's idle threads spin for milliseconds, on cores that the engine, the decoders or a browser need.

    No spinning at all would halve the speed of PyTorch's own passes. GNU's and LLVM's OpenMP read these on import.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        os.environ.setdefault("KMP_BLOCKTIME", "1")


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        _spare_the_collector()
        _shorten_spinning()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output may have an encoding that lacks some of a name's letters.
        sys.stdout.reconfigure(errors="replace")
    try:
        with obeying_ctrl_c(), showing_steps():
            status = app(arguments, prog_name="stabletta", standalone_mode=False)
    except StablettaError as error:
        say(f"Error: {error}")
        status = 1
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {first_line(error)}")
        status = 1
    except typer.TyperException as error:
        message = error.format_message()
        for line in message.splitlines() if message.startswith("Usage:") else [f"Error: {' '.join(message.split())}"]:
            say(line)
        status = 2
    sys.exit(status)

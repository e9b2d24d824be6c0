"""The `stabletta` command. Its modules import torch only once a command runs, so that `--help` is quick."""

import io
import sys
import warnings

import typer

import stabletta
from stabletta.cli import audit, bench, calibrate, corrupt, evaluate, paper, predict, serve, sweep
from stabletta.cli.terminal import say, show_warning
from stabletta.errors import StablettaError, first_line

app = typer.Typer(
    help=stabletta.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("serve")(serve.serve)
app.command("predict")(predict.predict)
app.command("eval")(evaluate.evaluate)
app.command("audit")(audit.audit)
app.command("paper")(paper.paper)
app.command("corrupt")(corrupt.corrupt)
app.command("calibrate")(calibrate.calibrate)
app.add_typer(sweep.app, name="sweep")
app.command("bench")(bench.bench)


def _print_version(asked: bool) -> None:
    if asked:
        print(stabletta.__version__)
        raise typer.Exit


@app.callback()
def _options(_: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version.")) -> None:
    warnings.showwarning = show_warning


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output may have an encoding that lacks some of a name's letters.
        sys.stdout.reconfigure(errors="replace")
    try:
        status = app(arguments, prog_name="stabletta", standalone_mode=False)
    except StablettaError as error:
        say(f"Error: {error}")
        status = 1
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {first_line(error)}")
        status = 1
    except typer.TyperException as error:
        message = error.format_message()
        say(message if message.startswith("Usage:") else f"Error: {' '.join(message.split())}")
        status = 2
    sys.exit(status)

"""Results go to standard output; notices and progress go to standard error."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from stabletta.core.errors import StablettaWarning
from stabletta.core.storage import discard_unfinished
from stabletta.core.text import printable

if TYPE_CHECKING:
    from tqdm import tqdm

    from stabletta.reporting.tables import TextTable

_WIDEST = 400
_SECONDS_TO_STOP = 3


def say(message: str) -> None:
    from tqdm import tqdm

    tqdm.write(printable(message), file=sys.stderr)


def show_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    """Show our own warnings. Those of libraries are for their programmers; PYTHONWARNINGS brings them back."""
    if issubclass(category, StablettaWarning) or sys.warnoptions:
        say(f"Note: {message}")


@contextmanager
def showing_steps() -> Iterator[None]:
    """Tell a person at a terminal of the slow steps that the library logs. A log file gets only the slowest."""

    class Saying(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if sys.stderr.isatty() or record.levelno > logging.INFO:
                say(record.getMessage())

    logger, handler = logging.getLogger("stabletta"), Saying()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def obeying_ctrl_c() -> Iterator[None]:
    """End a command that is still running soon after Ctrl-C, since converters and decoders can swallow it."""

    def end() -> None:
        discard_unfinished()
        os._exit(130)

    def interrupt(*_: object) -> None:
        timer = threading.Timer(_SECONDS_TO_STOP, end)
        timer.daemon = True
        timer.start()
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def progress_bar(description: str, total: float) -> Iterator["tqdm"]:
    """Yield a bar. A log file gets an update every half minute, and under torchrun only the first process draws."""
    from tqdm import tqdm

    shape = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed} gone, {remaining} left"
    quiet, interval = os.environ.get("RANK", "0") != "0", 0.2 if sys.stderr.isatty() else 30
    # The margin keeps sums of fractions from overshooting.
    with tqdm(
        desc=description,
        total=total * 1.000001,
        bar_format=shape,
        disable=quiet,
        mininterval=interval,
        maxinterval=max(10, interval),
        smoothing=0,
    ) as bar:
        yield bar


@contextmanager
def showing_progress(description: str) -> Iterator[Callable[[float, bool], None]]:
    """Yield a function that is told each share of the work, and whether it was done before.

    The bar appears with the first work, so that a mistake in the input comes before it.
    """
    with ExitStack() as stack:
        bars: list[tqdm] = []

        def advance(share: float, earlier: bool) -> None:
            if not bars:
                bars.append(stack.enter_context(progress_bar(description, 1)))
            # Work that was done before, or by another process, must not count towards the speed.
            if earlier and not bars[0].disable:
                bars[0].initial += share
            bars[0].update(share)

        try:
            yield advance
        except KeyboardInterrupt:
            say("Stopped. The same command resumes.")
            raise


def print_tables(tables: Iterable["TextTable"]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    # Wider than any table: a narrow terminal would otherwise cut figures short.
    console = Console(markup=False, emoji=False, highlight=False, width=_WIDEST)
    for text in tables:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
        for column, heading in enumerate(text.headings):
            table.add_column(printable(heading), justify="left" if column < text.text_columns else "right")
        for row in text.rows:
            table.add_row(*map(printable, row))
        console.print(f"\n{printable(text.title)}", style="bold")
        console.print(table)

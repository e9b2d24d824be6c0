"""What a tab's drawing consists of."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stabletta.core.errors import StablettaError
from stabletta.reporting.charts import Chart
from stabletta.ui.markup import part
from stabletta.ui.screen.jobs import Pending
from stabletta.ui.wording import in_app_terms
from stabletta.ui.work.computation import Failed

Drawing = Iterator[tuple[str, str | Chart | Mapping[str, Any]]]
"""A drawing pairs regions with their HTML or chart, and controls with their settings. Other regions are empty."""


@dataclass(frozen=True)
class Shortcut:
    """A small button inside a drawing, which makes some choices at once."""

    title: str
    choices: Mapping[str, Any]
    style: str = ""
    """A CSS class, such as `active` for the option that is chosen now."""


def guarded(region: str, drawing: Drawing) -> Drawing:
    """Yield as much of `drawing` as is ready, and say in `region` why the rest is missing."""
    try:
        yield from drawing
    except (Pending, StablettaError) as reason:
        yield region, explained(reason)


def explained(reason: Pending | StablettaError) -> str:
    if isinstance(reason, Pending):
        return part("pending", str(reason), reason.share, reason.is_in_line)
    return part("problem", in_app_terms(reason.message), isinstance(reason, Failed))


def left_out(heading: str, entries: Sequence[str]) -> str:
    """Return a notice that names every file that was left out, if any. An entry is a name, or `name: cause`."""
    by_cause = defaultdict(list)
    for entry in entries:
        name, colon, cause = in_app_terms(entry).partition(": ")
        by_cause[colon + cause].append(name)
    lines = [", ".join(names) + cause for cause, names in by_cause.items()]
    return part("listed", heading, lines, "alert") if entries else ""

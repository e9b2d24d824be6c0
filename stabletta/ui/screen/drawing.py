"""What a tab's drawing consists of."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stabletta.core.errors import StablettaError
from stabletta.reporting.charts import Chart
from stabletta.ui.markup import part
from stabletta.ui.refusals import in_app_terms
from stabletta.ui.screen.jobs import Failed, Pending

Drawing = Iterator[tuple[str, str | Chart | Mapping[str, Any]]]
"""A drawing pairs regions with their HTML or chart, and controls with their settings. Other regions are empty."""


@dataclass(frozen=True)
class Button:
    title: str
    choices: Mapping[str, Any] | None
    """The choices that pressing it makes. None disables the button."""
    style: str = ""
    """A CSS class, such as `primary`, or `active` for the option that is chosen now."""


def guarded(region: str, drawing: Drawing) -> Drawing:
    """Yield as much of `drawing` as is ready, and say in `region` why the rest is missing."""
    try:
        yield from drawing
    except (Pending, StablettaError) as reason:
        yield region, explained(reason)


def explained(reason: Pending | StablettaError) -> str:
    if isinstance(reason, Pending):
        return part("pending", str(reason), reason.share)
    return part("problem", in_app_terms(str(reason)), isinstance(reason, Failed))

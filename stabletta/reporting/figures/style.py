"""One look for every figure, on light and dark pages alike."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from stabletta.core import seeds
from stabletta.evaluation.entries import bare_name

# Of the built-in methods, the votes and a duo's members, so that each looks the same in every figure.
_COLOURS = {
    "look-alikes": "#9a5fd0",
    "refit": "#e04b5a",
    "adapt": "#b5338a",
    "batch-stats": "#b0a04a",
    "deyo": "#9a5fb5",
    "roid": "#5f8f3e",
    "sar": "#c2663a",
    "tent": "#e04b5a",
    "batch-mean": "#c9a400",
    "centre": "#d9569b",
    "class-mix": "#e8891a",
    "coherent": "#2fa84f",
    "neighbours": "#4f74d9",
    "auto": "#1a7391",
    "duo": "#12a5b8",
    "gate": "#0f8a6c",
    "feature-crop": "#a3803c",
    "four-views": "#1a7391",
    "mirror": "#6aa6c9",
    "plain": "#8a919e",
    "scales": "#14a38b",
    "stable": "#7c5ce6",
    "three-views": "#3d8fa8",
    "tta": "#2f8fe0",
    "hard": "#e8891a",
    "soft": "#d9569b",
    "logit": "#2f8fe0",
    "nss": "#7c5ce6",
    "large": "#4f74d9",
    "small": "#e07b53",
}
CATEGORIES = ("#4f74d9", "#e8891a", "#2fa84f", "#d9569b", "#7c5ce6", "#12a5b8", "#c9a400", "#e04b5a", "#a3803c")
DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
GREY = "#7d8491"
_GRID = "rgba(128,136,150,0.2)"

Trace = dict[str, Any]


class Figure(TypedDict):
    """A figure as plotly.js takes it. Plotly's Python objects would take as long to copy as the rest of a redraw."""

    data: list[Trace]
    layout: dict[str, Any]


def figure(
    traces: Sequence[Trace], x: Mapping[str, Any], y: Mapping[str, Any], height: int = 320, **layout: Any
) -> Figure:
    """Return a figure in our style."""
    defaults = {
        "template": {},
        "height": height,
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"family": "Inter, system-ui, sans-serif", "size": 12, "color": GREY},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "dragmode": False,
        "xaxis": axis(**x),
        "yaxis": axis(**y),
    }
    return {"data": list(traces), "layout": defaults | layout}


def live_figure(
    traces: Sequence[Trace], x: Mapping[str, Any], y: Mapping[str, Any], left: int, top: int, **layout: Any
) -> Figure:
    """Return a figure that follows a slider. Its margins are fixed, or the browser lays it out several times."""
    margin = {"l": left, "r": 4, "t": top, "b": 44, "autoexpand": False}
    return figure(traces, {**x, "automargin": False}, {**y, "automargin": False}, margin=margin, **layout)


def axis(title: str = "", **settings: Any) -> dict[str, Any]:
    common = {"gridcolor": _GRID, "zeroline": False, "automargin": True, "fixedrange": True}
    return common | {"title": {"text": title, "standoff": 8}} | settings


def line(name: str, x: Sequence[Any], y: Sequence[Any], colour: str, dash: str = "solid", **settings: Any) -> Trace:
    trace = {"type": "scatter", "mode": "lines", "name": text(name), "x": list(x), "y": list(y)}
    return (
        trace | {"line": {"color": colour, "dash": dash, "width": 2}, "marker": {"color": colour, "size": 7}} | settings
    )


def text(value: str, longest: int | None = None) -> str:
    """Shorten and escape a name. Plotly reads some HTML tags, and a class or model may be called anything."""
    if longest is not None and len(value) > longest:
        value = f"{value[: longest - 1]}…"
    return html.escape(value, quote=False)


def category(number: int) -> str:
    return CATEGORIES[number % len(CATEGORIES)]


def colour_of(name: str) -> str:
    """Return the colour of a method, a vote or a member. A chain has its last method's, and other names get one."""
    last = bare_name(name).rpartition("+")[2]
    return _COLOURS.get(last) or category(seeds.address(last))

"""TENT's progress, batch by batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from stabletta.figures.style import COLOURS, axis, figure, line

_MODES = ("#e04b5a", "#4f74d9", "#e8891a", "#a35ce6", "#2fa84f", "#12a5b8")
_PANEL = 150
_ENTROPY = 1


def learning_curves(
    series: Mapping[str, Sequence[tuple[float | None, float, float]]], first: int, last: int, yardstick: str | None
) -> go.Figure:
    """Accuracy (if there is a `yardstick` to name it), entropy and diversity, one above the other."""
    every = (yardstick, "Entropy: TENT should fall below batch-stats", "Variety of answers: a fall means collapse")
    titles = {measure: title for measure, title in enumerate(every) if title}
    traces, modes = [], iter(_MODES)
    for name, readings in series.items():
        colour = COLOURS.get("plain" if name == "unadapted" else name) or next(modes)
        dash = "dot" if name in ("unadapted", "batch-stats") else "solid"
        for panel, measure in enumerate(titles):
            trace = line(name, range(first, first + len(readings)), [one[measure] for one in readings], colour, dash)
            trace["marker"]["size"] = 5
            traces.append(
                trace
                | {"mode": "lines+markers", "yaxis": f"y{panel + 1}", "legendgroup": name, "showlegend": panel == 0}
            )
    share = 1 / len(titles)
    panels: dict[str, Any] = {}
    labels = []
    for panel, (measure, title) in enumerate(titles.items()):
        top = 1 - panel * share - 0.2 * share
        scale: dict[str, Any] = (
            {"rangemode": "tozero"} if measure == _ENTROPY else {"range": [0, 1.08], "tickformat": ".0%", "dtick": 0.5}
        )
        panels[f"yaxis{panel + 1 if panel else ''}"] = axis(domain=[max(0, top - 0.76 * share), top], **scale)
        place = {"x": 0, "y": top, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
        labels.append(place | {"text": f"<b>{title}</b>", "showarrow": False})
    batches: dict[str, Any] = {"title": "Batch", "range": [first - 0.3, last + 0.3], "anchor": f"y{len(titles)}"}
    batches["dtick"] = 1 + (last - first) // 15
    return figure(traces, batches, {}, _PANEL * len(titles) + 60, annotations=labels, **panels)

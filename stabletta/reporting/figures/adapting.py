"""The figure of how a model adapts, batch by batch."""

from collections.abc import Mapping, Sequence
from typing import Any

from stabletta.reporting.figures.style import GREY, Figure, axis, figure, line

_PANEL = 150
_ENTROPY = 1
_DASHES = ("solid", "longdash", "longdashdot", "dash", "dashdot", "dot")
_ASIDE = 0.008
_PERCENTAGES = {"range": [0, 1.08], "tickformat": ".0%", "dtick": 0.5}


def learning_curves(
    series: Mapping[str, Sequence[tuple[float, float, float]]], colours: Mapping[str, str], batches: int, score: str
) -> Figure:
    """Plot the `score` (if it has a name), entropy and variety in panels. A series with no colour is the baseline."""
    every = (score and f"{score}: higher is better", "Entropy: lower is surer", "Variety: a fall means collapse")
    titles = {measure: title for measure, title in enumerate(every) if title}
    traces = []
    for number, (name, readings) in enumerate(series.items()):
        # Methods often score alike. Each has its own dashes and stands a little aside, so that none hides another.
        style = (colours[name], _DASHES[list(colours).index(name) % len(_DASHES)]) if name in colours else (GREY, "dot")
        aside = (number - (len(series) - 1) / 2) * min(_ASIDE * (batches + 1), 0.7 / len(series))
        for panel, measure in enumerate(titles):
            values = [round(reading[measure], 3) for reading in readings]
            places = [round(batch + 1 + aside, 3) for batch in range(len(values))]
            trace = line(name, places, values, *style, mode="lines+markers", hovertemplate="%{y}", cliponaxis=False)
            trace["marker"]["size"] = 6
            traces.append(trace | {"yaxis": f"y{panel + 1}", "legendgroup": name, "showlegend": panel == 0})
    share = 1 / len(titles)
    panels: dict[str, Any] = {}
    labels = []
    for panel, (measure, title) in enumerate(titles.items()):
        top = 1 - panel * share - 0.2 * share
        scale: dict[str, Any] = {"rangemode": "tozero"} if measure == _ENTROPY else _PERCENTAGES
        panels[f"yaxis{panel + 1 if panel else ''}"] = axis(domain=[max(0, top - 0.76 * share), top], **scale)
        place = {"x": 0, "y": top, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
        labels.append(place | {"text": f"<b>{title}</b>", "showarrow": False})
    x_axis = {"title": "Batch", "range": [0.5, batches + 0.5], "anchor": f"y{len(titles)}", "dtick": 1 + batches // 12}
    return figure(traces, x_axis, {}, _PANEL * len(titles) + 60, annotations=labels, **panels)

"""A sequence's answers over time, one row for each method."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import plotly.graph_objects as go
import torch

from stabletta.figures.style import CATEGORIES, GREY, figure, text

_OTHER = "#a9afba"


def class_colours(*answers: Sequence[int]) -> dict[int, str]:
    """The commonest classes of the first row get colours first. Classes seen only once or twice elsewhere are grey."""
    ranked = [
        index for row, one in enumerate(answers) for index, count in Counter(one).most_common() if not row or count > 2
    ]
    return defaultdict(lambda: _OTHER, zip(dict.fromkeys(ranked), CATEGORIES, strict=False))


def timeline(
    rows: Mapping[str, torch.Tensor], cuts: Sequence[int], colours: Mapping[int, str], names: Sequence[str]
) -> go.Figure:
    """`rows` holds log-probabilities `[frames, C]`; `cuts` are the frames at which a segment starts."""
    bars: dict[tuple[str, str], list[tuple[int, int, float, str]]] = defaultdict(list)
    for row, log_probabilities in enumerate(reversed(list(rows.values()))):
        best, winners = log_probabilities.max(-1)
        for frame, (share, winner) in enumerate(zip(best.exp().tolist(), winners.tolist(), strict=True), 1):
            legend = "others" if colours[winner] == _OTHER else text(names[winner], 22)
            bars[legend, colours[winner]].append((frame, row, 0.1 + 0.72 * share, f"{text(names[winner])} {share:.0%}"))
    traces = []
    for (legend, colour), values in bars.items():
        x, base, y, hover = map(list, zip(*values, strict=True))
        traces.append(
            {
                "type": "bar",
                "name": legend,
                "x": x,
                "y": y,
                "base": base,
                "width": 0.9,
                "marker": {"color": colour, "line": {"width": 0}},
            }
            | {"hovertext": hover, "hovertemplate": "frame %{x}: %{hovertext}<extra></extra>"}
        )
    dashed = {"type": "line", "y0": 0, "y1": len(rows), "line": {"color": GREY, "dash": "dash", "width": 1}}
    methods = {
        "tickvals": [row + 0.4 for row in range(len(rows))],
        "ticktext": list(reversed(list(rows))),
        "showgrid": False,
        "ticklabelstandoff": 6,
    }
    shapes = [dashed | {"x0": cut + 0.5, "x1": cut + 0.5} for cut in cuts]
    frames = {"title": "Frame", "showgrid": False, "tickformat": "d"} | (
        {"dtick": 1} if max(map(len, rows.values())) < 10 else {}
    )
    return figure(traces, frames, methods | {"range": [0, len(rows)]}, 340, barmode="overlay", shapes=shapes)

"""Figures of a duo on one image."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import cycle

import torch

from stabletta.imaging.corruptions.catalogue import in_words
from stabletta.models.temperatures import Temperatures, duo_logits
from stabletta.reporting.figures.style import CATEGORIES, GREY, Figure, Trace, colour_of, line, live_figure, text

PLANE = (0.1, 10.0)
"""The range of temperatures that is drawn."""

_STEPS = torch.linspace(math.log10(PLANE[0]), math.log10(PLANE[1]), 41)
_HEAT_MAP: Trace = {"type": "heatmap", "x": _STEPS.tolist(), "y": _STEPS.tolist(), "zmin": 0, "zmax": 1}
_HEAT_MAP |= {"showlegend": False, "showscale": False, "hoverongaps": False, "hovertemplate": "%{z:.0%}"}
_PRESET_MARKER = {"color": GREY, "size": 11, "line": {"color": "white", "width": 1.5}}
# The first two resemble the members' colours.
_OTHER_CLASSES = CATEGORIES[2:]


def temperature_plane(
    large: torch.Tensor,
    small: torch.Tensor,
    chosen: Temperatures,
    presets: Mapping[str, Temperatures | None],
    names: Sequence[str],
) -> Figure:
    """Map the duo's answer over both temperatures. A preset that is None is not drawn, but keeps its symbol.

    The app lays a ring over the map at `meta.ring`. Plotly would draw the whole map again to move a marker or a shape.
    """
    shares, winners = _winners(tuple(large.tolist()), tuple(small.tolist()))
    # A member's own answer has that member's colour, as on its card.
    own = {int(small.argmax()): colour_of("small"), int(large.argmax()): colour_of("large")}
    traces, spare = [], cycle(_OTHER_CLASSES)
    for winner in winners.unique().tolist():
        colour = own.get(winner) or next(spare)
        red, green, blue = bytes.fromhex(colour[1:])
        scale = [[at, f"rgba({red},{green},{blue},{alpha})"] for at, alpha in ((0, 0.15), (1, 0.8))]
        rows = shares.where(winners == winner, -1).tolist()
        cells = [[round(share, 2) if share >= 0 else None for share in row] for row in rows]
        traces.append(_HEAT_MAP | {"name": text(names[winner], 24), "z": cells, "colorscale": scale})
        key = {"symbol": 1, "size": 12, "color": colour}
        traces.append(line(names[winner], [None], [None], "", mode="markers", marker=key, line={}))
    for symbol, (name, pair) in enumerate(presets.items()):
        if pair is not None:
            x, y = _place(pair)
            marker, hover = _PRESET_MARKER | {"symbol": symbol}, f"{pair.large:.2f} and {pair.small:.2f}"
            traces.append(line(name, [x], [y], "", mode="markers", marker=marker, line={}, hovertemplate=hover))
    values = (0.1, 0.3, 1, 3, 10)
    ticks = {"tickvals": list(map(math.log10, values)), "ticktext": list(map(str, values))}
    axis = ticks | {"showgrid": False, "range": [-1.03, 1.03]}
    x_axis, y_axis = (axis | {"title": f"{role} model's temperature"} for role in ("Large", "Small"))
    return live_figure(traces, x_axis, y_axis, left=52, top=8, height=340, meta={"ring": _place(chosen)})


def confidence_by_severity(lines: Mapping[str, torch.Tensor], corruption: str, names: Sequence[str]) -> Figure:
    """Plot the confidence of `large`, `small` and `duo`, whose `[6, C]` logits are in `lines`."""
    traces = []
    for role, logits in lines.items():
        shares, winners = logits.softmax(-1).max(-1)
        trace = line(role.capitalize(), range(len(logits)), shares.tolist(), colour_of(role), mode="lines+markers")
        trace["marker"] |= {"symbol": ["circle" if winner == winners[0] else "x" for winner in winners], "size": 9}
        answers = [text(names[winner]) for winner in winners.tolist()]
        traces.append(trace | {"text": answers, "hovertemplate": "%{text} %{y:.0%}"})
    y_axis = {"title": "Confidence in its own answer", "range": [0, 1.03], "tickformat": ".0%"}
    x_axis = {"title": f"Severity of {in_words(corruption)}", "dtick": 1}
    return live_figure(traces, x_axis, y_axis, left=62, top=8, height=340)


@lru_cache(maxsize=32)
def _winners(large: tuple[float, ...], small: tuple[float, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the top probability and class in each cell. They are cached, since no slider changes them."""
    grid = 10 ** torch.stack(torch.meshgrid(_STEPS, _STEPS, indexing="xy"), -1)
    return duo_logits(torch.tensor(large), torch.tensor(small), grid).softmax(-1).max(-1)


def _place(pair: Temperatures) -> list[float]:
    return [math.log10(min(max(value, PLANE[0]), PLANE[1])) for value in (pair.large, pair.small)]

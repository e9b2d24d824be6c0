"""A sequence's answers over time, one row for each method."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from stabletta.reporting.figures.style import CATEGORIES, GREY, Figure, figure, text

_OTHER = "#a9afba"
_TICKS = 4


def class_colours(*answers: Sequence[int]) -> dict[int, str]:
    """Give colours to the first row's classes, commonest first, then to those seen three times in another row."""
    ranked = []
    for row, classes in enumerate(answers):
        ranked += [index for index, count in Counter(classes).most_common() if row == 0 or count > 2]
    return defaultdict(lambda: _OTHER, zip(dict.fromkeys(ranked), CATEGORIES, strict=False))


def timeline(
    rows: Mapping[str, tuple[Sequence[int], Sequence[float]]],
    captions: Sequence[str],
    cuts: Sequence[int],
    colours: Mapping[int, str],
    names: Sequence[str],
) -> Figure:
    """Plot each frame's class and confidence in `rows`, over its time or name in `captions`. `cuts` start shots."""
    bars: dict[tuple[str, str], list[tuple[int, int, float, str]]] = defaultdict(list)
    for row, answers in enumerate(reversed(list(rows.values()))):
        for frame, (winner, share) in enumerate(zip(*answers, strict=True)):
            legend = "others" if colours[winner] == _OTHER else text(names[winner])
            hover = f"{text(captions[frame])}: {text(names[winner])} {share:.0%}"
            bars[legend, colours[winner]].append((frame, row, round(0.1 + 0.72 * share, 2), hover))
    traces = []
    for (legend, colour), values in bars.items():
        x, base, y, hovers = map(list, zip(*values, strict=True))
        trace = {"type": "bar", "name": legend, "x": x, "y": y, "base": base, "width": 0.9, "hovertext": hovers}
        traces.append(trace | {"marker": {"color": colour, "line": {"width": 0}}, "hoverinfo": "text"})
    dashed = {"type": "line", "y0": 0, "y1": len(rows) + 0.3, "line": {"color": GREY, "dash": "dash", "width": 1}}
    shapes = [dashed | {"x0": cut - 0.5, "x1": cut - 0.5} for cut in cuts]
    shots = list(pairwise([0, *cuts, len(captions)])) if cuts else []
    labels = [
        {"x": (start + end - 1) / 2, "y": len(rows) + 0.12, "showarrow": False}
        | {"text": f"Shot {number}" if 6 * (end - start) >= len(captions) else str(number)}
        for number, (start, end) in enumerate(shots, 1)
        if 18 * (end - start) >= len(captions)
    ]
    methods = {"tickvals": [row + 0.4 for row in range(len(rows))], "ticktext": list(reversed(list(rows)))}
    methods_axis = methods | {"showgrid": False, "ticklabelstandoff": 6, "range": [0, len(rows) + 0.3]}
    ticks = range(0, len(captions), -(-len(captions) // _TICKS))
    frames = {"tickvals": list(ticks), "ticktext": [text(captions[at], 24) for at in ticks], "showgrid": False}
    frames_axis = frames | {"range": [-0.6, len(captions) - 0.4]}
    return figure(traces, frames_axis, methods_axis, 300, barmode="overlay", shapes=shapes, annotations=labels)

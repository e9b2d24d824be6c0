"""Figures of the analyses and sweeps, each with its title."""

from collections.abc import Callable, Sequence
from statistics import fmean, pstdev

import plotly.graph_objects as go

from stabletta.duo.tables import composition_label
from stabletta.evaluation.tables import Entry
from stabletta.figures.style import COLOURS, GREY, category, figure, line, text

Charts = dict[str, go.Figure]


def spread_charts(rows: Sequence[Entry]) -> Charts:
    ecdfs, clouds = [line("if normal", [0, 1], [0, 1], GREY, "dot")], []
    others = (category(number) for number in range(99) if category(number) != COLOURS["stable"])
    for row in rows:
        colour = COLOURS.get(row["policy"]) or next(others)
        ecdfs.append(line(row["policy"], row["normality"]["p"], row["normality"]["ecdf"], colour))
        cloud = line(row["policy"], row["holder"]["inputs"], row["holder"]["logits"], colour, mode="markers")
        clouds.append(cloud | {"marker": {"color": colour, "size": 4, "opacity": 0.6}})
    shares = {"title": "Share of tests", "tickformat": ".0%"}
    inputs, logits = {"title": "RMS distance between two views"}, {"title": "RMS distance between their logits"}
    return {
        "A curve that jumps at 0 means that logits are not normal": figure(
            ecdfs, {"title": "Jarque-Bera p-value"}, shares, 440
        ),
        "Views that differ more have logits that differ more": figure(clouds, inputs, logits, 440),
    }


def pairs_charts(rows: Sequence[Entry]) -> Charts:
    names = [text(f"{row['large']} + {row['small']}") for row in rows]
    points = line("pairs", [row["added_cost"] for row in rows], [100 * row["gain"] for row in rows], COLOURS["duo"])
    points |= {"mode": "markers", "text": names, "marker": {"color": COLOURS["duo"], "size": 11}}
    cost = {"title": "GFLOPs that the small model adds", "tickformat": "+.0%", "rangemode": "tozero"}
    gain = {"title": "Points over the better member", "zeroline": True, "zerolinecolor": GREY}
    return {"The best pairs lie towards the top left": figure([points], cost, gain, 400)}


def composition_charts(rows: Sequence[Entry]) -> Charts:
    labels, traces = list(dict.fromkeys(map(composition_label, rows))), []
    for fit, name, colour in (
        ("fixed", "Fixed temperatures", COLOURS["duo"]),
        ("network", "JointTempNet", category(3)),
    ):
        values = [
            [row["top1"] for row in rows if (composition_label(row), row["fit"]) == (label, fit)] for label in labels
        ]
        errors = {"array": list(map(pstdev, values)), "color": colour, "thickness": 1}
        traces.append(line(name, labels, list(map(fmean, values)), colour, mode="lines+markers", error_y=errors))
    chart = figure(traces, {"title": "Training set"}, {"title": "Mean top-1", "tickformat": ".1~%"}, 400)
    return {"Does the network gain from more corrupted data than fixed temperatures do?": chart}


CHARTS: dict[str, Callable[[Sequence[Entry]], Charts]] = {
    "spread": spread_charts,
    "pairs": pairs_charts,
    "composition": composition_charts,
}

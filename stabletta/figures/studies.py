"""The pages of the analyses and sweeps: their words and figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev

import plotly.graph_objects as go

from stabletta.duo.tables import composition_label
from stabletta.evaluation.tables import Entry
from stabletta.figures.style import COLOURS, GREY, category, figure, line, text

Charts = dict[str, go.Figure]


@dataclass(frozen=True)
class Study:
    title: str
    lead: str
    charts: Callable[[Sequence[Entry]], Charts]


def spread_charts(rows: Sequence[Entry]) -> Charts:
    ecdfs, clouds = [line("if normal", [0, 1], [0, 1], GREY, "dot")], []
    others = (category(number) for number in range(99) if category(number) != COLOURS["stable"])
    for row in rows:
        colour = COLOURS.get(row["policy"]) or next(others)
        ecdfs.append(line(row["policy"], row["normality"]["p"], row["normality"]["ecdf"], colour))
        cloud = line(row["policy"], row["holder"]["inputs"], row["holder"]["logits"], colour, mode="markers")
        clouds.append(cloud | {"marker": {"color": colour, "size": 5, "opacity": 0.7}})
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
    ranks = [str(rank) for rank in range(1, len(rows) + 1)]
    points = line("pairs", [row["added_cost"] for row in rows], [100 * row["gain"] for row in rows], COLOURS["duo"])
    points |= {"mode": "markers+text", "text": ranks, "textfont": {"color": "#0b2e33", "weight": 600}}
    points |= {"marker": {"color": COLOURS["duo"], "size": 22}, "hovertext": names, "hoverinfo": "text"}
    cost = {"title": "GFLOPs that the small model adds", "tickformat": "+.0%", "rangemode": "tozero"}
    gain = {"title": "Points over the better member", "zeroline": True, "zerolinecolor": GREY}
    return {
        "The best value lies towards the top left; numbers are ranks in the table": figure([points], cost, gain, 400)
    }


def composition_charts(rows: Sequence[Entry]) -> Charts:
    labels, traces = list(dict.fromkeys(map(composition_label, rows))), []
    sets = {"title": "Training set", "tickvals": list(range(len(labels))), "ticktext": labels}
    # Shifted apart, since one fit would often hide the other.
    for fit, name, colour, shift in (
        ("fixed", "Fixed temperatures", COLOURS["duo"], -0.04),
        ("network", "JointTempNet", category(3), 0.04),
    ):
        values = [
            [row["top1"] for row in rows if (composition_label(row), row["fit"]) == (label, fit)] for label in labels
        ]
        errors = {"array": list(map(pstdev, values)), "color": colour, "thickness": 1}
        places = [place + shift for place in range(len(labels))]
        traces.append(line(name, places, list(map(fmean, values)), colour, mode="lines+markers", error_y=errors))
    chart = figure(traces, sets, {"title": "Mean top-1", "tickformat": ".1~%"}, 400)
    return {"Does the network gain from more corrupted data than fixed temperatures do?": chart}


STUDIES = {
    "spread": Study(
        "How logits spread over an image's views",
        "Each image and class gets one Jarque-Bera test of its logit over the views. With 32 views the test is weak: "
        "flip has only two distinct views, and can still pass.",
        spread_charts,
    ),
    "pairs": Study(
        "Which models make the best duo",
        "Each pair's temperatures are fitted on 80% of the photos, and it is scored on the rest.",
        pairs_charts,
    ),
    "composition": Study(
        "What a duo's temperatures should be fitted on",
        "The training set grows from clean photos, to those and the held-out corruptions, to those and some photos "
        "under each test corruption. Bars are one standard deviation over the seeds.",
        composition_charts,
    ),
}

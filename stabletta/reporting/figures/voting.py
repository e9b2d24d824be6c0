"""Figures of the votes among experts."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from stabletta.reporting.figures.style import GREY, Figure, colour_of, figure, line, live_figure, text
from stabletta.studies.conflict import closed_form, simulated

_PAPER_MEANS = {0.9: "dash", 0.7: "dot", 0.5: "dashdot"}


def settling(
    votes: Mapping[str, tuple[str, torch.Tensor, torch.Tensor]], plain: torch.Tensor, names: Sequence[str]
) -> Figure:
    """Plot each running vote's support for the class that the last vote elects in the end.

    `votes` maps titles to a rule, its `[N, C]` shares and its `[N]` winners.
    """
    last = list(votes.values())[-1][2]
    winner, counts = int(last[-1]), range(1, len(last) + 1)
    traces = [line("Plain", [0.5, len(last) + 0.5], [float(plain.softmax(-1)[winner])] * 2, colour_of("plain"), "dot")]
    for title, (rule, support, winners) in votes.items():
        shares, colour = support[:, winner].double().round(decimals=3), colour_of(rule)
        traces.append(line(title, counts, shares.tolist(), colour, mode="lines" if len(last) > 1 else "markers"))
        astray = (winners != winner).nonzero().flatten()
        if len(astray):
            crosses = line(title, (astray + 1).tolist(), shares[astray].tolist(), colour, mode="markers")
            traces.append(crosses | {"showlegend": False, "marker": {"symbol": "x", "size": 7, "color": colour}})
    y_axis = {"title": f"Support for {text(names[winner], 24)}", "range": [0, 1.03], "tickformat": ".0%"}
    x_axis = {"title": "Views so far", "range": [0.5, len(last) + 0.5]} | ({"dtick": 1} if len(last) < 8 else {})
    return live_figure(traces, x_axis, y_axis, left=62, top=8, height=336)


def conflict_curves(second_mean: float, n: int) -> Figure:
    """Plot the chance that the logit and hard votes of `n` experts conflict, simulated and in closed form."""
    fine, coarse = np.linspace(0.05, 0.5, 46).tolist(), np.linspace(0.05, 0.5, 10).tolist()
    chances = {mean: [closed_form(1 - mean, sigma, n) for sigma in fine] for mean in (second_mean, *_PAPER_MEANS)}
    traces = [
        line(f"Mean {second_mean:g}, closed form", fine, chances[second_mean], colour_of("logit")),
        line("simulated", coarse, simulated(1 - second_mean, coarse, n), colour_of("logit"), mode="markers"),
        *(line(f"Mean {mean:g} (paper)", fine, chances[mean], GREY, dash) for mean, dash in _PAPER_MEANS.items()),
    ]
    y_axis = {"title": "Chance of a conflict", "tickformat": ".1~%", "rangemode": "tozero"}
    return figure(traces, {"title": "Standard deviation of the logits"}, y_axis, 380)

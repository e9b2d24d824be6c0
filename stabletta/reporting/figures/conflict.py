"""The chance that the logit and hard votes conflict: simulated, and in closed form."""

import numpy as np
import plotly.graph_objects as go

from stabletta.reporting.figures.style import GREY, colour_of, figure, line
from stabletta.studies.conflict import closed_form, simulated

_PAPER_MEANS = {0.9: "dash", 0.7: "dot", 0.5: "dashdot"}


def conflict_curves(second_mean: float, n: int) -> go.Figure:
    fine, coarse = np.linspace(0.05, 0.5, 46).tolist(), np.linspace(0.05, 0.5, 10).tolist()
    traces = [
        line(
            f"Mean {second_mean:g}, closed form",
            fine,
            [closed_form(1 - second_mean, s, n) for s in fine],
            colour_of("logit"),
        ),
        line("simulated", coarse, simulated(1 - second_mean, coarse, n), colour_of("logit"), mode="markers"),
    ]
    for mean, dash in _PAPER_MEANS.items():
        traces.append(line(f"Mean {mean:g} (paper)", fine, [closed_form(1 - mean, s, n) for s in fine], GREY, dash))
    y_axis = {"title": "Chance of a conflict", "tickformat": ".1~%", "rangemode": "tozero"}
    return figure(traces, {"title": "Standard deviation of the logits"}, y_axis, 380)

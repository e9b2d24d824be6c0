"""Figures of one image's experts."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go
import torch

from stabletta.figures.style import COLOURS, line, live_figure, text
from stabletta.votes import kept_by_nss

_CLASSES_SHOWN = 10
# From -1, which stands for a suppressed logit, to 1, the largest.
_SHADES = [[0, "rgba(128,136,150,0.18)"], [0.5, "#e3dcfb"], [0.75, "#9c84ee"], [1, "#4a23c9"]]


def logit_map(experts: torch.Tensor, k: int, names: Sequence[str]) -> go.Figure:
    """The leading classes' logits in each of the `[N, C]` experts, grey where NSS suppresses them."""
    leading = experts.softmax(-1).mean(0).topk(min(_CLASSES_SHOWN, experts.shape[1])).indices
    values, kept = experts[:, leading].T.double(), kept_by_nss(experts, k)[:, leading].T
    shades = ((values - values.min()) / (values.max() - values.min()).clamp(min=1e-6)).where(kept, -1)
    cells = {"type": "heatmap", "x0": 1, "dx": 1, "xgap": 1, "ygap": 1, "z": shades.round(decimals=2).tolist()}
    cells |= {"zmin": -1, "zmax": 1, "colorscale": _SHADES, "showscale": False}
    cells["customdata"] = values.round(decimals=2).tolist()
    cells["hovertemplate"] = "view %{x}: logit %{customdata}<extra></extra>"
    ticks = {"tickvals": list(range(len(leading))), "ticktext": [text(names[index], 18) for index in leading.tolist()]}
    views = {"title": "View", "showgrid": False} | ({"dtick": 1} if len(experts) < 8 else {})
    classes = ticks | {"autorange": "reversed", "showgrid": False}
    return live_figure([cells], views, classes, left=124, top=8)


def settling(votes: Mapping[str, tuple[str, torch.Tensor]], plain: torch.Tensor, names: Sequence[str]) -> go.Figure:
    """Each running vote's probability for the final winner of the last. `votes` maps titles to rules and `[N, C]`."""
    last = list(votes.values())[-1][1]
    winner, counts = int(last[-1].argmax()), range(1, len(last) + 1)
    traces = [line("Plain", [0.5, len(last) + 0.5], [float(plain.softmax(-1)[winner])] * 2, COLOURS["plain"], "dot")]
    for title, (rule, running) in votes.items():
        shares, astray = running[:, winner].exp().double().round(decimals=3).tolist(), running.argmax(-1) != winner
        traces.append(line(title, counts, shares, COLOURS[rule], mode="lines" if len(last) > 1 else "markers"))
        if places := astray.nonzero().flatten().tolist():
            crosses = line(
                title, [at + 1 for at in places], [shares[at] for at in places], COLOURS[rule], mode="markers"
            )
            traces.append(crosses | {"showlegend": False, "marker": {"symbol": "x", "size": 7, "color": COLOURS[rule]}})
    y_axis = {"title": f"Probability of {text(names[winner], 22)}", "range": [0, 1.03], "tickformat": ".0%"}
    x_axis = {"title": "Views so far", "range": [0.5, len(last) + 0.5]} | ({"dtick": 1} if len(last) < 8 else {})
    return live_figure(traces, x_axis, y_axis, left=62, top=72)

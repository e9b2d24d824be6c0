"""Figures of one image's experts."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go
import torch

from stabletta.figures.style import COLOURS, line, live_figure, text
from stabletta.votes import kept_by_nss

_CLASSES_SHOWN = 10
_KEPT = [[0, "#e3dcfb"], [0.5, "#9c84ee"], [1, "#4a23c9"]]
_SUPPRESSED = [[0, "rgba(128,136,150,0.18)"], [1, "rgba(128,136,150,0.18)"]]


def logit_map(experts: torch.Tensor, k: int, names: Sequence[str]) -> go.Figure:
    """The leading classes' logits in each of the `[N, C]` experts, grey where NSS suppresses them."""
    leading = experts.softmax(-1).mean(0).topk(min(_CLASSES_SHOWN, experts.shape[1])).indices
    values, kept = experts[:, leading].T.double().round(decimals=2), kept_by_nss(experts, k)[:, leading].T
    common = {"type": "heatmap", "x0": 1, "dx": 1, "xgap": 1, "ygap": 1, "hoverongaps": False}
    traces = []
    for name, mask, scale in (("suppressed", ~kept, _SUPPRESSED), ("kept", kept, _KEPT)):
        cells = [
            [value if shown else None for value, shown in zip(*row, strict=True)]
            for row in zip(values.tolist(), mask.tolist(), strict=True)
        ]
        hover = f"view %{{x}}: logit %{{z}}, {name}<extra></extra>"
        if mask.any():
            traces.append(
                common | {"name": name, "z": cells, "colorscale": scale, "hovertemplate": hover, "showscale": False}
            )
    ticks = {"tickvals": list(range(len(leading))), "ticktext": [text(names[index], 18) for index in leading.tolist()]}
    views = {"title": "View", "showgrid": False} | ({"dtick": 1} if len(experts) < 8 else {})
    classes = ticks | {"autorange": "reversed", "showgrid": False}
    return live_figure(traces, views, classes, left=124, top=8)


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

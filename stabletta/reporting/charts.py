"""A figure as a page shows it: with a title, an explanation, and a legend that wraps."""

import html
from dataclasses import dataclass

import plotly.io

from stabletta.reporting.figures.style import GREY, Figure

_DASHES = {"dash": "7 4", "dot": "2 3", "dashdot": "7 3 2 3", "longdash": "12 4", "longdashdot": "12 3 2 3"}
# In the order of Plotly's numbers for them.
_SYMBOLS = "●■◆✚✖"


@dataclass(frozen=True)
class Key:
    """One entry of a legend."""

    name: str
    colour: str
    dashes: str | None
    """The SVG dash pattern, or None if the trace has no line."""
    symbol: str


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Figure | None
    """It is None if there is nothing to draw."""
    note: str = ""

    @property
    def legend(self) -> list[Key]:
        keys = []
        for trace in self.figure["data"] if self.figure is not None else ():
            if trace.get("name") and trace.get("showlegend", True):
                line, marker = trace.get("line", {}), trace.get("marker", {})
                colour, symbol = marker.get("color", line.get("color")), marker.get("symbol", 0)
                keys.append(
                    Key(
                        html.unescape(trace["name"]),
                        colour if isinstance(colour, str) else GREY,
                        _DASHES.get(line.get("dash"), "none") if "lines" in trace.get("mode", "") else None,
                        _SYMBOLS[symbol if symbol in range(len(_SYMBOLS)) else 0],
                    )
                )
        return keys if len(keys) > 1 else []

    @property
    def html(self) -> str:
        assert self.figure is not None
        content = self.figure | {"layout": self.figure["layout"] | {"showlegend": False}}
        config = {"displayModeBar": False}
        return str(plotly.io.to_html(content, config, include_plotlyjs=False, full_html=False, validate=False))

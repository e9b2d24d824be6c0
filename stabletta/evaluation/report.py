"""Self-contained HTML pages: an evaluation's report, and the figures of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from stabletta.evaluation.folder import FORMAT
from stabletta.evaluation.gallery import Gallery
from stabletta.evaluation.tables import Entry, TextTable, by_stream, conditions_line, results_tables
from stabletta.figures import results
from stabletta.figures.studies import STUDIES
from stabletta.markup import render
from stabletta.storage import write_bytes, write_json

# A page with hundreds of figures would not open. The tables are always complete.
_MOST_STREAMS_DRAWN = 12


@dataclass(frozen=True)
class Section:
    title: str
    tables: Sequence[TextTable] = ()
    charts: Mapping[str, go.Figure | None] = field(default_factory=dict)


def render_report(summary: Entry, headline: Sequence[TextTable], galleries: Sequence[Gallery]) -> str:
    runs, streams = summary["runs"], by_stream(summary["runs"])
    tables, first = results_tables(summary), runs[0]

    def like_the_first(*keys: str) -> list[Entry]:
        return [run for stream in streams if all(stream[0][key] == first[key] for key in keys) for run in stream]

    overview: dict[str, go.Figure | None] = {}
    costs: dict[str, go.Figure | None] = {}
    if len({(run["corruption"], run["severity"]) for run in runs}) > 1:
        title = f"Where {first['model']} suffers, and what helps (order {first['order']})"
        overview[title] = results.accuracy_by_corruption(like_the_first("model", "order", "seed"))
    alike = like_the_first("order", "seed", "corruption", "severity")
    where = f"order {first['order']}, {first['corruption']}"
    costs[f"What accuracy costs in compute ({where})"] = results.accuracy_against_cost(alike, "gflops")
    costs[f"What accuracy costs in parameters ({where})"] = results.accuracy_against_cost(alike, "parameters")
    opening = [*headline, *tables[len(streams) :]]
    sections = [Section("Summary", opening, overview)] if opening or overview else []
    for number, (stream, table) in enumerate(zip(streams, tables, strict=False)):
        charts = {}
        if number < _MOST_STREAMS_DRAWN:
            charts["Do more views help?"] = results.accuracy_against(stream, "n")
            charts["Does suppressing logits help?"] = results.accuracy_against(stream, "k")
            charts["Above the diagonal a method is too modest; below it, too sure"] = results.reliability(stream)
        sections.append(Section(conditions_line(stream[0]), [TextTable("", table.headings, table.rows)], charts))
    if any(chart is not None for chart in costs.values()):
        sections.append(Section("Cost", charts=costs))
    return _page("Evaluation report", sections, summary=summary, galleries=galleries)


def write_study(out: Path, name: str, rows: Sequence[Entry], tables: Sequence[TextTable]) -> Path:
    """Returns the page's path."""
    write_json(out / f"{name}.json", {"format": FORMAT, "rows": rows})
    study = STUDIES[name]
    sections = [Section("", charts=study.charts(rows)), Section("", tables)]
    page = _page(study.title, sections, lead=study.lead, summary=None, galleries=())
    write_bytes(out / f"{name}.html", page.encode())
    return out / f"{name}.html"


def _page(title: str, sections: Sequence[Section], **values: Any) -> str:
    def draw(chart: go.Figure) -> str:
        return chart.to_html(include_plotlyjs=False, full_html=False, config={"displayModeBar": False})

    return render("report.html", title=title, sections=sections, plotly=get_plotlyjs(), draw=draw, **values)

"""Self-contained HTML pages: an evaluation's report, and the figures of a study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

from stabletta.core.storage import write_bytes, write_json
from stabletta.core.text import listing
from stabletta.evaluation.entries import condition_label, protocol_of
from stabletta.evaluation.gallery import Gallery
from stabletta.evaluation.summary import FORMAT as SUMMARY_FORMAT
from stabletta.evaluation.summary import RunEntry, StudyRow, Summary
from stabletta.reporting.charts import Chart
from stabletta.reporting.conclusions import conclusions
from stabletta.reporting.figures import results
from stabletta.reporting.figures.studies import STUDIES
from stabletta.reporting.markup import render
from stabletta.reporting.result_tables import MOST_STREAMS_SHOWN, overview_tables, stream_tables, stream_title
from stabletta.reporting.tables import TextTable, by_stream

# A page with hundreds of figures would not open. The tables are always complete.
_MOST_STREAMS_DRAWN = 15
_MOST_NAMED = 30


@dataclass(frozen=True)
class Section:
    """A part of the report, which may start folded."""

    title: str
    tables: Sequence[TextTable] = ()
    charts: Sequence[Chart] = ()
    folded: bool = False


def render_report(
    summary: Summary, headline: Sequence[TextTable], galleries: Sequence[Gallery], word: Callable[[str], str] = str
) -> str:
    """Return an evaluation's page. `word` gives each warning the next step that suits the reader."""
    streams = by_stream(summary["runs"])
    by_corruption, *costs = _overview_charts(streams)
    sections = [Section("Summary", [*headline, *overview_tables(summary)], [by_corruption])]
    for number, runs in enumerate(streams):
        charts = results.stream_charts(runs) if number < _MOST_STREAMS_DRAWN else []
        sections.append(Section(stream_title(runs), stream_tables(runs), charts, len(streams) > MOST_STREAMS_SHOWN))
    sections.append(Section("Cost", charts=costs))
    warnings = list(map(word, summary["warnings"]))
    warnings += [f"Skipped {one['model']}. {one['cause']}" for one in summary["skipped"]]
    unlabelled = summary["unlabelled"]
    if unlabelled:
        warnings.append(f"Left out for having no label ({len(unlabelled):,}): {listing(unlabelled)}.")
    values = {"conclusions": conclusions(summary["conclusions"]), "warnings": warnings, "facts": _facts(summary)}
    return page("report.html", "Evaluation report", sections=sections, galleries=galleries, **values)


def write_study(out: Path, name: str, rows: Sequence[StudyRow], tables: Sequence[TextTable]) -> Path:
    """Write a study's rows and its page, and return the page's path."""
    write_json(out / f"{name}.json", {"format": SUMMARY_FORMAT, "rows": rows})
    study = STUDIES[name]
    text = page(
        "study.html", study.title, study=study, finding=study.finding(rows), charts=study.charts(rows), tables=tables
    )
    write_bytes(out / f"{name}.html", text.encode(errors="replace"))
    return out / f"{name}.html"


def page(template: str, title: str, **values: Any) -> str:
    """Return a whole page, from a template that extends page.html. page_parts.html has its macros."""
    return render(template, title=title, plotly=get_plotlyjs(), **values)


def _overview_charts(streams: Sequence[Sequence[RunEntry]]) -> list[Chart]:
    """Return the charts of corruptions and of cost, for the first order and batch size."""
    first = streams[0][0]
    where = f"order {first['order']}, batches of {first['batch_size']}"
    alike = [run for runs in streams if protocol_of(runs[0])[1:] == protocol_of(first)[1:] for run in runs]
    one_condition = [run for run in alike if all(run[key] == first[key] for key in ("corruption", "severity", "seed"))]
    return [
        results.corruption_chart([run for run in alike if run["subject"] == first["subject"]], where),
        *results.cost_charts(one_condition, f"{condition_label(first)}, {where}, seed {first['seed']}"),
    ]


def _facts(summary: Summary) -> dict[str, str]:
    """List what changes the figures without showing in them."""
    settings, masked = summary["settings"], summary["runs"][0]["masked"]
    kept = "{kept:,} of the model's {classes:,} classes".format(**masked) if masked else ""
    unreadable = [failure["file"] for failure in summary["unreadable"]]
    named = f" ({listing(unreadable, _MOST_NAMED)})" * bool(unreadable)
    left_out = [f"{len(summary['unlabelled']):,} with no label", f"{len(unreadable):,} unreadable{named}"]
    return {
        "Labels": f"{summary['classes']:,} classes, from {summary['layout']}.",
        "Classes": f"Masked: answers were limited to the {kept} that are in the data, which makes the task easier."
        if masked
        else "Not masked: the model could answer with any of its classes.",
        "Orientation": "Photos were turned upright by their EXIF tags."
        if settings["upright"]
        else "EXIF tags were ignored, as in published scores, so a phone's photos may have been scored sideways.",
        "Colour": "Converted to sRGB by each photo's profile." if settings["srgb"] else "Colour profiles were ignored.",
        "Images left out": f"{', '.join(left_out)}."
        + " Files that were cut short were scored as far as they go." * settings["allow_truncated"]
        + (f" The rest were sampled down to at most {settings['limit']:,}." if settings["limit"] else ""),
        "Device": summary["device"],
        "Versions": " · ".join(f"{name} {version}" for name, version in summary["versions"].items()),
    }

"""Tables of text, the same for the terminal, the report and the app, and the audit's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stabletta.evaluation.entries import run_label
from stabletta.evaluation.summary import Gain, RunEntry, StudyRow

METHOD_NOTE = (
    "plain is the model as it is. Settings follow a name: N counts views, K is the logits that each view keeps, and a "
    "method that learns starts afresh on each corruption unless it is continual (never) or episodic (on each batch)."
)


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are finished text."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """The columns after these hold numbers."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """What the headings mean. A page prints them under the table."""


def engines_line(runs: Sequence[RunEntry | StudyRow]) -> str:
    return ", ".join(dict.fromkeys(run["engine"] for run in runs))


def by_stream(runs: Sequence[RunEntry]) -> list[list[RunEntry]]:
    """Group the runs that saw the same batches, their plain run first."""
    streams: list[list[RunEntry]] = []
    for run in runs:
        if run["vs_plain"] is None:
            streams.append([])
        streams[-1].append(run)
    return streams


def percent(value: float) -> str:
    return f"{100 * value:.1f}"


def change(comparison: Gain | None) -> str:
    if comparison is None:
        return ""
    difference = f"{100 * comparison['difference']:+.1f}"
    # A single batch cannot be resampled.
    if comparison["interval"] is None:
        return difference
    low, high = comparison["interval"]
    return f"{difference} [{100 * low:+.1f}, {100 * high:+.1f}]"


def audit_table(runs: Sequence[RunEntry]) -> TextTable:
    """Return a table with a row for each method and a column for each order."""
    orders = list(dict.fromkeys(run["order"] for run in runs))
    methods: dict[str, dict[str, RunEntry]] = defaultdict(dict)
    for run in runs:
        methods[run_label(run, ["n", "k"])][run["order"]] = run
    rows = []
    for label, by_order in methods.items():
        # A method without batch-mates is run once, since order plays no part in it.
        once = next(iter(by_order.values()))
        cells = [by_order.get(order, once) for order in orders]
        rows.append([label, f"{once['passes']:g}", *(f"{percent(run['top1'])} {_gain(run)}".strip() for run in cells)])
    leaks = {run["order"]: run["leakage"] for run in runs if "partner" in run and run["leakage"]}
    shares = [f"{leaks[order]['same_label']:.0%}" if order in leaks else "" for order in orders]
    rows.append(["Partners with the image's own label", "", *shares])
    first = runs[0]
    title = f"Top-1 of {first['model']} on {first['images']:,} images, in batches of {first['batch_size']}"
    headings = ["Method", "Passes", *(order.capitalize() for order in orders)]
    notes = {
        "Passes": "through the model, per image.",
        ", ".join(headings[2:]): "percent of right answers in that order, and in brackets the change against plain.",
    }
    return TextTable(f"{title} · {engines_line(runs)}", headings, rows, notes=notes)


def _gain(run: RunEntry) -> str:
    return f"({100 * run['vs_plain']['difference']:+.1f})" if run["vs_plain"] else ""

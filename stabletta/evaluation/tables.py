"""A summary as tables of text, the same for the terminal, the report and the app."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Entry = Mapping[str, Any]

_ON_BATCH_STATISTICS = {"joint": "both", "large-anchor": "large only", "small-anchor": "small only"}


@dataclass(frozen=True)
class TextTable:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """The columns after these hold numbers."""


def run_label(run: Entry, leave_out: Sequence[str] = ()) -> str:
    """The method with the settings that tell it from its neighbours."""
    tent = run.get("tent") or {}
    learns = run["method"] == "tent"
    details = {
        "views": run.get("views") if run["method"] == "tta" else None,
        "partner": run.get("partner") and f"partner {run['partner']}",
        "weights": run.get("weights") and "w {:g}–{:g}".format(*run["weights"]),
        "vote": run.get("vote") not in (None, "nss") and f"{run['vote']} vote",
        "n": run.get("n") and f"N={run['n']}",
        "k": run.get("k") and f"K={run['k']}",
        "early_stop": run.get("early_stop") and "early stop",
        "span": run.get("span") not in (None, "batch") and run["span"],
        "small": run.get("on") == "small" and "small model",
        "mode": run.get("mode") and (run["mode"] if learns else _ON_BATCH_STATISTICS[run["mode"]]),
        "rate": learns and tent["rate_scale"] != 1 and f"rate ×{tent['rate_scale']:g}",
        "eta": learns and tent["eta"] and "ETA",
        "guard": learns and not tent["guard"] and "unguarded",
        "fit": run.get("fit") and f"T {run['fit']}",
    }
    return ", ".join([run["method"], *(text for key, text in details.items() if text and key not in leave_out)])


def condition_label(run: Entry) -> str:
    if not run["severity"]:
        return "clean"
    return f"{run['corruption']} {run['severity']}" + (" (generated)" if run["generated"] else "")


def conditions_line(run: Entry) -> str:
    """What every figure is printed with."""
    return (
        f"{run['model']} · {condition_label(run)} · order {run['order']} · batches of {run['batch_size']} · "
        f"seed {run['seed']} · {run['images']:,} images"
    )


def engines_line(runs: Sequence[Entry]) -> str:
    return ", ".join(dict.fromkeys(run["engine"] for run in runs))


def by_stream(runs: Sequence[Entry]) -> list[list[Entry]]:
    """The runs that saw the same batches, their plain run first."""
    streams: list[list[Entry]] = []
    for run in runs:
        if run["vs_plain"] is None:
            streams.append([])
        streams[-1].append(run)
    return streams


def percent(value: float) -> str:
    return f"{100 * value:.1f}"


def change(comparison: Entry | None) -> str:
    if comparison is None:
        return ""
    difference = f"{100 * comparison['difference']:+.1f}"
    # A single batch cannot be resampled.
    if comparison["interval"] is None:
        return difference
    low, high = comparison["interval"]
    return f"{difference} [{100 * low:+.1f}, {100 * high:+.1f}]"


def results_tables(summary: Entry) -> list[TextTable]:
    return [_stream_table(runs) for runs in by_stream(summary["runs"])] + _mean_tables(summary["means"])


def audit_table(summary: Entry) -> TextTable:
    """Methods down, orders across."""
    runs = summary["runs"]
    orders = list(dict.fromkeys(run["order"] for run in runs))
    methods: dict[str, dict[str, Entry]] = defaultdict(dict)
    for run in runs:
        methods[run_label(run, ["n", "k"])][run["order"]] = run
    rows = []
    for label, by_order in methods.items():
        # A method without batch-mates is run once, since order plays no part in it.
        once = next(iter(by_order.values()))
        cells = [by_order.get(order, once) for order in orders]
        rows.append([label, f"{once['passes']:g}", *(f"{percent(run['top1'])} {_gain(run)}".strip() for run in cells)])
    leaks = {run["order"]: run["leakage"] for run in runs if run["method"] == "stable" and run["leakage"]}
    shares = [f"{leaks[order]['same_label']:.0%}" if order in leaks else "" for order in orders]
    rows.append(["Partners with the image's own label", "", *shares])
    first = runs[0]
    title = f"Top-1 of {first['model']} on {first['images']:,} images, in batches of {first['batch_size']}"
    return TextTable(
        f"{title} · {engines_line(runs)}", ["Method", "Passes", *(order.capitalize() for order in orders)], rows
    )


def _gain(run: Entry) -> str:
    return f"({100 * run['vs_plain']['difference']:+.1f})" if run["vs_plain"] else ""


def _stream_table(runs: Sequence[Entry]) -> TextTable:
    columns = {
        "Method": [run_label(run) for run in runs],
        "Top-1": [percent(run["top1"]) for run in runs],
        "vs plain [95%]": [change(run["vs_plain"]) for run in runs],
        "vs batch-stats": [change(run.get("vs_batch_stats")) for run in runs],
        "Fixed/broken": ["{fixed}/{broken}".format(**run["vs_plain"]) if run["vs_plain"] else "" for run in runs],
        "Top-5": [percent(run["top5"]) for run in runs],
        **{name: [f"{run[name.lower()]:.3f}" for run in runs] for name in ("NLL", "ECE", "Brier", "AURC")},
        "Same label": [f"{run['leakage']['same_label']:.0%}" if run["leakage"] else "" for run in runs],
        "Alarms": [str(sum(run.get("alarms", {}).values()) or "") for run in runs],
        "Passes": [f"{run['passes']:.3g}" for run in runs],
        "Seconds": [f"{run['seconds']:.1f}" for run in runs],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    title = f"{conditions_line(runs[0])} · {engines_line(runs)}"
    return TextTable(title, list(columns), list(zip(*columns.values(), strict=True)))


def _mean_tables(means: Sequence[Entry]) -> list[TextTable]:
    grouped = defaultdict(list)
    for mean in means:
        severity = "all severities" if mean["severity"] == "all" else f"severity {mean['severity']}"
        title = f"Mean of {mean['corruptions']} of the 15 test corruptions · {severity} · order {mean['order']}"
        row = [mean["model"], mean["label"], percent(mean["top1"]), f"{mean['nll']:.3f}", f"{mean['ece']:.3f}"]
        grouped[f"{title} · seed {mean['seed']}"].append(row + ([percent(mean["mce"])] if "mce" in mean else []))
    headings = ["Model", "Method", "Top-1", "NLL", "ECE", "mCE"]
    return [TextTable(title, headings[: len(rows[0])], rows, 2) for title, rows in grouped.items()]

"""An evaluation's tables of text, the same for the terminal and the report, with what each column means."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stabletta.evaluation.entries import conditions_line, run_label
from stabletta.evaluation.summary import Metric, RunEntry, Summary
from stabletta.reporting.conclusions import conclusion_tables
from stabletta.reporting.corruption_tables import corruption_tables
from stabletta.reporting.tables import METHOD_NOTE, TextTable, by_stream, change, engines_line, percent

MOST_STREAMS_SHOWN = 4
"""With more streams the overview sums them up: the terminal leaves them out, and the report folds them."""


@dataclass(frozen=True)
class _Column:
    heading: str
    meaning: str
    cell: Callable[[RunEntry], str]


def _share(share: float | None) -> str:
    return "" if share is None else percent(share)


def _decimals(key: Metric) -> Callable[[RunEntry], str]:
    return lambda run: f"{run[key]:.3f}"


def _adapted(run: RunEntry) -> str:
    return f"{run['decisions'].get('adapted', 0) / run['images']:.0%}" if run.get("decisions") else ""


_ACCURACY = (
    _Column("Top-1", "percent of right answers.", lambda run: _share(run.get("top1"))),
    _Column(
        "vs plain [95%]",
        "the change in points on the same images, with its 95% interval. If that holds 0, the change may be noise.",
        lambda run: change(run["vs_plain"]),
    ),
    _Column(
        "vs batch-stats",
        "the same against batch statistics alone, which shows what learning adds.",
        lambda run: change(run.get("vs_batch_stats")),
    ),
    _Column("vs duo", "the same against the unadapted duo.", lambda run: change(run.get("vs_duo"))),
    _Column(
        "Fixed/broken",
        "images that it gets right and plain wrong, and the reverse.",
        lambda run: "{fixed}/{broken}".format(**run["vs_plain"]) if run["vs_plain"] else "",
    ),
    _Column("Sure", "percent of answers that it marks as sure.", lambda run: _share(run.get("sure_share"))),
    _Column("Wrong if sure", "percent of those that are wrong.", lambda run: _share(run.get("sure_error"))),
)
_DIAGNOSTICS = (
    _Column("Top-5", "percent with the right class among the first five.", lambda run: _share(run.get("top5"))),
    _Column("NLL", "minus the log of the right class's probability; lower is better.", _decimals("nll")),
    _Column("ECE", "the mean gap between confidence and accuracy; 0 is best.", _decimals("ece")),
    _Column("Brier", "the squared error of the probabilities; lower is better.", _decimals("brier")),
    _Column(
        "AURC",
        "the mean error when only the most confident answers are kept, over every share kept; lower is better.",
        _decimals("aurc"),
    ),
    _Column(
        "Same label",
        "how many of the batch-mates that an image met had its own label.",
        lambda run: f"{run['leakage']['same_label']:.0%}" if run["leakage"] else "",
    ),
    _Column("Adapted", "the share of images on which it chose to adapt the model.", _adapted),
    _Column(
        "Alarms",
        "batches on which it saw signs of harm or collapse.",
        lambda run: str(sum(run.get("alarms", {}).values()) or ""),
    ),
)
_COST = (
    _Column("Passes", "through the model, per image.", lambda run: f"{run['passes']:.3g}"),
    _Column(
        "Seconds", "what the run would take alone, without loading the model.", lambda run: f"{run['seconds']:.1f}"
    ),
)


def results_tables(summary: Summary) -> list[TextTable]:
    """Return the tables that the terminal shows."""
    streams, overview = by_stream(summary["runs"]), overview_tables(summary)
    if len(streams) > MOST_STREAMS_SHOWN and _has_overview(summary["runs"]):
        return overview
    return overview + [_table(stream_title(runs), runs, (*_ACCURACY, *_DIAGNOSTICS, *_COST)) for runs in streams]


def overview_tables(summary: Summary) -> list[TextTable]:
    by_corruption = corruption_tables(summary["runs"]) if _has_overview(summary["runs"]) else []
    return [
        *conclusion_tables(summary["conclusions"]),
        *(table.text for table in by_corruption),
        *_mean_tables(summary),
    ]


def stream_title(runs: Sequence[RunEntry]) -> str:
    return f"{conditions_line(runs[0])} · {engines_line(runs)}"


def stream_tables(runs: Sequence[RunEntry]) -> list[TextTable]:
    """Return a stream's figures as two tables, since one would be too wide for a page."""
    return [
        _table("Accuracy and cost", runs, (*_ACCURACY, *_COST)),
        _table("Confidence and checks", runs, _DIAGNOSTICS, ""),
    ]


def _has_overview(runs: Sequence[RunEntry]) -> bool:
    return "by_corruption" in runs[0] or len({(run["corruption"], run["severity"], run["seed"]) for run in runs}) > 1


def _table(title: str, runs: Sequence[RunEntry], columns: Sequence[_Column], methods: str = METHOD_NOTE) -> TextTable:
    columns = [column for column in columns if any(map(column.cell, runs))]
    rows = [[run_label(run), *(column.cell(run) for column in columns)] for run in runs]
    notes = {column.heading: column.meaning for column in columns}
    return TextTable(title, ["Method", *notes], rows, 1, ({"Method": methods} if methods else {}) | notes)


def _mean_tables(summary: Summary) -> list[TextTable]:
    """Return the means over all five severities. The tables by corruption have the mean of each."""
    means = [mean for mean in summary["over_seeds"] or summary["means"] if "mce" in mean]
    grouped = defaultdict(list)
    for mean in means:
        seeds = f"mean ± SD of {len(mean['seeds'])} seeds" if "seeds" in mean else f"seed {mean['seed']}"
        title = (
            f"Mean of {mean['corruptions']} of the 15 test corruptions · all severities · {mean['subject']} · "
            f"order {mean['order']} · batches of {mean['batch_size']} · {seeds}"
        )
        spread = {key: f" ± {percent(mean[f'{key}_sd'])}" if "seeds" in mean else "" for key in ("top1", "mce")}
        figures = [percent(mean[key]) + sd for key, sd in spread.items()]
        grouped[title].append([mean["label"], *figures, f"{mean['nll']:.3f}", f"{mean['ece']:.3f}"])
    meanings = {column.heading: column.meaning for column in (*_ACCURACY, *_DIAGNOSTICS)}
    meanings |= {"mCE": "the error as a percent of AlexNet's, averaged over the corruptions; lower is better."}
    notes = {heading: meanings[heading] for heading in ("Top-1", "mCE", "NLL", "ECE")}
    return [TextTable(title, ["Method", *notes], rows, 1, notes) for title, rows in grouped.items()]

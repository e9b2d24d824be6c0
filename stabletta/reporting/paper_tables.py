"""The layouts of the StableTTA paper's tables and analyses."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev

from stabletta.evaluation.entries import run_label
from stabletta.evaluation.summary import RunEntry, StudyRow, Summary
from stabletta.reporting.tables import TextTable, by_stream, change, engines_line, percent
from stabletta.studies.experiments import published_table1

Layout = Callable[[Sequence[RunEntry]], tuple[list[str], list[list[str]]]]

_TERMS = {
    "Plain": "the model as it is.",
    "Paper": "what the paper prints for the column before.",
    "top-5": "the right class is among the first five.",
    "Passes": "through the model, per image.",
    "vs plain": "the change in points, with its 95% interval.",
    "Policy": "how the views are made.",
    "hard": "each view votes for one class.",
    "soft": "the mean of the views' probabilities.",
    "logit": "the mean of their logits.",
    "Logit": "the mean of the views' logits.",
    "nss": "the same, after each view keeps only its K largest.",
    "N=": "so many views.",
    "K=": "each view keeps so many logits.",
    "SD": "the sample standard deviation over the seeds.",
}


def experiment_tables(name: str, summary: Summary) -> list[TextTable]:
    tables = []
    for order in dict.fromkeys(run["order"] for run in summary["runs"]):
        runs = [run for run in summary["runs"] if run["order"] == order]
        title = f"Top-1 on {runs[0]['images']:,} images · order {order} · batches of {runs[0]['batch_size']}"
        headings, rows = _LAYOUTS[name](runs)
        text_columns = 1 + (headings[1] in ("Policy", "Views", "Method"))
        tables.append(TextTable(f"{title} · {engines_line(runs)}", headings, rows, text_columns, _notes(headings)))
    return tables


def spread_tables(rows: Sequence[StudyRow], conditions: str) -> dict[str, TextTable]:
    title = f"{conditions} · {engines_line(rows)}"
    tests = [[row["policy"], f"{row['normality']['tests']:,}", f"{row['normality']['rejected']:.1%}"] for row in rows]
    keys = ("input_distance", "logit_distance", "correlation")
    holder = [[row["policy"], *(f"{row['holder'][key]:.3f}" for key in keys)] for row in rows]
    normality = {
        "Jarque-Bera tests": "one for each image and class.",
        "Not normal at 5%": "the share that they reject; normal logits give about 5%.",
    }
    distances = {
        "Input distance": "the RMS difference between two views' pixels.",
        "Logit distance": "the same between their logits.",
        "Correlation": "of the two distances.",
    }
    return {
        "normality": TextTable(f"Normality · {title}", ["Policy", *normality], tests, notes=normality),
        "holder": TextTable(f"Distances · {title}", ["Policy", *distances], holder, notes=distances),
    }


def _notes(headings: Sequence[str]) -> dict[str, str]:
    notes = {term: meaning for term, meaning in _TERMS.items() if any(term in heading for heading in headings)}
    return {"Figures": "percent of right answers."} | notes


def _pivot(heading: str, down: Callable[[RunEntry], str], across: Callable[[RunEntry], str]) -> Layout:
    def table(runs: Sequence[RunEntry]) -> tuple[list[str], list[list[str]]]:
        cells: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for plain, *others in by_stream(runs):
            for run in others:
                cells[run["model"], down(run)] |= {"Plain": percent(plain["top1"]), across(run): percent(run["top1"])}
        columns = list(dict.fromkeys(column for row in cells.values() for column in row))
        return ["Model", heading, *columns], [
            [*key, *(row.get(at, "") for at in columns)] for key, row in cells.items()
        ]

    return table


def _by_method(runs: Sequence[RunEntry]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [run["model"], run_label(run), f"{run['passes']:g}", percent(run["top1"]), change(run["vs_plain"])]
        for run in runs
    ]
    return ["Model", "Method", "Passes", "Top-1", "vs plain [95%]"], rows


def _beside_the_paper(runs: Sequence[RunEntry]) -> tuple[list[str], list[list[str]]]:
    published, rows = published_table1(), []
    for plain, stable in by_stream(runs):
        paper: Mapping[str, str] = published.get(plain["model"], defaultdict(str))
        ours = [percent(plain["top1"]), percent(stable["top1"]), percent(stable["top5"])]
        theirs = [paper["plain_top1"], paper["stable_top1"], paper["stable_top5"]]
        rows.append([plain["model"], *(cell for pair in zip(ours, theirs, strict=True) for cell in pair)])
    return ["Model", "Plain", "Paper", "StableTTA", "Paper", "StableTTA top-5", "Paper"], rows


def _over_seeds(runs: Sequence[RunEntry]) -> tuple[list[str], list[list[str]]]:
    rows = []
    for model in dict.fromkeys(run["model"] for run in runs):
        plain, *others = (run["top1"] for run in runs if run["model"] == model and (run["vs_plain"] or not run["seed"]))
        rows.append([model, *map(percent, [plain, *others]), f"{percent(fmean(others))} ± {100 * stdev(others):.2f}"])
    return ["Model", "Plain", *(f"Seed {seed}" for seed in range(len(rows[0]) - 3)), "Mean ± SD"], rows


_LAYOUTS: dict[str, Layout] = {
    "table1": _beside_the_paper,
    "table2": _by_method,
    "table3": _pivot("Policy", lambda run: run["views"], lambda run: run["vote"]),
    "table4": _pivot("Method", lambda run: run_label(run, ["n"]), lambda run: f"N={run['n']}"),
    "table5": _pivot("Views", lambda run: f"N={run['n']}", lambda run: f"K={run['k']}"),
    "table6": _over_seeds,
    "nss": _pivot(
        "Views",
        lambda run: run_label(run, ["n", "k", "vote"]),
        lambda run: f"NSS, K={run['k']}" if "k" in run else "Logit",
    ),
}

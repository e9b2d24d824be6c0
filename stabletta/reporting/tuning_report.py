"""The page that `tune` writes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stabletta.evaluation.summary import Bin
from stabletta.methods.wording import as_step
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.results import pooled_bins
from stabletta.reporting.figures.style import GREY, Figure, colour_of, figure, line, text
from stabletta.reporting.report import page
from stabletta.reporting.tables import TextTable, percent
from stabletta.reporting.verdict import verdict
from stabletta.tuning.findings import ClassChange, Findings, Tried, chain_label

_ROWS = 10
_CHOSEN = "#2f8fe0"


def render_tuning(findings: Findings, word: Callable[[str], str] = str) -> str:
    """Return a search's page. `word` gives each line of the verdict the next step that suits the reader."""
    recipe, found = findings.recipe, findings.recipe.measured
    is_taught, is_measured = not findings.lessons.is_complete, found["top1"] is not None
    score = "Agreement" if is_taught else "Right"
    charts = [
        Chart(
            "Higher is better, and further left is cheaper",
            _accuracy_against_cost(findings.tried, "Agreement with the teacher" if is_taught else "Top-1"),
            "Each point is a chain, coloured by its last stage; the ring is the recipe. The highest of many points is "
            "flattered by luck, so the gain above was measured apart.",
        ),
        Chart(
            "On the diagonal, confidence can be believed",
            _reliability(findings.reliability),
            "Answers are grouped by confidence. Below the diagonal they are too sure, and above it too modest.",
        ),
    ][: 1 + is_measured]
    gained = [one for one in findings.classes if one.recipe > one.plain]
    lost = [one for one in reversed(findings.classes) if one.recipe < one.plain]
    facts = {
        "Model": " + ".join(member.name for member in recipe.members),
        "Images": f"{found['images']:,}, of {found['classes']:,} classes; {found['different_images']:,} with "
        "near-duplicates counted once",
        "Method": "Five folds, near-duplicates in one. Each fold is scored by the chain that the others choose and "
        "teach. A trained network is scored on pictures that it never saw."
        + " Both are scored against the teacher's answers. Only random checks measure accuracy."
        * is_taught,
    }
    pictures = zip(recipe.class_names, findings.labels.pictures, strict=True)
    absent = [name for name, count in pictures if not count]
    if absent:
        facts["Classes without labels"] = ", ".join(absent)
    facts |= {f"Not tried: {name}": cause for name, cause in findings.skipped.items()}
    tables = {
        "tried": [_leaders(findings.tried, score), _dropped(findings)],
        "sure": [_sure(found)] if is_measured else [],
        "classes": [_classes("Classes that gained", gained), _classes("Classes that lost", lost)],
    }
    lines = list(map(word, verdict(findings)))
    values = {"verdict": lines, "recipe": recipe, "findings": findings, "charts": charts, "facts": facts}
    steps = [(method.name, as_step(method)) for method in recipe.chain.methods]
    return page("tuning.html", "Tuning report", steps=steps, **values, **tables)


def _accuracy_against_cost(tried: Sequence[Tried], score: str) -> Figure:
    by_stage: dict[str, list[Tried]] = defaultdict(list)
    for one in tried:
        by_stage[one.last.name].append(one)
    traces = []
    # Side by side, since most chains share a few costs.
    shifts = {name: 0.5 * ((at + 0.5) / len(by_stage) - 0.5) for at, name in enumerate(by_stage)}
    for name, own in by_stage.items():
        passes, colour = [one.passes + shifts[name] for one in own], colour_of(name)
        trace = line(name, passes, [one.top1 for one in own], colour, mode="markers")
        trace["marker"] |= {"size": 10, "opacity": 0.8}
        traces.append(
            trace | {"text": [text(one.label) for one in own], "hovertemplate": "%{text}: %{y:.1%}<extra></extra>"}
        )
    most, winner = max(one.passes for one in tried), next(one for one in tried if one.chosen)
    ring = {"symbol": "circle-open", "size": 22, "color": GREY, "line": {"width": 2.5}}
    quiet: dict[str, Any] = {"showlegend": False, "hoverinfo": "skip"}
    traces.append(
        line(
            "", [winner.passes + shifts[winner.last.name]], [winner.top1], _CHOSEN, mode="markers", marker=ring, **quiet
        )
    )
    traces.append(line("", [0.5, most + 0.5], [tried[0].top1] * 2, GREY, "dot", **quiet))
    cost = {"title": "Forward passes per image", "range": [0.5, most + 0.5], "dtick": 1 + most // 10}
    # Left to itself, Plotly would put equal scores on an axis that runs past 100%.
    scores = [one.top1 for one in tried]
    span = [max(0, min(scores) - 0.03), min(1.01, max(scores) + 0.03)]
    return figure(traces, cost, {"title": f"{score} (dotted: unchanged)", "tickformat": ".1~%", "range": span}, 360)


def _reliability(bins: Mapping[str, Sequence[Bin]]) -> Figure:
    traces = [line("", [0, 1], [0, 1], GREY, "dot", showlegend=False, opacity=0.5)]
    for (name, own), colour in zip(bins.items(), (GREY, _CHOSEN), strict=True):
        points = pooled_bins(own)
        confidence, accuracy = ([one[key] for one in points] for key in ("confidence", "accuracy"))
        traces.append(line(name, confidence, accuracy, colour, mode="lines+markers"))
    unit = {"range": [-0.02, 1.04], "tickformat": ".0%"}
    return figure(traces, {"title": "Confidence", **unit}, {"title": "Accuracy", **unit}, 360)


def _leaders(tried: Sequence[Tried], score: str) -> TextTable:
    ranked = sorted(tried, key=lambda one: -one.top1)
    shown = [one for rank, one in enumerate(ranked) if rank < _ROWS or one.chosen or one is tried[0]]
    rows = [[one.label + " ← the recipe" * one.chosen, f"{one.passes:.3g}", percent(one.top1)] for one in shown]
    notes = {score: "in per cent of all images, from stages that never saw the image's class. For taught, of a few."}
    return TextTable(f"The best of {len(tried)} chains", ["Chain", "Passes", score], rows, notes=notes)


def _sure(found: Mapping[str, Any]) -> TextTable:
    rows = [
        [f"{100 * one['max_error']:g}%", percent(one["share"]), percent(one["seen"])] for one in found["sure_by_error"]
    ]
    notes = {
        "Sure": "the percentage of answers that can be promised, with 90% confidence.",
        "Seen here": "the percentage that was this good on these images. More labels bring the promise closer to it.",
    }
    return TextTable("What share would be sure", ["Error allowed", "Sure", "Seen here"], rows, notes=notes)


def _dropped(findings: Findings) -> TextTable:
    best = {one.chain.name: one for one in sorted(findings.dropped, key=lambda one: one.gain)}
    dropped = sorted(best.values(), key=lambda one: -one.gain)
    rows = [[chain_label(one.chain), f"{one.passes:.3g}", f"{100 * one.gain:+.1f}", str(one.images)] for one in dropped]
    notes = {"vs plain": "points of top-1 on these few images. They were dropped by calibrated NLL, which is steadier."}
    return TextTable(
        "Dropped early: the best variant of each", ["Method", "Passes", "vs plain", "Images"], rows, notes=notes
    )


def _classes(title: str, changes: Sequence[ClassChange]) -> TextTable:
    rows = [[one.name, str(one.images), str(one.plain), str(one.recipe)] for one in changes[:_ROWS]]
    count = f"the first {_ROWS} of {len(changes)}" if len(changes) > _ROWS else str(len(changes))
    return TextTable(f"{title} ({count})", ["Class", "Images", "Plain right", "Recipe right"], rows)

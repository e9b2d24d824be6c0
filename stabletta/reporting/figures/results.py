"""Figures of an evaluation's runs."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal

from stabletta.evaluation.entries import condition_label, parts_of, run_label, variant_of
from stabletta.evaluation.summary import Bin, RunEntry
from stabletta.imaging.corruptions.catalogue import in_words
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.style import DASHES, GREY, Figure, Trace, colour_of, figure, line, text

_TOP1 = {"title": "Top-1", "tickformat": ".1~%"}
_MOST_LINES = 8
_FEWEST_IN_A_BIN = 10


def stream_charts(runs: Sequence[RunEntry]) -> list[Chart]:
    lines = "Each line is one method, with its other settings fixed; the grey one is plain."
    return [
        Chart("Do more views help?", accuracy_against(runs, "n"), f"Each view costs one pass. {lines}"),
        Chart(
            "Does suppressing logits help?",
            accuracy_against(runs, "k"),
            f"Each view keeps its K largest logits. {lines}",
        ),
        Chart(
            "Can the confidence be trusted?",
            reliability(runs),
            "Each point is a group of answers of similar confidence, larger if it holds more, for plain and up to "
            "three of the most accurate methods. Above the dotted diagonal a method is too modest; below it, too sure.",
        ),
    ]


def cost_charts(runs: Sequence[RunEntry], where: str) -> list[Chart]:
    note = (
        f"One point for each model and method, for plain and up to {_MOST_LINES - 1} of the most accurate ({where}). "
    )
    note += "Higher and further left is better."
    costs = {"gflops": "compute", "parameters": "parameters"}
    return [
        Chart(f"What accuracy costs in {word}", accuracy_against_cost(runs, cost), note) for cost, word in costs.items()
    ]


def corruption_chart(runs: Sequence[RunEntry], where: str) -> Chart:
    note = (
        f"One row for each condition, with plain and up to {_MOST_LINES - 1} of the most accurate methods ({where}). "
    )
    note += "Further right is better. Several seeds are averaged."
    return Chart(f"Where {runs[0]['subject']} suffers, and what helps", accuracy_by_corruption(runs), note)


def accuracy_against(runs: Sequence[RunEntry], setting: Literal["n", "k"]) -> Figure | None:
    """Draw top-1 against `n` or `k` for one stream's runs, if that setting varies."""
    series = defaultdict(list)
    for run in runs:
        if setting in run:
            series[run_label(run, [setting])].append(run)
    varying = {name: group for name, group in series.items() if len(group) > 1}
    if not varying:
        return None
    values = sorted({run[setting] for group in varying.values() for run in group})
    traces = [line("plain", [values[0], values[-1]], [runs[0]["top1"]] * 2, colour_of("plain"), "dot")]
    for name, group in varying.items():
        points = dict(sorted((run[setting], run["top1"]) for run in group))
        traces.append(_method_line(name, group[0], list(points), list(points.values()), earlier=traces))
    title = "Views (N)" if setting == "n" else "Logits kept (K)"
    return figure(traces, {"title": title, "type": "log", "tickvals": values}, _TOP1, 320)


def reliability(runs: Sequence[RunEntry]) -> Figure:
    """Draw accuracy against confidence, for plain and the most accurate of the others."""
    traces = [line("perfect", [0, 1], [0, 1], GREY, "dot", showlegend=False, opacity=0.5)]
    for run in [runs[0], *sorted(runs[1:], key=lambda run: -run["top1"])[:3]]:
        bins = pooled_bins(run["reliability"])
        confidence, accuracy = ([one[key] for one in bins] for key in ("confidence", "accuracy"))
        trace = _method_line(run_label(run), run, confidence, accuracy, earlier=traces)
        trace["marker"]["size"] = [4 + 18 * (one["images"] / run["images"]) ** 0.5 for one in bins]
        traces.append(trace | {"text": [f"{one['images']} images" for one in bins]})
    unit = {"range": [-0.02, 1.04], "tickformat": ".0%"}
    return figure(traces, {"title": "Confidence", **unit}, {"title": "Accuracy", **unit}, 400)


def accuracy_against_cost(runs: Sequence[RunEntry], cost: str) -> Figure | None:
    """Draw a point for each model and method, unless all cost the same. `cost` is `parameters` or `gflops`."""
    series = defaultdict(list)
    for run in runs:
        series[run_label(run)].append(run)

    def is_plain(name: str) -> bool:
        return series[name][0]["vs_plain"] is None

    best = sorted(series, key=lambda name: (not is_plain(name), -max(run["top1"] for run in series[name])))[
        :_MOST_LINES
    ]
    traces: list[Trace] = []
    for name in best:
        group = series[name]
        # A duo's GFLOPs are already those of its two passes.
        each = [run["gflops"] * run["passes"] / (2 if run["on"] == "duo" else 1) for run in group]
        x = each if cost == "gflops" else [run["parameters"] / 1e6 for run in group]
        trace = _method_line(name, group[0], x, [run["top1"] for run in group], earlier=traces)
        # Plain is larger, since a one-pass method often lands on the very same point.
        trace["marker"] |= {"size": 17 if is_plain(name) else 11, "symbol": DASHES.index(trace["line"]["dash"])}
        traces.append(trace | {"mode": "markers", "text": [text(run["model"]) for run in group]})
    xs = {x for trace in traces for x in trace["x"]}
    if len(xs) == 1:
        return None
    title = "GFLOPs per image, forward passes only" if cost == "gflops" else "Parameters, millions"
    # A range of hundreds of times needs a log axis, and has room for its labels only at the powers of ten.
    wide = min(xs) > 0 and max(xs) / min(xs) > 100
    return figure(
        traces, {"title": title} | ({"type": "log", "dtick": 1} if wide else {"rangemode": "tozero"}), _TOP1, 340
    )


def accuracy_by_corruption(runs: Sequence[RunEntry]) -> Figure | None:
    """Draw top-1 under each condition, if there are several, for one model, order and batch size."""
    top1: dict[Any, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for part in (part for run in runs for part in parts_of(run)):
        top1[variant_of(part)][in_words(condition_label(part).removesuffix(" (generated)"))].append(part["top1"])
    examples, (plain, *others) = {variant_of(run): run for run in runs}, top1
    conditions = list(top1[plain])
    if len(conditions) == 1:
        return None
    traces: list[Trace] = []
    others.sort(key=lambda variant: -fmean(map(fmean, top1[variant].values())))
    for variant in [plain, *others[: _MOST_LINES - 1]]:
        run, found = examples[variant], top1[variant]
        trace = _method_line(run_label(run), run, list(map(fmean, found.values())), list(found), earlier=traces)
        trace["marker"] |= {"size": 14 if variant == plain else 9, "symbol": DASHES.index(trace["line"]["dash"])}
        traces.append(trace | {"mode": "markers"})
    rows = {"type": "category", "dtick": 1, "range": [len(conditions) - 0.5, -0.5]}
    return figure(traces, _TOP1, rows, 70 + 24 * len(conditions))


def audit_bars(runs: Sequence[RunEntry]) -> Figure:
    """Draw each method's change against plain, in each order, with its 95% interval."""
    traces = []
    for name in dict.fromkeys(run_label(run, ["n", "k"]) for run in runs if run["leakage"]):
        # One run per order, the same as in the table: two bars in one place would be stacked.
        group = list({run["order"]: run for run in runs if run_label(run, ["n", "k"]) == name}.values())
        changes = [run["vs_plain"] for run in group if run["vs_plain"]]
        gains = [100 * change["difference"] for change in changes]
        ends = [change["interval"] or [change["difference"]] * 2 for change in changes]
        lows, highs = ([100 * interval[end] for interval in ends] for end in (0, 1))
        errors = {
            "array": [high - gain for gain, high in zip(gains, highs, strict=True)],
            "arrayminus": [gain - low for gain, low in zip(gains, lows, strict=True)],
        }
        place = {"x": [run["order"] for run in group], "offsetgroup": name, "legendgroup": name}
        traces.append(
            {"type": "bar", "name": name, "y": gains, **place}
            | {
                "marker": {"color": colour_of("logit" if group[0].get("vote") == "logit" else group[0]["method"])},
                "error_y": errors | {"color": GREY, "thickness": 1},
            }
        )
        # Above the interval. Without it, a change of 0 would look like a missing bar.
        figures = {"text": [f"{gain:+.1f}" for gain in gains], "y": [max(high, 0) + 1.2 for high in highs], **place}
        traces.append({"type": "scatter", "mode": "text", "showlegend": False, "hoverinfo": "skip"} | figures)
    y_axis = {"title": "Top-1 against plain, points", "zeroline": True, "zerolinecolor": GREY}
    return figure(traces, {"title": "Order of the images"}, y_axis, 340, scattermode="group")


def pooled_bins(bins: Sequence[Bin]) -> list[Bin]:
    """Join sparse neighbours, since bins of one or two images zigzag between 0 and 100%."""
    groups: list[list[Bin]] = []
    for one in reversed(bins):
        if not groups or sum(other["images"] for other in groups[-1]) >= _FEWEST_IN_A_BIN:
            groups.append([])
        groups[-1].append(one)
    if len(groups) > 1 and sum(one["images"] for one in groups[-1]) < _FEWEST_IN_A_BIN / 2:
        groups[-2:] = [groups[-2] + groups[-1]]
    pooled: list[Bin] = []
    for group in reversed(groups):
        weights = [one["images"] for one in group]
        confidence, accuracy = (fmean([one[key] for one in group], weights) for key in ("confidence", "accuracy"))
        pooled.append({"images": sum(weights), "confidence": confidence, "accuracy": accuracy})
    return pooled


def _method_line(name: str, run: RunEntry, x: Sequence[object], y: Sequence[object], earlier: Sequence[Trace]) -> Trace:
    """Return a run's trace. A method keeps its colour, so its variants differ by dash."""
    colour = colour_of("small" if run["on"] == "small" else run["method"])
    alike = sum(trace["line"]["color"] == colour for trace in earlier)
    return line(name, x, y, colour, DASHES[alike % len(DASHES)], mode="lines+markers")

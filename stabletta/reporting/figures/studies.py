"""The pages of the analyses and sweeps: their words and figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev

from stabletta.core.choices import STANDARD_POLICIES
from stabletta.evaluation.summary import StudyRow
from stabletta.reporting.charts import Chart
from stabletta.reporting.duo_tables import composition_label
from stabletta.reporting.figures.style import GREY, category, colour_of, figure, line, text


@dataclass(frozen=True)
class Study:
    """The words and the figures of one study's page."""

    title: str
    lead: str
    finding: Callable[[Sequence[StudyRow]], str]
    charts: Callable[[Sequence[StudyRow]], list[Chart]]


def spread_charts(rows: Sequence[StudyRow]) -> list[Chart]:
    ecdfs, clouds = [line("if normal", [0, 1], [0, 1], GREY, "dot")], []
    others = (category(number) for number in range(99) if category(number) != colour_of("stable"))
    for row in rows:
        colour = next(others) if row["policy"] in STANDARD_POLICIES else colour_of(row["policy"])
        ecdfs.append(line(row["policy"], row["normality"]["p"], row["normality"]["ecdf"], colour))
        cloud = line(row["policy"], row["holder"]["inputs"], row["holder"]["logits"], colour, mode="markers")
        clouds.append(cloud | {"marker": {"color": colour, "size": 5, "opacity": 0.7}})
    shares = {"title": "Share of tests", "tickformat": ".0%"}
    inputs, logits = {"title": "RMS distance between two views"}, {"title": "RMS distance between their logits"}
    return [
        Chart(
            "A curve that jumps at 0 means that logits are not normal",
            figure(ecdfs, {"title": "Jarque-Bera p-value"}, shares, 400),
            "For each policy, the share of tests whose p-value is at most this. Normal logits follow the dotted line.",
        ),
        Chart(
            "Do views that differ more have logits that differ more?",
            figure(clouds, inputs, logits, 400),
            "Each point compares views of one image, under the policy of its colour.",
        ),
    ]


def spread_finding(rows: Sequence[StudyRow]) -> str:
    ranked = sorted(rows, key=lambda row: row["holder"]["logit_distance"])
    least, most = (f"{row['policy']} ({row['holder']['logit_distance']:.3f})" for row in (ranked[0], ranked[-1]))
    return f"Logits differ least between the views of {least}, and most between those of {most}."


def pairs_finding(rows: Sequence[StudyRow]) -> str:
    best = rows[0]
    return (
        f"The most accurate of {len(rows)} pairs is {best['large']} with {best['small']}: "
        f"{100 * best['gain']:+.1f} points over its better member on {best['images']:,} photos, "
        f"for {best['added_cost']:.0%} more compute."
        + " The same photos chose it, so that gain may be overstated."
        * (len(rows) > 1)
    )


def composition_finding(rows: Sequence[StudyRow]) -> str:
    last = [row for row in rows if composition_label(row) == composition_label(rows[-1])]
    fixed, network = (fmean(row["top1"] for row in last if row["fit"] == fit) for fit in ("fixed", "network"))
    return (
        f"With the training set “{composition_label(rows[-1])}”, JointTempNet scores {network:.1%} "
        f"and fixed temperatures {fixed:.1%}."
    )


def pairs_charts(rows: Sequence[StudyRow]) -> list[Chart]:
    names = [text(f"{row['large']} + {row['small']}") for row in rows]
    ranks = [str(rank) for rank in range(1, len(rows) + 1)]
    points = line("pairs", [row["added_cost"] for row in rows], [100 * row["gain"] for row in rows], colour_of("duo"))
    points |= {"mode": "markers+text", "text": ranks, "textfont": {"color": "#0b2e33", "weight": 600}}
    points |= {"marker": {"color": colour_of("duo"), "size": 22}, "hovertext": names, "hoverinfo": "text"}
    cost = {"title": "GFLOPs that the small model adds", "tickformat": "+.0%", "rangemode": "tozero"}
    gain = {"title": "Points over the better member", "zeroline": True, "zerolinecolor": GREY}
    note = "Each point is a pair, numbered by its rank in the table."
    return [Chart("The best value lies towards the top left", figure([points], cost, gain, 400), note)]


def composition_charts(rows: Sequence[StudyRow]) -> list[Chart]:
    labels, traces = list(dict.fromkeys(map(composition_label, rows))), []
    sets = {"title": "Training set", "tickvals": list(range(len(labels))), "ticktext": labels}
    # Shifted apart, since one fit would often hide the other.
    for fit, name, colour, shift in (
        ("fixed", "Fixed temperatures", colour_of("duo"), -0.04),
        ("network", "JointTempNet", category(3), 0.04),
    ):
        values = [
            [row["top1"] for row in rows if (composition_label(row), row["fit"]) == (label, fit)] for label in labels
        ]
        errors = {"array": list(map(pstdev, values)), "color": colour, "thickness": 1}
        places = [place + shift for place in range(len(labels))]
        traces.append(line(name, places, list(map(fmean, values)), colour, mode="lines+markers", error_y=errors))
    chart = figure(traces, sets, {"title": "Mean top-1", "tickformat": ".1~%"}, 400)
    note = "Each point is a mean over the test corruptions and the seeds; its bar is one standard deviation."
    return [Chart("Does the network gain from more corrupted data than fixed temperatures do?", chart, note)]


STUDIES = {
    "spread": Study(
        "How logits spread over an image's views",
        "Each image and class gets one Jarque-Bera test of its logit over the views. With 32 views the test is weak: "
        "flip has only two distinct views, and can still pass.",
        spread_finding,
        spread_charts,
    ),
    "pairs": Study(
        "Which models make the best duo",
        "Each pair's temperatures are fitted on 80% of the photos, and it is scored on the rest.",
        pairs_finding,
        pairs_charts,
    ),
    "composition": Study(
        "What a duo's temperatures should be fitted on",
        "The training set grows from clean photos, to those and the held-out corruptions, to those and some photos "
        "under each test corruption.",
        composition_finding,
        composition_charts,
    ),
}

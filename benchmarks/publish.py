"""Make the audit that the app shows, and the README's figure, from result folders.

python benchmarks/publish.py AUDIT_FOLDER MORE_FOLDERS... --data "what the images are"
"""

import argparse
import json
from pathlib import Path
from typing import Any

from harness import chromium
from plotly.subplots import make_subplots

from stabletta.core.storage import write_json
from stabletta.reporting.figures.style import colour_of

ROOT = Path(__file__).parents[1]
PANELS = {"shuffled": "Single photos (shuffled)", "bursts:5": "Bursts of 5"}
SYMBOLS = {"stable, partner reference": "circle-open", "ten-crop": "diamond", "flip+crop": "square"}


def series_name(run: dict[str, Any]) -> str:
    if run["method"] == "stable":
        return f"stable, partner {run['partner']}"
    return run.get("views", run["method"])


def figure(runs: list[dict[str, Any]]) -> Any:
    chart = make_subplots(1, 2, shared_yaxes=True, subplot_titles=list(PANELS.values()), horizontal_spacing=0.04)
    # Order plays no part in a method without batch-mates, so its run serves both panels.
    usual = [
        run for run in runs if not (run["method"] == "stable" and run["vote"] != "nss") and "early_stop" not in run
    ]
    for column, order in enumerate(PANELS, 1):
        for name in dict.fromkeys(map(series_name, usual)):
            group = [run for run in usual if series_name(run) == name and (run["order"] == order or not run["leakage"])]
            points = dict(sorted({run["passes"]: run["top1"] for run in group}.items()))
            colour = colour_of(group[0]["method"])
            chart.add_scatter(
                x=list(points),
                y=list(points.values()),
                name=name,
                mode="lines+markers" if len(points) > 1 else "markers",
                marker={"color": colour, "size": 11, "symbol": SYMBOLS.get(name, "circle")},
                line={"color": colour, "dash": "dot" if "reference" in name else "solid"},
                showlegend=column == 1,
                row=1,
                col=column,
            )
        chart.add_hline(
            usual[0]["top1"], line={"color": colour_of("plain"), "dash": "dot", "width": 1}, row=1, col=column
        )
    chart.update_xaxes(title="Forward passes per image", type="log", tickvals=[1, 2, 4, 8, 16, 32])
    chart.update_yaxes(tickformat=".0%").update_yaxes(title="Top-1", col=1)
    font = {"family": "Inter, sans-serif", "size": 14}
    return chart.update_layout(template="plotly_white", width=1000, height=440, font=font, margin={"t": 40, "l": 60})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--data", required=True)
    arguments = parser.parse_args()
    summaries = [json.loads((folder / "summary.json").read_bytes()) for folder in arguments.folders]
    audit = [{key: value for key, value in run.items() if key != "reliability"} for run in summaries[0]["runs"]]
    write_json(ROOT / "assets" / "audit.json", {"format": 1, "data": arguments.data, "runs": audit})
    with chromium() as browser:
        page = browser.new_page(device_scale_factor=1.5)
        page.set_content(figure([run for one in summaries for run in one["runs"]]).to_html(config={"staticPlot": True}))
        page.locator(".plotly-graph-div").screenshot(path=ROOT / "docs" / "images" / "accuracy-against-passes.png")


if __name__ == "__main__":
    main()

"""The Evaluate tab: the report for an uploaded zip, and until then the audit that we measured."""

from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.errors import StablettaError
from stabletta.evaluation.folder import FORMAT
from stabletta.evaluation.tables import audit_table
from stabletta.figures.results import audit_bars
from stabletta.markup import part
from stabletta.paths import ASSETS
from stabletta.storage import read_json
from stabletta.ui import controls
from stabletta.ui.chart import titled_chart
from stabletta.ui.controls import LONG_WORK
from stabletta.ui.host import Host
from stabletta.ui.sidebar import Sidebar
from stabletta.ui.visit import Visit
from stabletta.ui.work.scoring import MOST_IMAGES, MOST_UNPACKED_MB, check_limits, report_on

_METHODS = ("stable", "scales", "feature-crop", "batch-mean", "coherent", "tent")
# The sandbox hides the report's height, so the report tells it.
_FIT_THE_FRAME = """
addEventListener("message", ({source, data}) => {
  const frame = element.querySelector("iframe");
  if (frame && source === frame.contentWindow) frame.style.height = `${Math.ceil(data) + 2}px`;
});
"""


def build(host: Host, sidebar: Sidebar, tab: gr.Tab) -> None:
    sidebar.serves(tab)
    controls.heading(
        "Score the methods on your own images",
        "Upload a zip with one folder per class, named as the model names it (goldfish), by wnid or by index. "
        f"The limits are {MOST_IMAGES} images and {MOST_UNPACKED_MB} MB unpacked.",
    )
    archive = gr.File(label="A zip of class folders", height=130, elem_id="archive")
    with gr.Accordion("Model, methods, order and classes", open=False):
        methods = gr.CheckboxGroup(list(_METHODS), value=["stable", "coherent"], label="Methods, beside plain")
        with gr.Row():
            model = gr.Dropdown(host.model_choices, value=host.lightest, label="Model", filterable=False)
            order = gr.Dropdown(["shuffled", "sorted", "bursts:5"], value="shuffled", label="Order", filterable=False)
            n = controls.slider(1, 32, 8, "StableTTA's views (N), mixed with batch-mates")
        mask = gr.Checkbox(False, label="Predict only the classes in the zip (--mask-classes)")
    start = gr.Button("Evaluate", variant="primary")
    report = gr.HTML(elem_id="report", apply_default_css=False, js_on_load=_FIT_THE_FRAME)
    audit = read_json(ASSETS / "audit.json", "the measured audit", FORMAT)
    with gr.Column(elem_id="audit"):
        finding = "StableTTA's gain comes from the order of the images"
        titled_chart(finding, f"Measured by us on {audit['data']}.", audit_bars(audit["runs"]).to_json())
        controls.html(part("table", audit_table(audit)))

    def run(
        visit: Visit,
        upload: str | None,
        model: str,
        methods: list[str],
        order: str,
        n: int,
        mask: bool,
        progress: gr.Progress = controls.PROGRESS,
    ) -> Any:
        try:
            if upload is None:
                raise StablettaError("Upload a zip of class folders first.")
            check_limits(Path(upload))
            controls.download(host, model, progress)
            page = report_on(host, Path(upload), model, methods, order, n, mask, visit.condition, progress)
            return part("report", page)
        except StablettaError as error:
            return part(
                "notice", str(error).replace(f"{Path(upload or '').parent}/", "") if upload else str(error), "problem"
            )

    settings = LONG_WORK | {"show_progress": "full", "show_progress_on": archive}
    start.click(run, [sidebar.visit, archive, model, methods, order, n, mask], report, **settings)

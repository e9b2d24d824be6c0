"""A Plotly figure that is updated in place. `gr.Plot` builds each one anew, which is too slow for a slider."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr
import plotly

from stabletta.ui.controls import heading

PLOTLY_JS = Path(plotly.__file__).resolve().parent / "package_data" / "plotly.min.js"

# The canvas stands beside the element, whose content Gradio replaces on every update.
_ON_LOAD = """
const canvas = Object.assign(document.createElement("div"), {className: "chart"});
element.after(canvas);
let width = 0, drawn, drawnWidth;
const draw = () => {
  canvas.hidden = !props.value;
  if (!props.value || !width) return;
  const {data, layout} = JSON.parse(props.value);
  // Plotly skips the traces only if it gets the very same objects again.
  const traces = JSON.stringify(data), unchanged = traces === drawn && width === drawnWidth;
  drawn = traces;
  // Margins that were fitted to another width would be kept.
  if (width !== drawnWidth) Plotly.purge(canvas);
  drawnWidth = width;
  Plotly.react(canvas, unchanged ? canvas.data : data, {...layout, width}, {displayModeBar: false});
};
watch("value", draw);
new ResizeObserver(([{contentRect}]) => {
  if (contentRect.width !== width) requestAnimationFrame(draw);
  width = contentRect.width;
}).observe(canvas);
draw();
"""


def chart(figure: str = "", **settings: Any) -> gr.HTML:
    """Its value is a figure's JSON. Without one it is hidden."""
    script = f'<script src="gradio_api/file={quote(PLOTLY_JS.as_posix())}"></script>'
    return gr.HTML(figure, html_template="", js_on_load=_ON_LOAD, head=script, apply_default_css=False, **settings)


def titled_chart(title: str, note: str, figure: str = "", **settings: Any) -> gr.HTML:
    heading(title, note)
    return chart(figure, **settings)

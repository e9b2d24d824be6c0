"""Assemble the page and serve it."""

import os
import threading
from contextlib import suppress
from importlib import resources

import gradio as gr

from stabletta.errors import StablettaError, first_line
from stabletta.markup import part
from stabletta.methods import Method
from stabletta.paths import EXAMPLES
from stabletta.ui import api, controls
from stabletta.ui.chart import PLOTLY_JS
from stabletta.ui.host import ZERO_GPU, Host
from stabletta.ui.sidebar import Sidebar
from stabletta.ui.tabs import adapt, classify, disagreement, duo, evaluate, sequence
from stabletta.ui.visit import LIFETIME_SECONDS, Visit

_MOST_VISITORS = 200
_SWEEP_SECONDS = 30


def build(host: Host) -> gr.Blocks:
    gr.set_static_paths([EXAMPLES, PLOTLY_JS])
    cleaning = (_SWEEP_SECONDS, int(os.environ.get("STABLETTA_UPLOAD_SECONDS", LIFETIME_SECONDS)))
    with gr.Blocks(title="stabletta", analytics_enabled=False, delete_cache=cleaning, fill_width=True) as page:
        visit = gr.State(Visit(), time_to_live=LIFETIME_SECONDS)
        controls.html(part("masthead"))
        with gr.Column(elem_id="page"):
            sidebar = Sidebar(page, visit)
            with gr.Tabs(elem_id="tabs"):
                with gr.Tab("Classify", id="classify", elem_id="classify") as tab:
                    classify.ClassifyTab(host).build(sidebar, tab)
                with gr.Tab("Why votes disagree", id="why", elem_id="why") as tab:
                    sidebar.serves(tab)
                    disagreement.build()
                with gr.Tab("Duo", id="duo", elem_id="duo") as tab:
                    duo.build(host, sidebar, tab)
                with gr.Tab("Adapt", id="adapt", elem_id="adapt") as tab:
                    adapt.build(host, sidebar, tab)
                with gr.Tab("Sequence", id="sequence", elem_id="sequence") as tab:
                    sequence.build(host, sidebar, tab)
                with gr.Tab("Evaluate", id="evaluate", elem_id="evaluate") as tab:
                    evaluate.build(host, sidebar, tab)
        api.build(host)
    page.queue(max_size=128)
    # Gradio polls its queue every millisecond, which takes an eighth of a core from the models.
    page._queue.sleep_when_free = 0.02
    return page


def launch(
    host: Host, address: str | None = None, port: int | None = None, browser: bool = False, block: bool = True
) -> gr.Blocks:
    page = build(host)
    fonts = ["Inter", "system-ui", "sans-serif"]
    try:
        page.launch(
            server_name=address,
            server_port=port,
            inbrowser=browser,
            prevent_thread_lock=True,
            theme=gr.themes.Default(primary_hue="violet", neutral_hue="slate", font=fonts, font_mono=["monospace"]),
            css=resources.files("stabletta.ui").joinpath("style.css").read_text(encoding="utf-8"),
            max_file_size="100mb",
            state_session_capacity=_MOST_VISITORS,
            footer_links=["api", "settings"],
            ssr_mode=False,
        )
    except OSError as error:
        raise StablettaError(f"Cannot listen there; try another --port. {first_line(error)}") from error
    if not ZERO_GPU:
        threading.Thread(target=_warm_up, args=[host], daemon=True).start()
    if block:
        page.block_thread()
    return page


def _warm_up(host: Host) -> None:
    """Compile ahead of the first visitor. A model that cannot be had is reported to the visitor who asks for it."""
    with suppress(StablettaError):
        default = host.classifier(host.models[0])
        for framing in Method("scales").framings(default):
            default.engine(framing.size)
        host.classifier(host.lightest).engine()

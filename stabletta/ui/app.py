"""Assemble the page and serve it."""

import os
from dataclasses import dataclass
from pathlib import Path

import gradio as gr
import plotly
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.paths import EXAMPLES
from stabletta.ui import api
from stabletta.ui.host import ZERO_GPU, Host
from stabletta.ui.markup import part
from stabletta.ui.pickers import MOST_UPLOAD_MB
from stabletta.ui.screen.form import html, in_browser
from stabletta.ui.screen.server import LIFETIME_SECONDS, Screen
from stabletta.ui.tabs import adapt, classify, disagreement, duo, evaluate, sequence

_TABS = {
    "classify": ("Classify", classify),
    "why": ("Why votes disagree", disagreement),
    "duo": ("Duo", duo),
    "adapt": ("Adapt", adapt),
    "sequence": ("Sequence", sequence),
    "evaluate": ("Evaluate", evaluate),
}
_SWEEP_SECONDS = 30
# The page loads these under addresses that tell nothing of where they are on the host.
_FOLDERS = {"/stabletta/examples": EXAMPLES, "/stabletta/plotly": Path(plotly.__file__).parent / "package_data"}


@dataclass(frozen=True)
class App:
    page: gr.Blocks
    screen: Screen


def build(host: Host) -> App:
    cleaning = (_SWEEP_SECONDS, int(os.environ.get("STABLETTA_UPLOAD_SECONDS", LIFETIME_SECONDS)))
    with gr.Blocks(title="stabletta", analytics_enabled=False, delete_cache=cleaning, fill_width=True) as page:
        screen = Screen(host, {name: module.draw for name, (_, module) in _TABS.items()}, page.upload_file_set)
        html(part("masthead"))
        with gr.Tabs(elem_id="tabs"):
            for name, (title, module) in _TABS.items():
                with gr.Tab(title, id=name, elem_id=name) as tab:
                    screen.form.tab = name
                    module.build(screen.form, host)
                in_browser(tab.select, f"() => {{ stabletta.choose({{tab: {name!r}}}); }}")
        screen.connect()
        api.build(page, host)
    page.queue(max_size=128)
    # Gradio polls its queue every millisecond, which takes an eighth of a core from the models.
    page._queue.sleep_when_free = 0.02
    return App(page, screen)


def launch(
    host: Host, address: str | None = None, port: int | None = None, browser: bool = False, block: bool = True
) -> App:
    app, fonts = build(host), ["Inter", "system-ui", "sans-serif"]
    scripts = _static("screen.js", "charts.js", "files.js")
    try:
        app.page.launch(
            server_name=address,
            server_port=port,
            inbrowser=browser,
            prevent_thread_lock=True,
            theme=gr.themes.Default(primary_hue="violet", neutral_hue="slate", font=fonts, font_mono=["monospace"]),
            css=_static("style.css"),
            head=f"<style>{_static('page.css')}</style><script>{scripts}</script>",
            max_file_size=MOST_UPLOAD_MB * 10**6,
            state_session_capacity=200,
            footer_links=["api", "settings"],
            ssr_mode=False,
            app_kwargs={"routes": [Mount(route, StaticFiles(directory=path)) for route, path in _FOLDERS.items()]},
            # Gradio would fetch its own page, and give up if a busy machine takes over three seconds.
            _frontend=False,
        )
    except OSError as error:
        raise StablettaError(f"Cannot listen there; try another --port. {first_line(error)}") from error
    if not ZERO_GPU:
        app.screen.reply({"visitor": "The opening screen is computed ahead of the first visitor."})
    if block:
        app.page.block_thread()
        app.screen.forget()
    return app


def _static(*names: str) -> str:
    return "\n".join((Path(__file__).parent / "static" / name).read_text(encoding="utf-8") for name in names)

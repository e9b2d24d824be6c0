"""Assemble the page and serve it."""

import json
import os
import threading
from dataclasses import dataclass
from pathlib import Path

import gradio as gr

from stabletta.core.errors import StablettaError, first_line
from stabletta.ui import api, web_server
from stabletta.ui.host import ZERO_GPU, Host
from stabletta.ui.markup import part
from stabletta.ui.screen.events import connect
from stabletta.ui.screen.form import Form, html, in_browser
from stabletta.ui.screen.server import LIFETIME_SECONDS, MOST_VISITORS, Screen
from stabletta.ui.tabs import adapt, classify, disagreement, duo, evaluate, label, sequence
from stabletta.ui.uploads import MOST_UPLOAD_MB

# The tabs, under the captions that tell a newcomer where to go.
_GROUPS = {
    "Try a photo or video": {"classify": ("Classify", classify), "sequence": ("Sequence", sequence)},
    "Improve a model": {"label": ("Label", label), "evaluate": ("Evaluate", evaluate)},
    "Explore the papers": {"why": ("Why votes disagree", disagreement), "duo": ("Duo", duo), "adapt": ("Adapt", adapt)},
}
_TABS = {name: tab for group in _GROUPS.values() for name, tab in group.items()}
_SWEEP_SECONDS = 30
_MOST_WAITING = 64


@dataclass(frozen=True)
class App:
    page: gr.Blocks
    screen: Screen


def build(host: Host) -> App:
    cleaning, form = (_SWEEP_SECONDS, int(os.environ.get("STABLETTA_UPLOAD_SECONDS", LIFETIME_SECONDS))), Form()
    with gr.Blocks(title="stabletta", analytics_enabled=False, delete_cache=cleaning, fill_width=True) as page:
        html(part("masthead"))
        with gr.Tabs(elem_id="tabs", selected=_opening_tab(host)) as tabs:
            for name, (title, module) in _TABS.items():
                with gr.Tab(title, id=name, elem_id=name) as tab:
                    form.tab = name
                    module.build(form, host)
                    form.region("stray")
                in_browser(tab.select, f"() => {{ stabletta.choose({{tab: {name!r}}}); }}")
        screen = Screen(host, form, {name: module.draw for name, (_, module) in _TABS.items()})
        connect(page, tabs, screen)
        api.build(host)
    # With an open API, a caller could go round the queue and its bound.
    page.queue(max_size=_MOST_WAITING, api_open=False)
    return App(page, screen)


def launch(
    host: Host, address: str | None = None, port: int | None = None, browser: bool = False, block: bool = True
) -> App:
    app, fonts = build(host), ["Inter", "system-ui", "sans-serif"]
    scripts = f"const OPENING_TAB = {json.dumps(_opening_tab(host))};"
    scripts += _static("screen.js", "charts.js", "files.js", "shelves.js", "label.js")
    try:
        app.page.launch(
            server_name=address,
            server_port=port,
            inbrowser=browser,
            prevent_thread_lock=True,
            theme=gr.themes.Default(primary_hue="violet", neutral_hue="slate", font=fonts, font_mono=["monospace"]),
            css=_static("style.css", "label.css"),
            head=f"<style>{_static('page.css')}{_captions()}</style><script>{scripts}</script>",
            max_file_size=MOST_UPLOAD_MB * 10**6,
            state_session_capacity=MOST_VISITORS,
            footer_links=["api", "settings"],
            run_history=False,
            ssr_mode=False,
            app_kwargs=web_server.server_settings(api.ARGUMENTS),
        )
    except OSError as error:
        raise StablettaError(f"Cannot listen there; try another --port. {first_line(error)}") from error
    if not (ZERO_GPU or host.folder):
        threading.Thread(target=app.screen.prepare_opening).start()
    if block:
        app.page.block_thread()
        app.screen.forget()
    return app


def _opening_tab(host: Host) -> str:
    return "label" if host.folder else next(iter(_TABS))


def _captions() -> str:
    """Return the CSS that gives the first tab of each group its caption. Screen readers keep the tab's own name."""
    firsts = {next(iter(group)): caption for caption, group in _GROUPS.items()}
    rule = '#tabs [data-tab-id="{}"] {{ --caption: {} / ""; --gap: var(--between-groups); }}'
    return "".join(rule.format(name, json.dumps(caption)) for name, caption in firsts.items())


def _static(*names: str) -> str:
    return "\n".join((Path(__file__).parent / "static" / name).read_text(encoding="utf-8") for name in names)

"""The Gradio events that join the browser's half of the screen to the server's."""

import itertools
import json
from collections.abc import Iterator

import gradio as gr

from stabletta.ui.markup import part
from stabletta.ui.screen.form import html, in_browser
from stabletta.ui.screen.server import Screen
from stabletta.ui.work.computation import LANES, Lane

_LINE_IS_FULL = "The server is busy, and the line is full."
_STEPS = itertools.count()


def connect(page: gr.Blocks, tabs: gr.Tabs, screen: Screen) -> None:
    """Add the event that draws the screen, and one for each lane of the queue. The tabs must be laid out."""
    layout = json.dumps({"choices": list(screen.form.readers), "components": list(screen.form.components)})
    # gr.HTML offers an event for each name that its script quotes.
    events = json.dumps(["draw", *(lane.name for lane in LANES)])
    hub = html(js_on_load=f"stabletta.start({layout}, {events}, trigger, upload);", elem_id="hub")
    # These carry values between the browser's script and the server, and are never shown.
    request, reply, step = (gr.Textbox(visible=False) for _ in range(3))

    def draw(sent: str) -> str:
        return json.dumps(screen.reply(json.loads(sent)))

    drawn = hub.draw(
        draw,
        request,
        reply,
        js="() => stabletta.request()",
        trigger_mode="always_last",
        queue=False,  # A drawing runs no model, and must follow a slider however long the line is.
        show_progress="hidden",
        preprocess=False,
        postprocess=False,
        api_visibility="private",
    )
    in_browser(drawn.success, "reply => stabletta.show(reply)", [reply], list(screen.form.components.values()))
    in_browser(step.change, "() => { stabletta.redraw(); }")
    in_browser(page.load, "() => ({__type__: 'update', selected: stabletta.openingTab()})", outputs=[tabs])
    with gr.Column(elem_id="lines"):
        for lane in LANES:
            _connect_lane(lane, hub, screen, request, step)


def _connect_lane(lane: Lane, hub: gr.HTML, screen: Screen, visitor: gr.Textbox, step: gr.Textbox) -> None:
    """Let the browser join this lane of the queue, where Gradio shows its place."""

    def take_turn(name: str) -> Iterator[str]:
        for _ in screen.jobs_of(name).take_turn(lane):
            yield str(next(_STEPS))
        yield str(next(_STEPS))

    def refuse(name: str) -> None:
        screen.jobs_of(name).refuse(lane, _LINE_IS_FULL)

    as_visitor = {"js": "() => stabletta.visitor", "trigger_mode": "multiple", "api_visibility": "private"}
    turn = getattr(hub, lane.name)(
        take_turn,
        visitor,
        step,
        concurrency_id=lane.name,
        concurrency_limit=lane.at_once,
        show_progress="minimal",
        show_progress_on=html(part("line"), elem_id=f"line-{lane.name}"),
        **as_visitor,
    )
    refused = turn.failure(refuse, visitor, queue=False, show_progress="hidden", **as_visitor)
    for ending in (turn.success, refused.then):
        in_browser(ending, f"() => {{ stabletta.leave({lane.name!r}); }}")

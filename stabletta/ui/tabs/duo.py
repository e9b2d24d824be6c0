"""The Duo tab: two models, and the temperatures that shift trust between them."""

from functools import partial
from typing import Any

import gradio as gr

from stabletta.duo.temperatures import Temperatures, duo_logits
from stabletta.errors import StablettaError
from stabletta.figures.duo import PLANE, confidence_by_severity, temperature_plane
from stabletta.markup import part
from stabletta.ui import controls
from stabletta.ui.answers import Answer, verdict
from stabletta.ui.chart import titled_chart
from stabletta.ui.controls import MODEL_WORK, REDRAW
from stabletta.ui.host import Host
from stabletta.ui.sidebar import NO_PHOTO, Sidebar
from stabletta.ui.visit import Visit
from stabletta.ui.work.pairing import Ladder, climb

_PRESETS = {"clean": "Clean", "mixed": "Mixed", "oracle": "Oracle", "network": "JointTempNet"}
_STAND_IN = "fog"


def build(host: Host, sidebar: Sidebar, tab: gr.Tab) -> None:
    if not host.pairs:
        controls.html(part("notice", "A duo needs two models, and this host offers one.", "calm"))
        return
    controls.heading(
        "Two models, one answer",
        "Each model's logits are divided by its temperature and then averaged: the hotter a model, the less it counts.",
    )
    answers = controls.html(part("notice", "Running both models…", "calm"), elem_id="duo-answers")
    with gr.Row():
        pairs = list(host.pairs)
        pair = gr.Dropdown(pairs, value=pairs[0], label="Pair", filterable=False, elem_id="pair")
        large = controls.slider(*PLANE, 1, "Large temperature", 0.01, elem_id="large-temperature")
        small = controls.slider(*PLANE, 1, "Small temperature", 0.01, elem_id="small-temperature")
    with gr.Row(elem_classes="buttons"):
        buttons = {name: gr.Button(label, size="sm", elem_id=f"preset-{name}") for name, label in _PRESETS.items()}
    controls.html(
        part(
            "note",
            "Clean was fitted on clean photos, and mixed also on four held-out corruptions. The oracle was fitted on "
            "the chosen corruption at severity 5. JointTempNet picks a pair for this very image.",
        )
    )
    with gr.Row(elem_id="duo-charts"):
        with gr.Column():
            plane = titled_chart(
                "Which class wins where", "Fainter means less sure. The ring is your pair.", elem_id="plane"
            )
        with gr.Column():
            curve = titled_chart(
                "How confidence changes with severity",
                "A cross marks an answer other than at severity 0.",
                elem_id="nerve",
            )

    @controls.telling_mistakes
    def run(visit: Visit, pair: str, large: float, small: float, progress: gr.Progress = controls.PROGRESS) -> Any:
        if visit.tab != "duo":
            return gr.skip()
        if visit.photo is None:
            visit.ladder = visit.paired = None
            return NO_PHOTO, None, None, gr.skip(), gr.skip()
        known = visit.ladder
        usual = known.corruption if known else _STAND_IN
        wanted = visit.photo, pair, visit.condition.corruption if visit.condition.severity else usual
        visit.paired = wanted
        if known is not None and (known.photo, known.pair, known.corruption) == wanted:
            return *redraw(visit, large, small), gr.skip(), gr.skip()
        controls.download(host, pair, progress)
        ladder = climb(host, *wanted)
        if visit.paired != wanted:
            return gr.skip()
        visit.ladder = ladder
        if known is not None and known.pair == pair:
            return *redraw(visit, large, small), gr.skip(), gr.skip()
        large, small = _preset(ladder.default, visit)
        return *redraw(visit, large, small), large, small

    drawn = [answers, plane, curve]
    work = run, [sidebar.visit, pair, large, small], [*drawn, large, small]
    settings = MODEL_WORK | {"show_progress": "minimal", "show_progress_on": answers}
    sidebar.serves(tab)(*work, **settings)
    pair.change(*work, **settings)
    gr.on([large.change, small.change], redraw, [sidebar.visit, large, small], drawn, **REDRAW)
    for name, button in buttons.items():
        # Only a queued event can show its error.
        button.click(
            controls.telling_mistakes(partial(_preset, name)), sidebar.visit, [large, small], **REDRAW | {"queue": True}
        )


def redraw(visit: Visit, large: float, small: float) -> Any:
    return (
        gr.skip() if visit.ladder is None else draw(visit.ladder, visit.condition.severity, Temperatures(large, small))
    )


def draw(ladder: Ladder, severity: int, chosen: Temperatures) -> tuple[Any, ...]:
    together = duo_logits(ladder.large, ladder.small, chosen)
    lines = {"large": ladder.large, "small": ladder.small, "duo": together}
    share = chosen.small / (chosen.large + chosen.small)
    notes = [f"{name}, plain" for name in ladder.pair.split(" + ", 1)] + [
        f"weights {share:.0%} large, {1 - share:.0%} small"
    ]
    columns = [
        Answer.of(role.capitalize(), role, logits[severity], ladder.names, note)
        for (role, logits), note in zip(lines.items(), notes, strict=True)
    ]
    page = part("notice", *verdict(columns)) + part("columns", columns)
    page += part("source", f"{ladder.pair} on {ladder.engine}")
    if ladder.default == "given":
        page += part("note", "No temperatures are fitted for this pair, so it starts at 1 and 1.")
    presets = ladder.presets(severity)
    active = [name for name, fit in presets.items() if _on_sliders(fit) == (chosen.large, chosen.small)]
    page += part("preset_style", [name for name in _PRESETS if name not in presets], active)
    marks = {label: presets.get(name) for name, label in _PRESETS.items()}
    plane = temperature_plane(ladder.large[severity], ladder.small[severity], chosen, marks, ladder.names)
    return page, plane.to_json(), confidence_by_severity(lines, ladder.corruption, ladder.names).to_json()


def _preset(name: str, visit: Visit) -> tuple[float, float]:
    if visit.ladder is None:
        raise StablettaError("The presets need both models' answers for a photo first.")
    presets = visit.ladder.presets(visit.condition.severity)
    if name not in presets:
        if name == "oracle" and not visit.condition.severity:
            raise StablettaError("The oracle belongs to a corruption: choose one first.")
        raise StablettaError(f"There are no {_PRESETS[name]} temperatures for this pair and photo.")
    return _on_sliders(presets[name])


def _on_sliders(fit: Temperatures) -> tuple[float, float]:
    large, small = (round(min(max(value, PLANE[0]), PLANE[1]), 2) for value in (fit.large, fit.small))
    return large, small

"""The Duo tab: two models, and the temperatures that shift trust between them."""

from collections.abc import Generator

import gradio as gr

from stabletta.core.choices import GATE
from stabletta.core.errors import StablettaError
from stabletta.core.text import counted
from stabletta.imaging.corruptions.catalogue import in_words
from stabletta.methods.view_stage.duo import BothModels
from stabletta.models.temperatures import HIGHEST, LOWEST, Temperatures, duo_logits
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.duo import PLANE, confidence_by_severity, temperature_plane
from stabletta.reporting.figures.style import colour_of
from stabletta.ui import pickers
from stabletta.ui.answers import Answer, Ranking, verdict
from stabletta.ui.contents import unreadable_files
from stabletta.ui.host import Host, Subject
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing, Shortcut, explained
from stabletta.ui.screen.form import Form, html
from stabletta.ui.screen.jobs import Jobs, Pending
from stabletta.ui.work.pairing import Gating, Pairing, SeverityLogits, run_gate, run_severities

_PRESETS = {"clean": "Clean", "mixed": "Mixed", "oracle": "Oracle", "network": "JointTempNet", GATE: "Gate"}
_OWN = "own"
_STAND_IN = "fog"
_ABOUT_PRESETS = (
    "Clean was fitted on clean photos, and mixed also on four held-out corruptions. The oracle was fitted on the "
    "chosen corruption at severity 5. JointTempNet picks a pair for this very image. The gate needs no fitting: it "
    "weighs the two on a set of photos, without labels."
)
_SET = pickers.Picker("set", "Drop photos like yours, for the gate", ("photo",), 64)


def build(form: Form, host: Host) -> None:
    about = (
        "Each model's logits are divided by its temperature and then averaged: the hotter a model, the less it counts."
    )
    heading = part("heading", "Two models, one answer", about)
    if not host.pairs:
        html(heading)
        form.region("status")
        return
    side, main = pickers.columns()
    with side:
        pickers.build_photo(form)
        pickers.build_settings(form, host, {pair: pair for pair in host.pairs}, next(iter(host.pairs)), "Pair")
        form.region("comparison")
    with main:
        html(heading)
        form.region("status")
        form.stored("preset")
        with gr.Row(elem_classes="sliders"):
            for role in ("large", "small"):
                label = f"{role.capitalize()} model's temperature"
                form.slider(role, label, *PLANE, 1, 0.01, limits=(LOWEST, HIGHEST), also={"preset": _OWN})
        form.region("presets")
        _SET.build(form)
        form.region("gate")
        with gr.Row(elem_classes="charts"):
            form.chart("plane")
            form.chart("severities")


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    if not host.pairs:
        how = "Its host can offer a second one with the same classes."
        yield "status", part("notice", f"A duo needs two models, and this app has one. {how}", "calm")
        return
    yield from pickers.draw_photo(choices, jobs)
    yield from pickers.draw_settings(host, choices)
    yield from pickers.draw_comparison(choices, jobs)
    preset, condition = choices["preset"], pickers.condition(choices)
    yield "presets", _preset_buttons(preset, set())
    corruption = choices["corruption"] if choices["corruption"] != pickers.CLEAN.corruption else _STAND_IN
    subject = pickers.subject(host, choices)
    logits = jobs.result(run_severities, Pairing(pickers.photo(choices), subject, corruption)).value
    presets, notes = logits.presets(condition.severity), ""
    if preset not in (*presets, GATE, _OWN):
        notes += part("notice", _lacking(preset, logits, condition.severity), "alert") if preset in _PRESETS else ""
        preset = logits.default
    if preset == GATE:
        presets[GATE] = yield from _draw_gate(choices, jobs, subject, logits.fixed)
    if preset != _OWN:
        for role, value in presets[preset].stored.items():
            choices[role] = round(value, 2)
    about = _ABOUT_PRESETS if logits.fits else "No temperatures are fitted for this pair, so the gate weighs it."
    yield "presets", _preset_buttons(preset, _PRESETS.keys() - {*presets, GATE}) + notes + part("note", about)
    titles = [host.title(name) for name in host.member_names(subject.name)]
    yield from _draw_answers(logits, titles, condition.severity, Temperatures(choices["large"], choices["small"]))


def _draw_gate(
    choices: Choices, jobs: Jobs, subject: Subject, fixed: Temperatures
) -> Generator[tuple[str, str], None, Temperatures]:
    """Say what the gate has found on the visitor's photos, or else on the examples, and return its temperatures."""
    yield "set", _SET.draw(choices, hint="" if choices["set"] else "Until then: the examples")
    try:
        photos = choices.files("set") or tuple(pickers.EXAMPLES.values())
        known = jobs.result(run_gate, Gating(photos, subject, pickers.condition(choices)), len(photos))
        if not known.is_final:
            raise known.problem or Pending(run_gate.doing, known.value.amount / len(photos))
    except (Pending, StablettaError) as reason:
        yield "gate", explained(reason)
        return fixed
    weighing, seen = known.value.window.weighing, len(photos) - len(known.value.unreadable)
    finding = f"Both have seen {counted(seen, 'photo')}. {weighing.in_words}"
    yield "gate", part("notice", finding, "calm") + unreadable_files(known.value.unreadable)
    return fixed if weighing.obstacle else weighing.temperatures


def _draw_answers(logits: SeverityLogits, titles: list[str], severity: int, chosen: Temperatures) -> Drawing:
    together = duo_logits(logits.large, logits.small, chosen)
    lines = {BothModels.name: together, "large": logits.large, "small": logits.small}
    share = chosen.small / (chosen.large + chosen.small)
    notes = [
        f"weights {100 * share:.1f}% large, {100 - 100 * share:.1f}% small",
        *(f"{title}, plain" for title in titles),
    ]
    answers = [
        Answer(role.capitalize(), colour_of(role), Ranking.of(values[severity], logits.names), note)
        for (role, values), note in zip(lines.items(), notes, strict=True)
    ]
    source = part("source", f"{' + '.join(titles)} on {logits.engine}.")
    cards = part("columns", answers, compared_with=answers[0].ranking)
    yield "status", part("notice", *verdict(answers, "The duo and its two models")) + cards + source
    marks = {title: logits.presets(severity).get(name) for name, title in _PRESETS.items()}
    plane = temperature_plane(logits.large[severity], logits.small[severity], chosen, marks, logits.names)
    is_beyond = not all(PLANE[0] <= value <= PLANE[1] for value in chosen.stored.values())
    about = "A stronger colour is a surer duo. The ring is your pair" + ", which lies beyond the edge" * is_beyond
    yield "plane", Chart("Which class wins where", plane, f"{about}.")
    curves = confidence_by_severity(lines, logits.corruption, logits.names)
    about = "✖ marks an answer other than the clean photo's."
    yield "severities", Chart("How confidence changes with severity", curves, about)


def _preset_buttons(active: str, lacking: set[str]) -> str:
    styles = dict.fromkeys(lacking, "lacking") | {active: "active"}
    buttons = [Shortcut(title, {"preset": name}, styles.get(name, "")) for name, title in _PRESETS.items()]
    return part("options", "Weights", buttons)


def _lacking(preset: str, logits: SeverityLogits, severity: int) -> str:
    if preset == "oracle" and not severity:
        return "The oracle belongs to a corruption: choose one first."
    under = f" under {in_words(logits.corruption)}" * (preset == "oracle")
    return f"This pair has no {_PRESETS[preset]} temperatures{under}, so its usual ones are shown."

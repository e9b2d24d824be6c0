"""Why votes disagree: three experts to edit, and the chance of a conflict."""

import gradio as gr
import torch

from stabletta.choices import VOTES
from stabletta.figures.conflict import conflict_curves
from stabletta.markup import part
from stabletta.ui import controls
from stabletta.ui.answers import verdict, vote_answer
from stabletta.ui.chart import chart
from stabletta.ui.controls import REDRAW
from stabletta.votes import vote

CLASSES = ("cat", "dog", "fox")
PRESETS: dict[str, list[float]] = {
    "All agree": [4, 2, 1, 3, 2, 0, 4, 1, 2],
    "One loud expert": [3, 2, 0, 3, 2, 0, 0, 8, 1],
    "A steady runner-up": [6, 5, 0, 0, 5, 6, 7, 5, 0],
    "Three different winners": [5, 4.5, 3, 5, 0, 4.5, -6, 7, 5],
}
_OPENING, _OPENING_K = "A steady runner-up", 1


def build() -> None:
    controls.heading(
        "Three experts, four ways to count",
        "An expert is one pass on one view. Move their logits until the votes differ, or try a case. "
        "The soft vote breaks a tied hard vote.",
    )
    with gr.Row(elem_classes="buttons"):
        buttons = {name: gr.Button(name, size="sm") for name in PRESETS}
    logits, opening = [], iter(PRESETS[_OPENING])
    with gr.Row(elem_id="toy-experts"):
        for expert in range(1, 4):
            with gr.Column(min_width=220), gr.Group():
                logits += [controls.slider(-10, 10, next(opening), f"Expert {expert}: {name}", 0.5) for name in CLASSES]
    k = controls.slider(1, 3, _OPENING_K, "Logits that NSS keeps (K)")
    result = controls.html(count(_OPENING_K, *PRESETS[_OPENING]), elem_id="toy-votes")
    gr.on([one.change for one in (k, *logits)], count, [k, *logits], result, **REDRAW)
    for name, button in buttons.items():
        button.click(PRESETS[name].copy, None, logits, **REDRAW)

    controls.heading(
        "The noisier the logits, the more often the logit and hard votes conflict",
        "Two classes with normal logits; the first has mean 1. Dots are 10,000 simulated votes. "
        "Lines are the paper's closed form, which holds for large N.",
    )
    with gr.Row():
        mean = controls.slider(0, 1, 0.95, "Mean logit of the second class", 0.01, elem_id="second-mean")
        n = controls.slider(1, 128, 32, "Experts (N)", elem_id="experts")
    curves = chart(conflicts(0.95, 32), elem_id="conflict")
    gr.on([mean.change, n.change], conflicts, [mean, n], curves, **REDRAW)


def conflicts(second_mean: float, n: int) -> str:
    return conflict_curves(second_mean, n).to_json()


def count(k: int, *values: float) -> str:
    logits = torch.tensor(values, dtype=torch.float32).view(3, 3)
    answers = [vote_answer(rule, vote(logits, rule, k), logits, CLASSES) for rule in VOTES]
    return part("notice", *verdict(answers)) + part("columns", answers)

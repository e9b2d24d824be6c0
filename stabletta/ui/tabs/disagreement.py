"""Why votes disagree: three experts to edit, and the chance of a conflict."""

from functools import lru_cache

import gradio as gr
import torch

from stabletta.core.choices import VOTES
from stabletta.methods.votes import vote
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.voting import conflict_curves
from stabletta.ui.answers import verdict, vote_answer
from stabletta.ui.host import Host
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing, Shortcut
from stabletta.ui.screen.form import Form, html
from stabletta.ui.screen.jobs import Jobs

CLASSES = ("cat", "dog", "fox")
PRESETS: dict[str, list[float]] = {
    "All agree": [4, 2, 1, 3, 2, 0, 4, 1, 2],
    "One loud expert": [3, 2, 0, 3, 2, 0, 0, 8, 1],
    "A steady runner-up": [6, 5, 0, 0, 5, 6, 7, 5, 0],
    "Three different winners": [5, 4.5, 3, 5, 0, 4.5, -6, 7, 5],
}
_LOGITS = [f"{name}{expert}" for expert in (1, 2, 3) for name in CLASSES]
_CASES = {title: dict(zip(_LOGITS, values, strict=True)) for title, values in PRESETS.items()}
_OPENING = _CASES["A steady runner-up"]
_curves = lru_cache(maxsize=64)(conflict_curves)


def build(form: Form, host: Host) -> None:
    about = "An expert is one pass on one view. Move their logits until the votes differ, or try a case."
    html(part("heading", "Three experts, four ways to count", about))
    form.region("cases")
    with gr.Row(elem_id="toy-experts"):
        for expert in (1, 2, 3):
            with gr.Column(min_width=220):
                for name in CLASSES:
                    key = f"{name}{expert}"
                    form.slider(key, f"Expert {expert}: {name}", -10, 10, _OPENING[key], 0.5)
    form.region("status")
    form.slider("k", "Logits that NSS keeps (K)", 1, len(CLASSES), 1)
    form.chart("conflict")
    with gr.Row(elem_classes="sliders"):
        form.slider("mean", "Mean logit of the second class", 0, 1, 0.95, 0.01)
        form.slider("n", "Experts (N)", 1, 128, 32)


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    logits = {name: choices[name] for name in _LOGITS}
    cases = [Shortcut(title, case, "active" * (case == logits)) for title, case in _CASES.items()]
    yield "cases", part("options", "", cases)
    experts = torch.tensor(list(logits.values()), dtype=torch.float64).view(-1, len(CLASSES))
    answers = [vote_answer(rule, vote(experts, rule, choices["k"]), experts, CLASSES) for rule in VOTES]
    yield "status", part("notice", *verdict(answers, "The four votes")) + part("columns", answers)
    title = "The noisier the logits, the more often the logit and hard votes conflict"
    about = (
        "Two classes with normal logits; the first has mean 1. Dots are 10,000 simulated votes. "
        "Lines are the paper's closed form, which holds for large N."
    )
    yield "conflict", Chart(title, _curves(choices["mean"], choices["n"]), about)

"""The first tab: one photo's answer, and below it StableTTA's views, their logits and the four votes."""

import math

import gradio as gr
import torch

from stabletta.core.choices import VOTES
from stabletta.core.errors import StablettaError
from stabletta.core.text import listing
from stabletta.methods.view_stage.auto import Auto
from stabletta.methods.view_stage.stable import Stable
from stabletta.methods.votes import running_vote, wins
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.voting import logit_map, settling
from stabletta.ui import pickers
from stabletta.ui.answers import VOTE_TITLES, Answer, Ranking, plain_answer, verdict, vote_answer
from stabletta.ui.host import Host, Subject
from stabletta.ui.markup import counted, part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Button, Drawing, explained
from stabletta.ui.screen.form import Form, html
from stabletta.ui.screen.jobs import Jobs, Pending
from stabletta.ui.work.recipes import RecipeTrial, try_recipe
from stabletta.ui.work.scene import Scene, partner_preview
from stabletta.ui.work.voting import MOST_VIEWS, Question, ViewLogits, gather

_PARTNER = pickers.Picker("partner", "Choose another partner", pickers.IMAGES)
_SMALL_KS = (1, 2, 3, 5, 10, 20)
# The partner's runners-up can take a vote too.
_PARTNERS_SHARE = 0.1
# With fewer, a photo may well show none of them.
_MANY_CLASSES = 1000


def build(form: Form, host: Host) -> None:
    side, main = pickers.columns()
    with side:
        pickers.build_photo(form)
        pickers.build_settings(form, host, pickers.model_options(host), host.models[0])
        form.region("comparison")
    with main:
        form.region("status")
        about = (
            "StableTTA mixes your photo with a partner photo N times, keeps each view's K largest logits and takes "
            "their mean (NSS). That shows how steady an answer is. It makes it more accurate only if the partner "
            "shows the same kind of thing."
        )
        html(part("section", "The paper's method: StableTTA and its four votes", about))
        with gr.Row(elem_classes="sliders"):
            form.slider("n", "Views (N)", 1, MOST_VIEWS, Stable.n)
            form.slider("k", "Logits kept in each view (K)", 1, 1000, Stable.k, ceiling=math.inf)
        with gr.Row(elem_classes="between"):
            _PARTNER.build(form)
            form.region("small-k")
        form.region("votes")  # Below the sliders, which must not move when a notice comes or goes.
        with gr.Row(elem_classes="charts"):
            form.region("heat", chart=True)
            form.region("curve", chart=True)
        form.region("views")
        form.region("pictures")


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    yield from pickers.draw_photo(choices, jobs)
    yield from pickers.draw_settings(host, choices)
    yield from pickers.draw_comparison(choices, jobs)
    yield "partner", _PARTNER.draw(choices)
    scene, subject = Scene(pickers.photo(choices), pickers.condition(choices)), pickers.subject(host, choices)
    try:
        partner, problem = next(iter(choices.files("partner")), None), ""
        if partner is not None:
            jobs.result(partner_preview, partner)
    except (Pending, StablettaError) as reason:  # The answer above the votes needs no partner.
        partner, problem = None, explained(reason)
    question = Question(scene, subject, partner)
    is_opening = question == Question(Scene(pickers.EXAMPLES[pickers.OPENING_PHOTO]), Subject(host.models[0]))
    n, k = choices["n"], choices["k"]
    views = jobs.result(gather, question, n, common=is_opening).value
    yield "status", _headline(host, jobs, question, views)
    if problem:
        yield "votes", problem
        return
    classes = len(views.names)
    yield "k", {"maximum": max(classes, Stable.k, k)}
    options = {str(one): one for one in _SMALL_KS if one < classes} | {"All": classes}
    buttons = [Button(title, {"k": one}, "active" * (one == min(k, classes))) for title, one in options.items()]
    yield "small-k", part("options", "K", buttons)
    partners = Ranking.of(views.partner_logits, views.names)
    yield "partner", _PARTNER.draw(choices, views.partner, f"The model calls it {partners.in_words}")
    yield "pictures", part("view_pictures", views.thumbnails)
    yield from _draw_votes(views, partners, n, k)


def _headline(host: Host, jobs: Jobs, question: Question, views: ViewLogits) -> str:
    method = views.auto_chain.methods[0]
    cost = f"{method.name}, {views.auto_passes:g} passes"
    auto = Answer(f"Our answer ({Auto.name})", method.name, Ranking.of(views.auto, views.names), cost)
    answers = [auto, plain_answer(views.plain, views.names)]
    title = host.title(question.subject.name)
    notes = [f"{method.name}: {method.summary[0].lower()}{method.summary[1:]}.", f"{title} on {views.engine}."]
    if host.recipe is not None and question.subject == Subject(host.models[0]):
        trial = RecipeTrial(question.scene, host.recipes_subject, host.recipe)
        answers[0] = jobs.result(try_recipe, trial).value[1]
        notes[:1] = host.recipe.steps
    if len(views.names) < _MANY_CLASSES:
        notes.append(f"It chooses among only these {len(views.names)} classes: {listing(views.names, 8)}.")
    return part("headline", views.seen, answers) + part("source", " ".join(notes))


def _draw_votes(views: ViewLogits, partners: Ranking, n: int, k: int) -> Drawing:
    names, experts = views.names, views.experts[:n]
    running = {rule: running_vote(experts, rule, k) for rule in VOTES} if len(experts) else {}
    answers = [vote_answer(rule, running[rule][-1] if running else None, experts, names) for rule in VOTES]
    stable, plain = answers[-1].ranking, Ranking.of(views.plain, names)
    if len(experts) < n:
        summary = part("pending", f"{len(experts)} of {n} views…", len(experts) / n)
    else:
        told, tone = verdict(answers)
        summary = part("notice", f"{counted(n, 'view')}, K = {min(k, len(names))}. {told}", tone)
        borrowed = {index for index, _, share in partners.top if share >= _PARTNERS_SHARE} | {*partners.winners}
        if stable.winners[0] in borrowed - {*plain.winners}:
            warning = f"StableTTA's answer, {stable.in_words}, comes from the partner photo and not from yours."
            summary += part("notice", f"{warning} Go by the answer above, or choose another partner.", "alert")
    yield "votes", summary + part("columns", answers, compared_with=stable)
    shares, winners = (values.tolist() for values in experts.softmax(-1).max(-1))
    each = [(names[at], share, at not in stable.winners) for at, share in zip(winners, shares, strict=True)]
    about = "Each is your photo blended with the partner, or with a window of the partner pasted in."
    yield "views", part("heading", "Each view votes", about) + part("views", each, n)
    if running:
        about = "Deeper purple is larger; grey is outside that view's top K."
        yield "heat", Chart("Which logits NSS keeps", logit_map(experts, k, names), about)
        support = {rule: one.exp() for rule, one in running.items()}
        support["hard"] = wins(experts).cumsum(0) / torch.arange(1, len(experts) + 1)[:, None]
        curves = {VOTE_TITLES[rule]: (rule, support[rule], running[rule].argmax(-1)) for rule in VOTES}
        about = "For the hard vote, its share of the views. ✖ is another winner."
        yield "curve", Chart("How each vote settles", settling(curves, views.plain, names), about)

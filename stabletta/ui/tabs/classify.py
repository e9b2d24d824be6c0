"""The first tab: one photo's answer, and below it StableTTA's views, their logits and the four votes."""

from collections.abc import Sequence

import gradio as gr
import torch

from stabletta.core.choices import VOTES
from stabletta.core.errors import StablettaError
from stabletta.core.text import counted, listing
from stabletta.methods.view_stage.auto import Auto
from stabletta.methods.view_stage.stable import Stable
from stabletta.methods.votes import kept_by_nss, running_vote, wins
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.style import colour_of
from stabletta.reporting.figures.voting import settling
from stabletta.ui import pickers
from stabletta.ui.answers import VOTE_TITLES, Answer, Ranking, plain_answer, verdict, vote_answer
from stabletta.ui.host import Host, Subject
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing, Shortcut, explained
from stabletta.ui.screen.form import Form, html
from stabletta.ui.screen.jobs import Jobs, Known, Pending
from stabletta.ui.work.recipes import RecipeTrial, try_recipe
from stabletta.ui.work.scene import Scene, partner_preview
from stabletta.ui.work.voting import MOST_VIEWS, Question, ViewLogits, gather

_PARTNER = pickers.Picker("partner", "Choose another partner", ("photo",))
_SMALL_KS = (1, 2, 3, 5, 10, 20)
# The partner's runners-up can take a vote too.
_PARTNERS_SHARE = 0.1
# With fewer, a photo may well show none of them.
_MANY_CLASSES = 1000
_CLASSES_MAPPED = 10
_MOST_CLASSES = 10**6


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
            form.stored("classes", _MANY_CLASSES)
            form.slider("k", "Logits kept in each view (K)", 1, 1000, Stable.k, limits=(1, _MOST_CLASSES))
        with gr.Row(elem_classes="between"):
            _PARTNER.build(form)
            form.region("small-k")
        form.region("votes")  # Below the sliders, which must not move when a notice comes or goes.
        with gr.Row(elem_classes="charts"):
            form.region("heat")
            form.chart("curve")
        form.region("views")
        form.region("pictures")


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    yield from pickers.draw_photo(choices, jobs)
    yield from pickers.draw_settings(host, choices)
    yield from pickers.draw_comparison(choices, jobs)
    yield "partner", _PARTNER.draw(choices)
    yield from _draw_k(choices)
    scene, subject = Scene(pickers.photo(choices), pickers.condition(choices)), pickers.subject(host, choices)
    try:
        partner, problem = next(iter(choices.files("partner")), None), ""
        if partner is not None:
            jobs.result(partner_preview, partner)
    except (Pending, StablettaError) as reason:  # The answer above the votes needs no partner.
        partner, problem = None, explained(reason)
    question = Question(scene, subject, partner)
    is_opening = question == Question(Scene(pickers.EXAMPLES[pickers.OPENING_PHOTO]), Subject(host.models[0]))
    known = jobs.result(gather, question, choices["n"], common=is_opening)
    views, classes = known.value, len(known.value.names)
    choices["classes"], k = classes, min(choices["k"], classes)
    yield from _draw_k(choices)
    ours, notes = _our_answer(host, jobs, question, views)
    yield "status", part("headline", views.seen, [ours, plain_answer(views.plain, views.names)]) + part("source", notes)
    if problem:
        yield "votes", problem
        return
    options = {str(one): one for one in _SMALL_KS if one < classes} | {"All": classes}
    buttons = [Shortcut(title, {"k": one}, "active" * (one == k)) for title, one in options.items()]
    yield "small-k", part("options", "K", buttons)
    partners = Ranking.of(views.partner_logits, views.names)
    yield "partner", _PARTNER.draw(choices, views.partner, f"The model calls it {partners.in_words}")
    yield "pictures", part("view_pictures", views.thumbnails)
    yield from _draw_votes(known, ours.ranking, partners, choices["n"], k)


def _draw_k(choices: Choices) -> Drawing:
    """Show K within the classes of the last answer. What was chosen comes back with a model that has more."""
    classes = max(2, choices["classes"])
    yield "k", {"maximum": classes, "value": min(choices["k"], classes)}


def _our_answer(host: Host, jobs: Jobs, question: Question, views: ViewLogits) -> tuple[Answer, str]:
    """Return the answer that leads the tab, and the small print that says how it came about."""
    method = views.auto_chain.methods[0]
    cost = f"{method.name}, {views.auto_passes:g} passes"
    answer = Answer(f"Our answer ({Auto.name})", colour_of(method.name), Ranking.of(views.auto, views.names), cost)
    title = host.title(question.subject.name)
    notes = [f"{method.name}: {method.summary[0].lower()}{method.summary[1:]}.", f"{title} on {views.engine}."]
    if host.recipe is not None and question.subject == Subject(host.models[0]):
        trial = RecipeTrial(question.scene, host.recipes_subject, host.recipe)
        answer = jobs.result(try_recipe, trial).value
        notes[:1] = host.recipe.steps
    if answer.ranking.winners != Ranking.of(views.plain, views.names).winners:
        notes.insert(0, "The two answers differ, which is a sign that the model finds this photo hard.")
    if len(views.names) < _MANY_CLASSES:
        notes.append(f"It chooses among only these {len(views.names)} classes: {listing(views.names, 8)}.")
    return answer, " ".join(notes)


def _draw_votes(known: Known[ViewLogits], ours: Ranking, partners: Ranking, n: int, k: int) -> Drawing:
    views = known.value
    names, experts = views.names, views.experts[:n]
    running = {rule: running_vote(experts, rule, k) for rule in VOTES} if len(experts) else {}
    answers = [vote_answer(rule, running[rule][-1] if running else None, experts, names) for rule in VOTES]
    stable = answers[-1].ranking
    if known.is_final:
        summary = part("notice", *verdict(answers, f"The four votes on {counted(n, 'mixed view')}"))
        summary += _which_to_trust(stable, ours, partners)
    else:
        summary = explained(known.problem or Pending(f"{len(experts)} of {n} views…", len(experts) / n))
    yield "votes", summary + part("columns", answers, compared_with=ours)
    shares, winners = (values.tolist() for values in experts.softmax(-1).max(-1))
    each = [(names[at], share, at not in ours.winners) for at, share in zip(winners, shares, strict=True)]
    about = (
        "Each is your photo blended with the partner, or with a window of the partner pasted in. "
        f"A view differs if its top class is not our answer, {ours.in_words}."
    )
    yield "views", part("heading", "Each view votes", about) + part("views", each, n)
    if running:
        about = "Stronger purple is larger; grey is outside that view's top K."
        yield "heat", part("heading", "Which logits NSS keeps", about) + _logit_map(experts, k, names)
        support = {rule: one.exp() for rule, one in running.items()}
        support["hard"] = wins(experts).cumsum(0) / torch.arange(1, len(experts) + 1)[:, None]
        curves = {VOTE_TITLES[rule]: (rule, support[rule], running[rule].argmax(-1)) for rule in VOTES}
        about = "For the hard vote, its share of the views. ✖ is another winner."
        yield "curve", Chart("How each vote settles", settling(curves, views.plain, names), about)


def _logit_map(experts: torch.Tensor, k: int, names: Sequence[str]) -> str:
    """Map the leading classes' logits in each view. It is plain HTML, since Plotly's heat map is slow for a slider."""
    leading = experts.softmax(-1).mean(0).topk(min(_CLASSES_MAPPED, len(names))).indices
    logits, kept = experts[:, leading].T, kept_by_nss(experts, k)[:, leading].T
    strengths = (logits - logits.min()) / (logits.max() - logits.min()).clamp(min=1e-6)
    opacities = (0.25 + 0.75 * strengths) * kept
    cells = torch.stack([logits, opacities], -1).double().round(decimals=2).tolist()
    return part("logit_map", list(zip((names[at] for at in leading.tolist()), cells, strict=True)), len(experts))


def _which_to_trust(stable: Ranking, ours: Ranking, partners: Ranking) -> str:
    """Return a notice if StableTTA's answer is not the one at the top of the tab."""
    if stable.winners[0] in ours.winners:
        return ""
    borrowed = {index for index, _, share in partners.top if share >= _PARTNERS_SHARE} | {*partners.winners}
    cause = "comes from the partner photo" if stable.winners[0] in borrowed else "is for a mixture of two photos"
    advice = f"Go by our answer above, {ours.in_words}, which is for your photo alone."
    return part("notice", f"{advice} StableTTA's answer, {stable.in_words}, {cause}.", "alert")

"""The first tab: one photo, its views, their logits and the four votes."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.choices import VOTES
from stabletta.errors import StablettaError
from stabletta.figures.voting import logit_map, settling
from stabletta.markup import part
from stabletta.ui import controls
from stabletta.ui.answers import VOTE_TITLES, Answer, verdict, vote_answer
from stabletta.ui.chart import titled_chart
from stabletta.ui.controls import MODEL_WORK, REDRAW
from stabletta.ui.host import Host, title
from stabletta.ui.sidebar import NO_PHOTO, OPENING_PHOTO, Sidebar
from stabletta.ui.visit import Visit
from stabletta.ui.work.scene import Scene
from stabletta.ui.work.voting import MOST_VIEWS, Ballots, Question, gather
from stabletta.votes import running_vote

_END_K_AT_ALL_CLASSES = "(classes, k) => ({__type__: 'update', maximum: classes, value: Math.min(k, classes)})"
_LESSON = (
    "StableTTA votes over N views, each a mix of your photo and a partner photo. An unrelated partner shows how steady "
    "the answer is, but does not make it more accurate: that takes a partner that shows the same kind of thing."
)


class ClassifyTab:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._opening: Ballots | None = None

    def build(self, sidebar: Sidebar, tab: gr.Tab) -> None:
        answer = controls.html(part("notice", "Classifying…", "calm"), elem_id="answer")
        controls.html(part("lesson", _LESSON))
        with gr.Row():
            n = controls.slider(1, MOST_VIEWS, Visit.n, "Views (N)", elem_id="n")
            k = controls.slider(1, 1000, Visit.k, "Logits kept in each view (K)", ceiling=math.inf, elem_id="k")
        classes, call_for_views = gr.Number(1000, visible="hidden"), gr.Number(0, visible="hidden")
        with gr.Accordion("Change the model or the partner", open=False):
            model = gr.Dropdown(
                self._host.model_choices, value=self._host.models[0], label="Model", filterable=False, elem_id="model"
            )
            controls.html(part("note", "Try a second photo of the same thing as the partner."))
            partner = controls.image_input(label="Your own partner", height=200, elem_id="partner")
        with gr.Column(elem_id="ballots"):
            controls.heading(
                "Four ways to count the same views",
                "StableTTA's way is NSS: it keeps each view's K largest logits, flattens the rest and takes the mean.",
            )
            votes = controls.html(elem_id="votes")
            controls.heading(
                "Each view votes",
                "Each is the photo blended with a partner photo, or with a window of the partner pasted in.",
            )
            gallery, pictures = controls.html(elem_id="views"), controls.html(elem_classes="unseen")
            with gr.Row():
                with gr.Column():
                    heat = titled_chart(
                        "Which logits NSS keeps",
                        "Deeper purple is larger; grey is outside that view's top K.",
                        elem_id="heat",
                    )
                with gr.Column():
                    curve = titled_chart(
                        "How each vote settles", "A cross marks where a vote has another winner.", elem_id="curve"
                    )

        drawn = [answer, votes, gallery, heat, curve]
        work = self.classify, [sidebar.visit, model, partner, n, k], [*drawn, pictures, classes]
        settings = MODEL_WORK | {"show_progress": "minimal", "show_progress_on": answer}
        computing = [
            *sidebar.serves(tab)(*work, **settings),
            gr.on([model.change, partner.change], *work, **settings),
            call_for_views.change(self.add_views, [sidebar.visit, n], [*drawn, pictures, classes], **MODEL_WORK),
        ]
        gr.on([n.change, k.change], redraw, [sidebar.visit, n, k], [*drawn, call_for_views], **REDRAW)
        # A streamed drawing and a slider's can arrive in either order, so one more is made at the end.
        for event in computing:
            event.then(settle, [sidebar.visit, n, k], drawn, **REDRAW)
        classes.change(None, [classes, k], k, js=_END_K_AT_ALL_CLASSES, api_visibility="private")

    @controls.telling_mistakes
    def classify(
        self, visit: Visit, model: str, partner: str | None, n: int, k: int, progress: gr.Progress = controls.PROGRESS
    ) -> Iterator[Any]:
        if visit.tab != "classify":
            return
        if visit.photo is None:
            visit.ballots = visit.asked = None
            yield _only(NO_PHOTO)
            return
        question = Question(Scene(visit.photo, visit.condition), model, Path(partner) if partner else None)
        if visit.ballots is None:
            visit.n, visit.k = n, k
        if visit.asked != question:
            # Older work must stop now, or its ballots could land during the download and pass for these.
            visit.asked = None
        if visit.ballots is None or visit.ballots.question != question:
            visit.ballots = self._opening if self._opening and self._opening.question == question else None
        try:
            if visit.ballots is None:
                controls.download(self._host, model, progress)
            else:
                yield _draw_all(visit, visit.ballots)
            yield from self._fill(visit, question)
        except StablettaError as error:
            # The earlier answer must go. The toast stays too, since on a phone the partner is set far below.
            yield _only(part("notice", str(error), "problem"))
            raise

    @controls.telling_mistakes
    def add_views(self, visit: Visit, n: int) -> Iterator[Any]:
        if visit.ballots is not None and len(visit.ballots.experts) < n:
            visit.n = n
            yield from self._fill(visit, visit.ballots.question)

    def _fill(self, visit: Visit, question: Question) -> Iterator[Any]:
        """Only one request of a visitor computes at a time, so no view is computed twice."""
        if visit.asked == question:
            return
        visit.asked = question
        if visit.ballots is not None and visit.ballots.question != question:
            visit.ballots = None
        try:
            while visit.ballots is None or not visit.ballots.covers(visit.n):
                known = visit.ballots
                for ballots in gather(self._host, question, visit.n, known):
                    if visit.asked != question or Scene(visit.photo or Path(), visit.condition) != question.scene:
                        return
                    visit.ballots = ballots
                    yield _draw_all(visit, ballots)
                    if visit.asked != question:
                        return
            if question == Question(Scene(OPENING_PHOTO), self._host.models[0]):
                self._opening = visit.ballots
        finally:
            if visit.asked == question:
                visit.asked = None


def redraw(visit: Visit, n: int, k: int) -> Any:
    """From stored logits alone. The last value changes only if views are lacking, which spares the page a request."""
    visit.n, visit.k = n, k
    if visit.ballots is None:
        # After a long pause the server has forgotten the photo that the page still shows.
        return gr.skip() if visit.photo else (NO_PHOTO, "", "", None, None, gr.skip())
    return *draw(visit.ballots, n, k), time.time() if len(visit.ballots.experts) < n else gr.skip()


def settle(visit: Visit, n: int, k: int) -> Any:
    streamed, visit.streamed = visit.streamed, False
    return draw(visit.ballots, n, k) if streamed and visit.ballots else gr.skip()


def draw(ballots: Ballots, n: int, k: int) -> tuple[Any, ...]:
    names, experts = ballots.names, ballots.experts[:n]
    running = {rule: running_vote(experts, rule, k) for rule in VOTES} if len(experts) else {}
    final = {rule: running[rule][-1] if running else None for rule in VOTES}
    plain = Answer.of("Plain", "plain", ballots.plain, names, "one pass, no views")
    progress = (
        f"{len(experts)} of {n} views…" if len(experts) < n else f"{n} view{'s' * (n > 1)}, K = {min(k, len(names))}"
    )
    stable = Answer.of("StableTTA", "stable", final["nss"], names, progress)
    scales = Answer.of("Scales", "scales", ballots.scales, names, "4 passes; measured best on single photos")
    source = f"{title(ballots.question.model)} on {ballots.engine}"
    headline = part("headline", ballots.seen, [plain, stable, scales]) + part("source", source)
    columns = [plain, *(vote_answer(rule, final[rule], experts, names) for rule in VOTES)]
    if not running:
        return headline, part("columns", columns), part("views", [], n), None, None
    shares, winners = experts.softmax(-1).max(-1)
    views = [
        (names[index], share, index != stable.winner)
        for index, share in zip(winners.tolist(), shares.tolist(), strict=True)
    ]
    votes = part("notice", *verdict(columns)) + part("columns", columns)
    curves = {VOTE_TITLES[rule]: (rule, running[rule]) for rule in VOTES}
    return (
        headline,
        votes,
        part("views", views, n),
        logit_map(experts, k, names).to_json(),
        settling(curves, ballots.plain, names).to_json(),
    )


def _only(notice: str) -> tuple[Any, ...]:
    return notice, "", "", None, None, "", gr.skip()


def _draw_all(visit: Visit, ballots: Ballots) -> tuple[Any, ...]:
    """The thumbnails travel as a style sheet of their own, so that a redraw need not send them again."""
    visit.streamed = True
    return (
        *draw(ballots, visit.n, visit.k),
        part("view_pictures", ballots.thumbnails, ballots.partner),
        len(ballots.names),
    )

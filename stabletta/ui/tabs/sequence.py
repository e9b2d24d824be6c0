"""The Sequence tab: a burst or a clip under plain, StableTTA and `coherent`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.data.conditions import CLEAN
from stabletta.errors import StablettaError
from stabletta.evaluation.tables import TextTable
from stabletta.figures.timeline import class_colours, timeline
from stabletta.markup import part
from stabletta.ui import controls
from stabletta.ui.chart import titled_chart
from stabletta.ui.controls import LONG_WORK
from stabletta.ui.host import Host, title
from stabletta.ui.sidebar import Sidebar
from stabletta.ui.visit import Visit
from stabletta.ui.work.filming import MOST_FRAMES, Film, screen

_TITLES = {"plain": "Plain", "stable": "StableTTA", "coherent": "Coherent"}


def build(host: Host, sidebar: Sidebar, tab: gr.Tab) -> None:
    controls.heading(
        "Neighbouring frames help each other",
        "Coherent finds which neighbours show the same thing and pools their evidence, in one pass per frame. "
        "StableTTA mixes each frame with the others in its batch of 16, in N passes.",
    )
    uploads = gr.File(
        label=f"Photos (by name), a video or a GIF: up to {MOST_FRAMES} frames",
        file_count="multiple",
        height=130,
        elem_id="clip",
    )
    status = controls.html(part("notice", "Classifying the example clip…", "calm"), elem_id="film-status")
    strip = controls.html(elem_id="film")
    chart = titled_chart(
        "Fewer changes of colour mean less flicker",
        "Each colour is a class, and each bar's height its confidence. Dashed lines part Coherent's segments, and a "
        "frame is overruled where Coherent changed Plain's answer.",
        elem_id="timeline",
    )
    tables = controls.html(elem_id="film-tables")
    with gr.Accordion("Model and sampling", open=False):
        with gr.Row():
            model = gr.Dropdown(host.model_choices, value=host.lightest, label="Model", filterable=False)
            n = controls.slider(1, 32, 8, "StableTTA's views (N)")
            fps = controls.slider(0.5, 30, 4, "Frames a second from a clip", 0.5)
        by_time = gr.Checkbox(False, label="Order photos by capture time, not by name")

    @controls.telling_mistakes
    def run(visit: Visit, files: Sequence[str] | None, model: str, n: int, fps: float, by_time: bool) -> Iterator[Any]:
        request = [Path(file) for file in files or ()], model, visit.condition, fps, n, by_time
        if visit.tab != "sequence" or visit.screened == request:
            return
        visit.screened = request
        yield part("notice", "Reading the frames…", "calm"), "", None, ""
        origin = "your upload" if files else "an example that pans over four photos, with passing corruption"
        origin += "" if visit.condition == CLEAN else f", under {visit.condition.in_words}"
        try:
            host.download(model, lambda *_: None)
            for film in screen(host, *request):
                if visit.screened != request:
                    return
                yield draw(film, f"{origin} · {title(model)} on {film.engine}")
        except StablettaError as error:
            yield part("notice", str(error), "problem"), "", None, ""

    work = run, [sidebar.visit, uploads, model, n, fps, by_time], [status, strip, chart, tables]
    settings = LONG_WORK | {"trigger_mode": "multiple"}
    sidebar.serves(tab)(*work, **settings)
    gr.on([uploads.change, model.change, n.change, fps.change, by_time.change], *work, **settings)


def draw(film: Film, origin: str) -> tuple[Any, ...]:
    count, names = len(film.thumbnails), film.names
    tracks = {method: film.tracks[method] for method in _TITLES}
    winners = {method: track.log_probabilities.argmax(-1).tolist() for method, track in tracks.items()}
    smooth, colours = winners["coherent"], class_colours(winners["coherent"], winners["plain"])
    starts = [at for at in range(count) if at == 0 or smooth[at] != smooth[at - 1]]
    overruled = [own != told for own, told in zip(winners["plain"], smooth, strict=True)]

    done = len(winners["stable"])
    progress = "" if done == count else f" StableTTA is at frame {done}…"
    status = part("notice", f"{count} frame{'s' * (count > 1)} of {origin}.{progress}", "calm")
    status += "".join(part("notice", problem, "problem") for problem in film.problems[:5])
    frames = [
        {
            "source": film.thumbnails[at],
            "starts": at in starts[1:],
            "overruled": overruled[at],
            "answers": [(names[row[at]], colours[row[at]]) if at < len(row) else None for row in winners.values()],
        }
        for at in range(count)
    ]
    costs = [
        [
            _TITLES[method],
            f"{track.passes * len(winners[method]):,}",
            f"{track.seconds:.1f}",
            str(sum(one != other for one, other in zip(winners[method], winners[method][1:], strict=False))),
        ]
        if len(winners[method]) == count
        else [_TITLES[method], "…", "…", "…"]
        for method, track in tracks.items()
    ]
    segments = [
        [names[smooth[start]], f"{start + 1}–{end}" if end > start + 1 else str(end), str(sum(overruled[start:end]))]
        for start, end in zip(starts, [*starts[1:], count], strict=True)
    ]
    tables = [
        TextTable("What each method cost", ["Method", "Forward passes", "Seconds", "Changes of answer"], costs),
        TextTable("Coherent's segments", ["Class", "Frames", "Overruled"], segments),
    ]
    rows = {_TITLES[method]: track.log_probabilities for method, track in tracks.items()}
    return (
        status,
        part("film", frames, list(_TITLES.values())),
        timeline(rows, starts[1:], colours, names).to_json(),
        part("tables", tables),
    )

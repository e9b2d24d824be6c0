"""The Sequence tab: what a burst or a clip shows, and when."""

import io
from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import fmean
from typing import Any

import gradio as gr

from stabletta.core.records import write_csv
from stabletta.core.text import listing
from stabletta.imaging.conditions import CLEAN
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.view_stage.stable import Stable
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.timeline import class_colours, timeline
from stabletta.reporting.tables import TextTable
from stabletta.ui import pickers
from stabletta.ui.host import Host
from stabletta.ui.markup import counted, download, part
from stabletta.ui.refusals import in_app_terms
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing
from stabletta.ui.screen.form import Form, html
from stabletta.ui.screen.jobs import Jobs
from stabletta.ui.work.sequences import BATCH, MOST_FRAMES, Footage, Place, SequenceResult, classify_sequence
from stabletta.video.reading import VIDEO_SUFFIXES

_KINDS = ",".join([pickers.IMAGES, "video/*", *sorted(VIDEO_SUFFIXES)])
_FILES = pickers.Picker("files", "Drop a video, a GIF or photos", _KINDS, MOST_FRAMES)


def build(form: Form, host: Host) -> None:
    side, main = pickers.columns()
    with side:
        _FILES.build(form)
        pickers.build_settings(form, host, pickers.model_options(host), host.lightest)
        with gr.Accordion("Sampling", open=False):
            form.slider("fps", "Frames a second", 0.5, 30, 4, 0.5)
            form.slider("n", "StableTTA's views (N)", 1, 32, 8)
            form.checkbox("by_time", "Order photos by capture time, not by name")
    with main:
        about = (
            f"{Coherent.summary}. That is {Coherent.name}, in one pass a frame. For comparison, {Stable.name} "
            f"(StableTTA) mixes each frame with its batch of {BATCH}."
        )
        html(part("heading", "Neighbouring frames help each other", about))
        for name in ("status", "frames"):
            form.region(name)
        form.region("timeline", chart=True)
        form.region("tables")


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    limits = f"Up to {MOST_FRAMES} photos, or {_FILES.megabytes} MB"
    yield "files", _FILES.draw(choices, hint="" if choices["files"] else limits)
    yield from pickers.draw_settings(host, choices)
    settings = pickers.condition(choices), choices["fps"], choices["by_time"], choices["n"]
    footage = Footage(_FILES.files(choices), pickers.subject(host, choices), *settings)
    known = jobs.result(classify_sequence, footage)
    result, places, names = known.value, known.value.places, known.value.names
    runs = groupby(range(len(places)), lambda at: (_clip(places[at]), result.pooled.classes[at]))
    segments = [list(frames) for _, frames in runs]
    status = part("conclusion", _finding(result, segments), _conditions(host, footage, result))
    status += "".join(part("notice", in_app_terms(problem), "alert") for problem in result.problems[:5])
    if known.is_final:
        status += download("Download as CSV", "sequence.csv", _as_csv(result))
    else:
        done = len(result.stable.classes)
        status += part("pending", f"StableTTA is at frame {done} of {len(places)}…", done / len(places))
    yield "status", status
    colours, tracks = class_colours(result.pooled.classes, result.plain.classes), result.tracks
    cuts = [at for at in range(1, len(places)) if places[at].shot != places[at - 1].shot]
    frames = [
        {
            "source": result.thumbnails[at],
            "caption": _when(place),
            "starts": at in cuts,
            "overruled": result.plain.classes[at] != result.pooled.classes[at],
            "answers": [
                [(names[one], colours[one]) for one in track.classes[at : at + 1]] for track in tracks.values()
            ],
        }
        for at, place in enumerate(places)
    ]
    yield "frames", part("frames", frames, list(tracks))
    rows = {name: (track.classes, track.confidences) for name, track in tracks.items()}
    about = "Each colour is a class, and each bar's height its confidence."
    if cuts:
        about += " Dashed lines part the shots."
    figure = timeline(rows, [_when(place) for place in places], cuts, colours, names)
    yield "timeline", Chart("Fewer changes of colour mean less flicker", figure, about)
    yield "tables", part("table", _segments(result, segments)) + part("table", _costs(result))


def _finding(result: SequenceResult, segments: Sequence[Sequence[int]]) -> str:
    found = [result.names[index] for index, _ in groupby(result.pooled.classes[frames[0]] for frames in segments)]
    if len(found) == 1:
        return f"The model sees {found[0]} throughout."
    if len(found) <= 5:
        return f"The model sees {', then '.join(found)}."
    return f"The model sees {listing(list(dict.fromkeys(found)), 5)}."


def _conditions(host: Host, footage: Footage, result: SequenceResult) -> list[str]:
    places = result.places
    clips = list(filter(None, dict.fromkeys(map(_clip, places))))
    photos = sum(place.seconds is None for place in places)
    origin = listing([counted(photos, "photo")] * bool(photos) + clips, 3) if footage.files else "the example clip"
    shots = f" in {counted(len({place.shot for place in places}), 'shot')}" * bool(clips)
    corrupted = f", under {footage.condition.in_words}" * (footage.condition != CLEAN)
    model = f"{host.title(footage.subject.name)} on {result.engine}"
    lines = [f"{counted(len(places), 'frame')}{shots} from {origin}{corrupted} · {model}."]
    if result.fps < footage.fps:
        lines.append(f"To fit {MOST_FRAMES} frames, one was taken every {1 / result.fps:.2g} s.")
    return lines


def _clip(place: Place) -> str:
    return "" if place.seconds is None else place.file


def _when(place: Place) -> str:
    return place.file if place.seconds is None else f"{int(place.seconds // 60)}:{place.seconds % 60:04.1f}"


def _segments(result: SequenceResult, segments: Sequence[Sequence[int]]) -> TextTable:
    places, pooled = result.places, result.pooled
    several_clips = len(set(map(_clip, places))) > 1
    rows = []
    for frames in segments:
        first, last = places[frames[0]], places[frames[-1]]
        span = " – ".join(dict.fromkeys([_when(first), _when(last)]))
        if several_clips and first.seconds is not None:
            span = f"{first.file} {span}"
        overruled = sum(pooled.classes[at] != result.plain.classes[at] for at in frames)
        confidence = fmean(pooled.confidences[at] for at in frames)
        name = result.names[pooled.classes[frames[0]]]
        rows.append([name, span, str(len(frames)), f"{confidence:.0%}", str(overruled)])
    notes = {"Overruled": "frames whose plain answer their neighbours changed"}
    return TextTable("What it sees, and when", ["Class", "When", "Frames", "Confidence", "Overruled"], rows, 2, notes)


def _costs(result: SequenceResult) -> TextTable:
    rows = [
        [name, f"{track.passes:,.0f}", str(sum(a != b for a, b in pairwise(track.classes)))]
        if len(track.classes) == len(result.places)
        else [name, "…", "…"]
        for name, track in result.tracks.items()
    ]
    notes = {"Changes": "frames whose answer differs from the frame before"}
    return TextTable("What each method cost", ["Method", "Forward passes", "Changes"], rows, notes=notes)


def _as_csv(result: SequenceResult) -> bytes:
    records, file = [], io.StringIO()
    for at, place in enumerate(result.places):
        record: dict[str, Any] = {"file": place.file, "time": place.seconds, "shot": place.shot}
        for prefix, track in (("", result.pooled), ("plain_", result.plain), ("stable_", result.stable)):
            record[f"{prefix}label"] = result.names[track.classes[at]]
            record[f"{prefix}confidence"] = round(track.confidences[at], 4)
        records.append(record)
    write_csv(file, records)
    # Excel needs the byte order mark to read accents.
    return file.getvalue().encode("utf-8-sig")

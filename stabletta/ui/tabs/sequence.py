"""The Sequence tab: what a burst or a clip shows, and when."""

import io
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby, pairwise
from statistics import fmean
from typing import Any

import gradio as gr

from stabletta.core.records import write_csv
from stabletta.core.text import counted, listing
from stabletta.imaging.conditions import CLEAN
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.view_stage.stable import Stable
from stabletta.reporting.charts import Chart
from stabletta.reporting.figures.timeline import class_colours, timeline
from stabletta.reporting.tables import TextTable
from stabletta.ui import pickers
from stabletta.ui.host import Host
from stabletta.ui.markup import download, part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing, explained, left_out
from stabletta.ui.screen.form import Form, html
from stabletta.ui.screen.jobs import Jobs, Pending
from stabletta.ui.work.footage import MOST_FRAMES, Footage, Place, Reel
from stabletta.ui.work.sequences import BATCH, Answers, Screening, SequenceResult, classify_sequence

Segments = Sequence[Sequence[int]]
"""Runs of frames from one source that have the same answer."""

_FILES = pickers.Picker("files", "Drop a video, a GIF or photos", ("photo", "video"), MOST_FRAMES)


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
            f"{Coherent.summary}. That method is “{Coherent.name}”, and takes one pass a frame. For comparison, "
            f"“{Stable.name}” (StableTTA) mixes each frame with its batch of {BATCH}."
        )
        html(part("heading", "Neighbouring frames help each other", about))
        for name in ("status", "frames"):
            form.region(name)
        form.chart("timeline")
        form.region("tables")


def draw(host: Host, choices: Choices, jobs: Jobs) -> Drawing:
    limits = f"Up to {MOST_FRAMES} photos, or {_FILES.megabytes} MB"
    yield "files", _FILES.draw(choices, hint="" if choices["files"] else limits)
    yield from pickers.draw_settings(host, choices)
    footage = Footage(choices.files("files"), pickers.condition(choices), choices["fps"], choices["by_time"])
    asked = Screening(footage, pickers.subject(host, choices), choices["n"])
    known = jobs.result(classify_sequence, asked)
    reel, answers, places = known.value.reel, known.value.answers, known.value.reel.places
    runs = groupby(range(len(places)), lambda at: (_clip(places[at]), answers.pooled.classes[at]))
    segments = [list(frames) for _, frames in runs]
    status = part("conclusion", _finding(answers, segments), _conditions(host, asked, reel, answers.engine))
    status += left_out(f"{counted(len(reel.problems), 'file')} could not be read, or not to the end", reel.problems)
    status += left_out(f"{counted(len(reel.undated), 'photo')} without a capture time came last", reel.undated)
    done = len(answers.stable.classes)
    if done == len(places):
        status += download("Download as CSV", "sequence.csv", _as_csv(asked, places, answers, segments))
    else:
        status += explained(
            known.problem or Pending(f"StableTTA is at frame {done} of {len(places)}…", done / len(places))
        )
    yield "status", status
    yield from _draw_frames(known.value)
    yield "tables", part("table", _segments(places, answers, segments)) + part("table", _costs(answers))


def _draw_frames(result: SequenceResult) -> Drawing:
    places, answers, names = result.reel.places, result.answers, result.answers.names
    colours, tracks = class_colours(answers.pooled.classes, answers.plain.classes), answers.tracks
    cuts = [at for at in range(1, len(places)) if places[at].shot != places[at - 1].shot]
    frames = [
        {
            "source": result.thumbnails[at],
            "caption": _when(place),
            "starts": at in cuts,
            "overruled": answers.plain.classes[at] != answers.pooled.classes[at],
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


def _finding(answers: Answers, segments: Segments) -> str:
    found = [answers.names[index] for index, _ in groupby(answers.pooled.classes[frames[0]] for frames in segments)]
    if len(found) == 1:
        return f"The model sees {found[0]} throughout."
    if len(found) <= 5:
        return f"The model sees {', then '.join(found)}."
    return f"The model sees {listing(list(dict.fromkeys(found)), 5)}."


def _conditions(host: Host, asked: Screening, reel: Reel, engine: str) -> list[str]:
    places, footage = reel.places, asked.footage
    clips = list(filter(None, dict.fromkeys(map(_clip, places))))
    photos = sum(place.seconds is None for place in places)
    origin = listing([counted(photos, "photo")] * bool(photos) + clips, 3) if footage.files else "the example clip"
    shots = f" in {counted(places[-1].shot, 'shot')}" * bool(clips)
    corrupted = f", under {footage.condition.in_words}" * (footage.condition != CLEAN)
    model = f"{host.title(asked.subject.name)} on {engine}"
    lines = [f"{counted(len(places), 'frame')}{shots} from {origin}{corrupted} · {model}."]
    if reel.fps < footage.fps:
        lines.append(f"To fit {MOST_FRAMES} frames, one was taken every {1 / reel.fps:.2g} s.")
    return lines


def _clip(place: Place) -> str:
    return "" if place.seconds is None else place.file


def _when(place: Place) -> str:
    return place.file if place.seconds is None else f"{int(place.seconds // 60)}:{place.seconds % 60:04.1f}"


def _segments(places: Sequence[Place], answers: Answers, segments: Segments) -> TextTable:
    pooled, several_clips, rows = answers.pooled, len(set(map(_clip, places))) > 1, []
    for number, frames in enumerate(segments, 1):
        first, last = places[frames[0]], places[frames[-1]]
        span = " – ".join(dict.fromkeys([_when(first), _when(last)]))
        if several_clips and first.seconds is not None:
            span = f"{first.file} {span}"
        overruled = sum(pooled.classes[at] != answers.plain.classes[at] for at in frames)
        confidence = fmean(pooled.confidences[at] for at in frames)
        name = answers.names[pooled.classes[frames[0]]]
        rows.append([f"{number}. {name}", span, str(len(frames)), f"{confidence:.0%}", str(overruled)])
    notes = {"Overruled": "frames whose plain answer their neighbours changed"}
    return TextTable("What it sees, and when", ["Segment", "When", "Frames", "Confidence", "Overruled"], rows, 2, notes)


def _costs(answers: Answers) -> TextTable:
    rows = [
        [name, f"{track.passes:,.0f}", str(sum(a != b for a, b in pairwise(track.classes)))]
        if len(track.classes) == len(answers.plain.classes)
        else [name, "…", "…"]
        for name, track in answers.tracks.items()
    ]
    notes = {"Changes": "frames whose answer differs from the frame before"}
    return TextTable("What each method cost", ["Method", "Forward passes", "Changes"], rows, notes=notes)


def _as_csv(asked: Screening, places: Sequence[Place], answers: Answers, segments: Segments) -> bytes:
    """Return one row for each frame. Shots and segments are numbered as on the screen."""
    records, file = [], io.StringIO()
    for segment, frames in enumerate(segments, 1):
        for at in frames:
            record: dict[str, Any] = {"file": places[at].file, "time": places[at].seconds, "shot": places[at].shot}
            for prefix, track in (("", answers.pooled), ("plain_", answers.plain), ("stable_", answers.stable)):
                record[f"{prefix}label"] = answers.names[track.classes[at]]
                record[f"{prefix}confidence"] = round(track.confidences[at], 4)
            records.append(record | {"segment": segment, "model": asked.subject.name} | asdict(asked.footage.condition))
    write_csv(file, records)
    # Excel needs the byte order mark to read accents.
    return file.getvalue().encode("utf-8-sig")

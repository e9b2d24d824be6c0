"""`predict` on real clips, singly and joined, beside moving averages; its speed; and how late it follows a new subject.

python benchmarks/video.py CLIPS [--tables accuracy,speed,pans,changes]

CLIPS holds clips of one shot each, of one size and rate, and accepted.json: each one's name with its right indices.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import av
import made_clips
import numpy as np
import torch

import stabletta
from stabletta.cli.terminal import print_tables
from stabletta.core.choices import RESNET18
from stabletta.core.processes import Processes
from stabletta.inference.choice import ChainChoice
from stabletta.inference.driver import Driver
from stabletta.inference.inputs import Arrangement
from stabletta.inference.job import Job, JobRun
from stabletta.inference.pipeline import Pipeline
from stabletta.inference.predictor import Predictor
from stabletta.models.model import Model
from stabletta.reporting.tables import TextTable, percent
from stabletta.video.clips import FrameAnswer, Shots
from stabletta.video.reading import Frame, read_frames

RATE, WINDOWS, BINS = 24, (9, 25, 49, 75, 101), 15


def predictor(model: Model, method: str = "auto", **flags: Any) -> Predictor:
    """What `predict` runs on a clip with these flags."""
    return Predictor(Pipeline(model, Arrangement(**flags).clip_chain(ChainChoice(False, method))))


def join(clips: Iterable[Path], out: Path) -> list[int]:
    """Without loss. Returns each clip's number of frames."""
    lengths = []
    with av.open(str(out), "w") as file:
        stream = file.add_stream("libx264", RATE, options={"qp": "0", "preset": "ultrafast"})
        for clip in clips:
            with av.open(str(clip)) as source:
                frames = list(source.decode(video=0))
            if not lengths:
                stream.width, stream.height = frames[0].width, frames[0].height
            for frame in frames:
                file.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(), frame.format.name)))
            lengths.append(len(frames))
        file.mux(stream.encode(None))
    return lengths


def shares(answers: Iterable[FrameAnswer]) -> torch.Tensor:
    return torch.stack([answer.prediction.log_probabilities for answer in answers]).exp()


def moving_average(own: torch.Tensor, window: int) -> torch.Tensor:
    return torch.stack([own[max(0, at - window // 2) : at + window // 2 + 1].mean(0) for at in range(len(own))])


def accuracy_table(model: Model, accepted: dict[Path, list[int]], joined: Path) -> TextTable:
    lengths = join(accepted, joined)
    right = [indices for indices, length in zip(accepted.values(), lengths, strict=True) for _ in range(length)]

    def row(name: str, result: torch.Tensor, passes: float = 1) -> list[str]:
        confidence, answers = (values.numpy() for values in result.max(1))
        hits = np.array([answer in indices for answer, indices in zip(answers, right, strict=True)])
        ece = np.abs(np.bincount(np.minimum(confidence * BINS, BINS - 1).astype(int), confidence - hits)).sum()
        return [name, percent(hits.mean()), f"{confidence.mean():.2f}", f"{ece / len(hits):.3f}", f"{passes:.2f}"]

    def of(name: str, answers: Sequence[FrameAnswer]) -> list[str]:
        return row(name, shares(answers), sum(one.classified * one.prediction.passes for one in answers) / len(right))

    usual, one_view = predictor(model), predictor(model, "coherent")
    default, every = list(usual.frames(read_frames(joined))), list(one_view.frames(read_frames(joined), True))
    plain = torch.stack([answer.prediction.plain.log_probabilities for answer in every]).exp()
    rows = [row("plain", plain)]
    for name, pieces in (("joined", [plain]), ("singly", plain.split(lengths))):
        averages = {size: torch.cat([moving_average(piece, size) for piece in pieces]) for size in WINDOWS}
        scored = (row(f"the best moving average, of {size}, {name}", average) for size, average in averages.items())
        rows.append(max(scored, key=lambda cells: float(cells[1])))
    rows += [
        of("default, singly", [answer for clip in accepted for answer in usual.frames(read_frames(clip))]),
        of("default, joined", default),
        of("every frame, joined", every),
        of("coherent alone, joined", list(one_view.frames(read_frames(joined)))),
    ]
    cuts = set(np.flatnonzero(np.diff([answer.shot for answer in default])) + 1)
    true = set(np.cumsum(lengths[:-1]))
    title = (
        f"{len(right)} frames; {len(cuts & true)} of {len(true)} cuts found at their frame, {len(cuts - true)} false"
    )
    return TextTable(title, ["Method", "Top-1", "Confidence", "ECE", "Passes a frame"], rows)


def speed_table(model: Model, clips: Sequence[Path], rounds: int = 2) -> TextTable:
    """From files to rows, in turns, with the model warm."""
    seconds = dict.fromkeys(("plain", "auto"), 0.0)
    for number, clip in enumerate([clips[0], *clips * rounds]):
        for method in seconds:
            job = Job([clip], Arrangement(), ChainChoice(False, method), print)
            started = time.perf_counter()
            for record in JobRun(job, model, Driver(model.device), Processes()).rows():
                json.dumps(record)
            seconds[method] += (time.perf_counter() - started) * bool(number)
    rows = [[method, f"{own / rounds:.2f}", f"{seconds['plain'] / own:.2f}"] for method, own in seconds.items()]
    return TextTable("All the clips", ["Method", "Seconds", "Times plain's speed"], rows)


def pan_table(clips: Iterable[Path]) -> TextTable:
    """Skipping frames makes a fast pan of each clip, from its start or all of a sudden. Every cut is a false one."""
    films, rows = [list(read_frames(clip)) for clip in clips], []
    for step in (2, 4, 6, 10):
        pans = ([*film[:start], *film[start::step]] for film in films for start in (0, 10))
        rows.append([str(step), str(sum(list(Shots().numbered(pan))[-1][-1] for pan in pans))])
    return TextTable(f"{2 * len(films)} fast pans", ["Times as fast", "False cuts"], rows)


def change_table(model: Model, accepted: dict[Path, list[int]], seconds: int = 2) -> TextTable:
    """The start of each clip is a subject. A delay runs from its filling most of the frame to its usual answer."""
    subjects = [[frame.image for frame in read_frames(clip)][: seconds * RATE] for clip in accepted]
    right, ground = list(accepted.values()), subjects[0][0].crop((0, 0, 160, 120))
    films = {
        "conveyor": made_clips.conveyor(subjects),
        "dissolve": made_clips.dissolve(subjects, RATE // 4),
        "feeder": made_clips.feeder(subjects, ground, RATE // 2, 3 * RATE),
    }
    rows = []
    for name, film in films.items():
        pictures, numbers = zip(*film, strict=True)
        frames = [Frame(at, at / RATE, picture) for at, picture in enumerate(pictures)]
        for method, lookahead in (("default", None), ("causal", 0)):
            results = list(predictor(model, lookahead=lookahead).frames(frames))
            own, plain = np.array([(one.prediction.index, one.prediction.plain.index) for one in results]).T
            stays = [np.flatnonzero(np.array(numbers) == number) for number in range(len(subjects))]
            usual = [np.bincount(own[stay]).argmax() for stay in stays]
            # A subject is missed if it keeps the answer from a second before it came.
            followed = [at for at in range(1, len(stays)) if usual[at] != own[stays[at][0] - RATE]]
            delays = [np.argmax(own[stays[at]] == usual[at]) / RATE for at in followed] or [np.nan]
            top1 = [
                np.concatenate([np.isin(answers[stay], indices) for stay, indices in zip(stays, right, strict=True)])
                for answers in (plain, own)
            ]
            figures = [f"{len(followed)} of {len(stays) - 1}", f"{np.median(delays):.2f}", f"{max(delays):.2f}"]
            rows.append([f"{name}, {method}", *(percent(one.mean()) for one in top1), *figures, str(results[-1].shot)])
    headings = ["Clip", "Plain", "Top-1", "Followed", "Median delay, s", "Longest", "Cuts"]
    return TextTable(f"Subjects of {seconds} s that change without a cut", headings, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--model", default=RESNET18)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--tables", default="accuracy,speed,pans,changes")
    arguments = parser.parse_args()
    listed = json.loads((arguments.clips / "accepted.json").read_text())
    accepted = {arguments.clips / name: indices for name, indices in listed.items()}
    model = stabletta.load(arguments.model, precision=arguments.precision)
    with tempfile.TemporaryDirectory() as scratch:
        tables = {
            "accuracy": lambda: accuracy_table(model, accepted, Path(scratch, "joined.mp4")),
            "speed": lambda: speed_table(model, list(accepted)),
            "pans": lambda: pan_table(accepted),
            "changes": lambda: change_table(model, accepted),
        }
        print_tables(tables[name]() for name in arguments.tables.split(","))


if __name__ == "__main__":
    main()

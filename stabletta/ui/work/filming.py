"""A short sequence under plain, `coherent` and StableTTA."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from PIL import Image

from stabletta.data.conditions import Condition
from stabletta.errors import StablettaError
from stabletta.framing import in_batches
from stabletta.images import load_image, natural_order
from stabletta.methods import Method
from stabletta.passes import Passes
from stabletta.paths import EXAMPLES
from stabletta.preparation import prepare
from stabletta.sequence.clips import make_clip
from stabletta.sequence.coherent import coherent
from stabletta.sequence.frames import is_animated, is_video, read_frames
from stabletta.sequence.inputs import by_capture_time
from stabletta.thumbnails import data_uri
from stabletta.ui.host import Host, on_gpu
from stabletta.ui.work.scene import open_upload

MOST_FRAMES = 120
_BATCH = 16
# Each shows one of ImageNet's classes, so that there is a right answer to settle on.
_EXAMPLE_SHOTS = ("wine", "spaniels", "paintbrushes", "espresso")


@dataclass(frozen=True)
class Track:
    log_probabilities: torch.Tensor
    """`[frames so far, C]`."""
    passes: int
    seconds: float


@dataclass(frozen=True)
class Film:
    names: tuple[str, ...]
    engine: str
    thumbnails: Sequence[str]
    tracks: Mapping[str, Track]
    problems: Sequence[str]


@on_gpu(40)
def screen(
    host: Host, uploads: Sequence[Path], model: str, condition: Condition, fps: float, n: int, by_time: bool
) -> Iterator[Film]:
    """Without uploads, the example clip. The slow StableTTA track comes last, a batch at a time."""
    if len(uploads) > MOST_FRAMES:
        raise StablettaError(f"That is {len(uploads)} photos, and the limit here is {MOST_FRAMES}.")
    classifier, problems = host.classifier(model), list[str]()
    groups = in_batches(_pictures(uploads, fps, by_time, problems), _BATCH)
    batches = [Passes(prepare(group, [classifier.framing], condition)) for group in groups]
    if not batches:
        raise StablettaError(problems[0])
    thumbnails = [data_uri(crop, 112) for passes in batches for crop in passes.batch.crops[classifier.framing]]
    engine = classifier.engine().name

    started = time.perf_counter()
    plain = torch.cat([passes.plain(classifier) for passes in batches]).log_softmax(-1).cpu()
    tracks = {"plain": Track(plain, 1, time.perf_counter() - started)}
    tracks["coherent"] = Track(coherent(plain), 1, time.perf_counter() - started)
    film = Film(classifier.labels.names, engine, thumbnails, tracks | {"stable": Track(plain[:0], n, 0)}, problems)
    yield film
    for passes in batches:
        started, done = time.perf_counter(), film.tracks["stable"]
        votes = torch.cat(
            [done.log_probabilities, Method.named("stable", n=n, partner="batch")(classifier, passes).cpu()]
        )
        yield (
            film := replace(
                film, tracks=tracks | {"stable": Track(votes, n, done.seconds + time.perf_counter() - started)}
            )
        )


def _pictures(uploads: Sequence[Path], fps: float, by_time: bool, problems: list[str]) -> Iterator[Image.Image]:
    if not uploads:
        photos = [load_image(EXAMPLES / f"{name}.jpg") for name in _EXAMPLE_SHOTS]
        yield from make_clip(photos, 12, ("motion_blur", "fog", "gaussian_noise", "snow"))
        return
    place = {name: at for at, name in enumerate(natural_order([path.name for path in uploads]))}
    paths, count = sorted(uploads, key=lambda path: place[path.name]), 0
    for path in by_capture_time(paths) if by_time else paths:
        try:
            is_clip = is_video(path) or is_animated(path)
            for picture in (
                (frame.image for frame in read_frames(path, fps, path.name)) if is_clip else [open_upload(path)]
            ):
                if (count := count + 1) > MOST_FRAMES:
                    break
                yield picture
        except StablettaError as error:
            problems.append(str(error))
        if count > MOST_FRAMES:
            raise StablettaError(
                f"The limit here is {MOST_FRAMES} frames, which is {MOST_FRAMES / fps:g} s at {fps:g} a second. "
                "Lower the frame rate, or use `stabletta predict`, which has no limit."
            )

"""Read a video or an animated image a frame at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from stabletta.core.errors import Message, StablettaError, first_line, require_range
from stabletta.imaging.images import MAX_PIXELS, PIXEL_LIMIT, load_image, open_image
from stabletta.video.decoding import BARE_STREAMS, decode, frame_seconds, packets, stated_seconds
from stabletta.video.display import Display

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv"}
    | {".ogv", ".3gp", ".h264", ".264", ".h265", ".265", ".hevc", ".m2v", ".mjpeg", ".mjpg"}
)
# Named, because FFmpeg's playlist formats would open other files and addresses.
_FORMATS = ",".join(("mov,matroska,webm,avi,mpeg,mpegts,asf,flv,ogg", *BARE_STREAMS))
_USUAL_GIF_DELAY_MS = 100
# Timestamps are often rounded to milliseconds.
_ROUNDING = 1e-3
# In moving pictures, a frame that starts this soon after a sampling time stands for it.
_NEAR_SECONDS = 0.1
# A longer gap is a break in the recording, and is not filled with copies.
_LONGEST_HOLD_SECONDS = 60


@dataclass(frozen=True)
class Frame:
    """A frame of a clip. Its pixels are converted only when asked for, since that takes longer than decoding."""

    number: int
    """Its place in the file, from 0. Sampling repeats a frame that stays on screen."""
    seconds: float
    source: Any
    """A PIL image, or a frame from PyAV, which comes with a `display`."""
    display: Display | None = None

    @cached_property
    def image(self) -> Image.Image:
        if self.display is None:
            return load_image(self.source)
        return Image.fromarray(self.display.picture(self.source))

    def thumbnail(self, side: int = 64) -> NDArray[np.uint8]:
        """Return the whole picture squeezed to RGB `[side, side, 3]`."""
        if self.display is None:
            return np.array(self.image.resize((side, side), Image.Resampling.BOX))
        return self.display.thumbnail(self.source, side)


_Shown = Iterator[tuple[Frame, float]]
"""Frames, each with the time at which it is due to leave the screen."""
_Watch = Callable[[Frame], None] | None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_animated(path: Path) -> bool:
    with suppress(StablettaError), open_image(path) as image:
        return image.format in ("GIF", "WEBP", "PNG") and getattr(image, "is_animated", False)
    return False


def read_frames(path: Path, fps: float | None = None, name: str | None = None, watch: _Watch = None) -> Iterator[Frame]:
    """Yield every frame, or what is on screen `fps` times a second if that is under the clip's own rate.

    `watch` sees each frame once, sampled or not. A damaged file yields all that can be decoded, and then raises.
    """
    if fps is not None:
        require_range("The frame rate", fps, 0.001, 1000, whole=False)
    return (_video_frames if is_video(path) else _animation_frames)(path, name or str(path), fps, watch)


def clip_seconds(path: Path) -> float:
    """Return a clip's length. No video is decoded: where the header does not say, the packets are counted."""
    if not is_video(path):
        return sum(_delays(path, str(path)))
    with _open_video(path, str(path)) as (file, stream):
        stated = stated_seconds(file)
        if stated:
            return float(stream.duration * stream.time_base) if stream.duration else stated
        count, first, last = 0, math.inf, -math.inf
        for packet in packets(file):
            if packet is not None and packet.size and packet.stream.index == stream.index:
                count += 1
                if packet.pts is not None:
                    first, last = min(first, packet.pts), max(last, packet.pts)
        step = frame_seconds(stream)
        return float((last - first) * stream.time_base) + step if last > first else count * step


def _sampled(shown: _Shown, fps: float | None, step: float, near: float, watch: _Watch) -> Iterator[Frame]:
    if fps is None or fps * step >= 1 - _ROUNDING:
        for frame, _ in shown:
            if watch:
                watch(frame)
            yield frame
        return
    tick, held, end = 0, None, 0.0

    def repeats(until: float) -> Iterator[Frame]:
        nonlocal tick
        while held is not None and tick / fps < until - near:
            if tick / fps > held.seconds + max(_LONGEST_HOLD_SECONDS, end - held.seconds):
                return
            yield replace(held, seconds=round(tick / fps, 3))
            tick += 1

    for frame, leaves in shown:
        yield from repeats(frame.seconds)
        if watch:
            watch(frame)
        reached = math.floor((frame.seconds + _ROUNDING) * fps)
        if reached >= tick:
            tick = reached + 1
            yield frame
        held, end = frame, leaves
    yield from repeats(end)


def _animation_frames(path: Path, name: str, fps: float | None, watch: _Watch) -> Iterator[Frame]:
    def shown() -> _Shown:
        with open_image(path, name) as animation:
            milliseconds = 0.0
            for number, picture in enumerate(ImageSequence.Iterator(animation)):
                frame = Frame(number, milliseconds / 1000, picture.copy())
                milliseconds += _delay_ms(picture)
                yield frame, milliseconds / 1000

    yield from _sampled(shown(), fps, min(_delays(path, name), default=0) if fps else 0, _ROUNDING, watch)


def _delays(path: Path, name: str) -> list[float]:
    """Return the seconds for which each picture of an animation is shown, up to any damage."""
    delays = []
    with open_image(path, name) as animation, suppress(Exception):
        for picture in ImageSequence.Iterator(animation):
            picture.load()
            delays.append(_delay_ms(picture) / 1000)
    return delays


def _delay_ms(picture: Image.Image) -> float:
    return picture.info.get("duration") or _USUAL_GIF_DELAY_MS


def _video_frames(path: Path, name: str, fps: float | None, watch: _Watch) -> Iterator[Frame]:
    with _open_video(path, name) as (file, stream):
        step = frame_seconds(stream)
        for frame in _sampled(_shown(file, stream, name), fps, step, min(step, _NEAR_SECONDS) + _ROUNDING, watch):
            yield replace(frame, seconds=abs(round(frame.seconds, 3)))


@contextmanager
def _open_video(path: Path, name: str) -> Iterator[tuple[Any, Any]]:
    import av

    # Before version 19, which needs Python 3.12, PyAV refuses a file whose tags are not UTF-8 unless it is told not to.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        with av.open(str(path.resolve()), options={"format_whitelist": _FORMATS}, **lenient) as file:
            if not file.streams.video:
                raise StablettaError(f"{name}: it has no picture track")
            stream = file.streams.video[0]
            codec = stream.codec_context
            if codec is None or codec.width * codec.height > MAX_PIXELS:
                raise StablettaError(f"{name}: its codec is unknown, or its frames are over {PIXEL_LIMIT}")
            yield file, stream
    except (av.FFmpegError, OSError, EOFError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise StablettaError(Message(f"{name}: cannot be read as a video ({cause})", "not a video")) from error


def _shown(file: Any, stream: Any, name: str) -> _Shown:
    step, start, display = frame_seconds(stream), None, None
    number, seconds, count, skipped = -1, -step, 0, 0
    damage = ""
    for decoded in decode(file, stream):
        if not damage and (isinstance(decoded, str) or decoded.is_corrupt):
            cause = decoded if isinstance(decoded, str) else "a frame has errors"
            where = f"after {count} frames, at {max(seconds, 0):.1f} s" if count else "at its start"
            damage = f"damaged {where} ({cause})"
        if isinstance(decoded, str):
            skipped += 1
            continue
        # A bare stream has no times, and in files that were joined they start again.
        gap = (skipped + 1) * step
        if decoded.time is not None:
            if start is None:
                known = skipped and stream.start_time is not None
                start = float(stream.start_time * stream.time_base) if known else decoded.time
            gap = decoded.time - start - seconds if decoded.time - start > seconds else gap
        # Lost frames keep their numbers.
        number += max(1, round(gap / step)) if damage else 1
        seconds, count, skipped = seconds + gap, count + 1, 0
        display = display or Display.of(stream, decoded)
        lasts = float((decoded.duration or 0) * stream.time_base) or step
        yield Frame(number, seconds, decoded, display), seconds + lasts
    if not count:
        raise EOFError("no frame could be decoded")
    if damage:
        raise StablettaError(f"{name}: {damage}; {count} frames could be read")

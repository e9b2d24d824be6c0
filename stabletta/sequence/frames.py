"""Read a video or an animated image a frame at a time."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageSequence

from stabletta.errors import StablettaError, first_line, require_range
from stabletta.images import MAX_PIXELS, load_image, open_image

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv"}
    | {".ogv", ".3gp"}
)
# Named, because FFmpeg's playlist formats would open other files and addresses.
_CONTAINERS = "mov,matroska,webm,avi,mpeg,mpegts,asf,flv,ogg"
_USUAL_GIF_DELAY_MS = 100
# Containers round their stated length, and sound may outlast the picture.
_SLACK_SECONDS = 0.5


@dataclass(frozen=True)
class Frame:
    number: int
    """Counted in the file from 0, sampled or not."""
    seconds: float
    image: Image.Image


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_animated(path: Path) -> bool:
    with suppress(StablettaError), open_image(path) as image:
        return image.format in ("GIF", "WEBP", "PNG") and getattr(image, "is_animated", False)
    return False


def read_frames(path: Path, fps: float | None = None, name: str | None = None) -> Iterator[Frame]:
    """Every frame, or at most `fps` a second. A damaged file yields the frames up to the damage and then raises."""
    if fps is not None:
        require_range("The frame rate", fps, 0.001, 1000, whole=False)
    clock = _Clock(fps)
    return (_video_frames if is_video(path) else _animation_frames)(path, name or str(path), clock)


class _Clock:
    """Takes the first frame in each tick of the sampling rate."""

    def __init__(self, fps: float | None) -> None:
        self._fps, self._tick = fps, -1

    def takes(self, seconds: float) -> bool:
        if self._fps is None:
            return True
        # Timestamps are often rounded to milliseconds.
        before, self._tick = self._tick, math.floor((seconds + 1e-3) * self._fps)
        return self._tick != before


def _animation_frames(path: Path, name: str, clock: _Clock) -> Iterator[Frame]:
    with open_image(path, name) as animation:
        milliseconds = 0.0
        for number, frame in enumerate(ImageSequence.Iterator(animation)):
            frame.load()
            if clock.takes(milliseconds / 1000):
                yield Frame(number, milliseconds / 1000, load_image(frame.copy()))
            milliseconds += frame.info.get("duration") or _USUAL_GIF_DELAY_MS


def _video_frames(path: Path, name: str, clock: _Clock) -> Iterator[Frame]:
    import av

    count, seconds, start = 0, 0.0, None
    try:
        with av.open(str(path.resolve()), options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore") as file:
            if not file.streams.video:
                raise StablettaError(f"{name}: it has no picture track")
            stream = file.streams.video[0]
            if stream.codec_context is None or stream.width * stream.height > MAX_PIXELS:
                raise StablettaError(
                    f"{name}: its codec is unknown, or its frames are over {MAX_PIXELS // 10**6} megapixels"
                )
            step = 1 / float(stream.guessed_rate or 25)
            for frame in _decode(file, stream):
                stamp = count * step if frame.time is None else frame.time
                start = stamp if start is None else start
                seconds = stamp - start
                if clock.takes(seconds):
                    # Phones store portrait video on its side.
                    yield Frame(count, round(seconds, 3), frame.to_image().rotate(frame.rotation, expand=True))
                count += 1
        if not count:
            raise EOFError("no frame could be decoded")
    except (av.FFmpegError, OSError, EOFError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        if not count:
            raise StablettaError(f"{name}: cannot be read as a video ({cause})") from error
        raise StablettaError(f"{name}: damaged after {count} frames, at {seconds:.1f} s ({cause})") from error


def _decode(file: Any, stream: Any) -> Iterable[Any]:
    """Some containers just stop where they were cut, so the packets are held against the stated length."""
    reached = 0.0
    for packet in file.demux():
        if (stamp := packet.pts if packet.pts is not None else packet.dts) is not None:
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            if packet.is_corrupt:
                yield from stream.decode(None)
                raise EOFError("a frame is incomplete")
            yield from packet.decode()
    if file.duration and reached < file.duration / 1e6 - _SLACK_SECONDS - 1 / float(stream.guessed_rate or 1):
        raise EOFError(f"the file ends before its stated {file.duration / 1e6:.1f} s")

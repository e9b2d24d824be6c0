"""Decode a video stream, past whatever damage it has."""

from collections.abc import Iterator
from typing import Any

BARE_STREAMS = ("h264", "hevc", "mpegvideo", "m4v", "mjpeg", "jpeg_pipe")

_USUAL_RATE = 25
# Containers round their stated length, and sound may outlast the picture.
_SLACK_SECONDS = 0.5
_MOST_FAILED_READS = 1000
# Matroska puts only short headers between its packets.
_MOST_HEADER_BYTES = 256


def decode(file: Any, stream: Any) -> Iterator[Any]:
    """Yield each frame, or in its place the cause of its loss."""
    import av

    reached, shown, position, count, step = 0.0, 0.0, None, 0, frame_seconds(stream)
    # AVI's and Matroska's readers skip what they cannot parse without a word, so their packets are accounted for.
    indexed = len(stream.index_entries) if file.format.name == "avi" else 0
    is_matroska, skipped_bytes = file.format.name.startswith("matroska"), False
    for packet in packets(file):
        if packet is None:
            yield "a part cannot be read"
            continue
        if is_matroska and packet.pos is not None:
            skipped_bytes |= position is not None and packet.pos - position > _MOST_HEADER_BYTES
            position = max(position or 0, packet.pos) + packet.size
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None:
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != stream.index or not packet.size:
            continue
        if stamp is not None:
            if skipped_bytes and stamp * packet.time_base > shown + 1.5 * step:
                yield "a part cannot be read"
            shown, skipped_bytes = max(shown, float(stamp * packet.time_base)), False
        count += 1
        try:
            yield from ["a frame is incomplete"] if packet.is_corrupt else packet.decode()
        except av.FFmpegError:
            yield "a frame cannot be decoded"
    try:
        for frame in stream.decode(None):
            frame.time_base = stream.time_base
            yield frame
    except av.FFmpegError:
        yield "a frame cannot be decoded"
    # Some containers just stop where they were cut.
    stated = stated_seconds(file)
    if reached < stated - _SLACK_SECONDS - step:
        yield f"the file ends before its stated {stated:.1f} s"
    elif count < indexed:
        yield f"{indexed - count} frames of its index are missing, here or earlier"


def packets(file: Any) -> Iterator[Any]:
    """Yield each packet, and None for a read that failed. The next read often succeeds."""
    import av

    failures = 0
    while failures < _MOST_FAILED_READS:
        try:
            for packet in file.demux():
                failures = 0
                yield packet
            return
        except av.FFmpegError:
            failures += 1
            if failures == 1:
                yield None


def stated_seconds(file: Any) -> float:
    """Return the length that the header states, or 0. That of a bare stream is only a guess from its size."""
    return 0 if file.format.name in BARE_STREAMS else max(0, file.duration or 0) / 1e6


def frame_seconds(stream: Any) -> float:
    return 1 / float(stream.guessed_rate or _USUAL_RATE)

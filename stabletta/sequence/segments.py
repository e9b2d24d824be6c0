"""Stretches of a sequence that got the same answer."""

from collections.abc import Iterable, Iterator
from typing import Any

from stabletta.records import Record


class Segments:
    """Watches per-frame records go by, and keeps one record for each stretch."""

    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []

    def watch(self, frames: Iterable[Record]) -> Iterator[Record]:
        """One call for each sequence, so that no stretch spans two."""
        current: dict[str, Any] | None = None
        for frame in frames:
            if current is None or (frame["index"], frame.get("group")) != (current["index"], current["group"]):
                current = {key: frame.get(key) for key in ("file", "group", "index", "label")}
                current |= {"first_frame": frame["frame"], "start": frame["time"], "frames": 0, "overruled": 0}
                current["confidence"] = 0.0
                self.records.append(current)
            current["frames"] += 1
            current["overruled"] += frame["overruled"]
            current["confidence"] += (frame["confidence"] - current["confidence"]) / current["frames"]
            current |= {"last_file": frame["file"], "last_frame": frame["frame"], "end": frame["time"]}
            yield frame

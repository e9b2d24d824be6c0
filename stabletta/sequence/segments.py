"""Stretches of a sequence that got the same answer."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from stabletta.records import Record


class Segments:
    """Watches per-frame records go by, and keeps one record for each stretch."""

    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []

    def watch(self, frames: Iterable[Record]) -> Iterator[Record]:
        """One call for each sequence, so that no stretch spans two."""
        for (index, label, group), stretch in groupby(frames, _answer):
            first, count, overruled, confidence = next(stretch), 0, 0, 0.0
            for last in chain([first], stretch):
                count, overruled, confidence = count + 1, overruled + last["overruled"], confidence + last["confidence"]
                yield last
            record = {"file": first["file"], "last_file": last["file"], "group": group, "index": index, "label": label}
            record |= {"confidence": round(confidence / count, 6), "start": first["time"], "end": last["time"]}
            record |= {"first_frame": first["frame"], "last_frame": last["frame"]}
            self.records.append(record | {"frames": count, "overruled": overruled})


def _answer(frame: Record) -> tuple[int, str, str | None]:
    return frame["index"], frame["label"], frame.get("group")

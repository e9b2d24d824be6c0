"""Rows that sum up others: one for each stretch with one answer, for each burst, or for each file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

from stabletta.core.records import Record

_MOST_LABELS = 10


@dataclass
class _Answer:
    """The rows that gave one answer."""

    label: str
    best: Record
    count: int = 0
    confidence: float = 0
    sure: int = 0


class _Tally:
    """Counts rows by their answer, plain or not."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._answers: dict[int, _Answer] = {}

    def add(self, row: Record) -> None:
        index, label, confidence = (row[self._prefix + key] for key in ("index", "label", "confidence"))
        answer = self._answers.setdefault(index, _Answer(label, row))
        answer.count += 1
        answer.confidence += confidence
        answer.sure += row.get("sure", False)
        answer.best = max(answer.best, row, key=_clarity)

    def ranked(self) -> list[_Answer]:
        return sorted(self._answers.values(), key=lambda one: (-one.count, -one.confidence))

    def record(self) -> dict[str, Any]:
        """Return the commonest answer, with its mean confidence. It is sure if most of its rows are."""
        first, prefix = self.ranked()[0], self._prefix
        confidence = round(first.confidence / first.count, 6)
        record = {"index": first.best[f"{prefix}index"], "label": first.label, "confidence": confidence}
        if f"{prefix}sure" in first.best:
            record["sure"] = 2 * first.sure > first.count
        return {prefix + key: value for key, value in record.items()}


def _clarity(row: Record) -> tuple[bool, float]:
    """Rank a row as a picture of its answer. The best is the one on which the plain model is surest of it."""
    own = row["classified"] and row["plain_index"] == row["index"]
    return own, row["plain_confidence"] if own else row["confidence"]


def segments(rows: Iterable[Record]) -> Iterator[Record]:
    """Yield a row for each stretch with one answer.

    A stretch ends with its answer, clip, folder or group. A timed burst is one; so is a photo in no sequence.
    """
    for _, stretch in groupby(enumerate(rows), lambda numbered: _stretch(*numbered)):
        first, tally, count, overruled = next(stretch)[1], _Tally(), 0, 0
        for last in chain([first], (row for _, row in stretch)):
            tally.add(last)
            count, overruled = count + 1, overruled + last["overruled"]
        best, time = tally.ranked()[0].best, "captured" if first.get("captured") else "time"
        yield (
            {"file": first["file"], "last_file": last["file"], "group": first.get("group")}
            | tally.record()
            | {"start": first[time], "end": last[time], "first_frame": first["frame"], "last_frame": last["frame"]}
            | {"frames": count, "overruled": overruled, "shot": first["shot"]}
            | {"best_file": best["file"], "best_frame": best["frame"]}
        )


def _stretch(number: int, row: Record) -> tuple[Any, ...]:
    if row["shot"] is None:
        return (number,)
    if row["time"] is not None:
        return row["file"], row["index"]
    return row["shot"], None if row.get("captured") else row["index"]


def per_file(rows: Iterable[Record]) -> Iterator[Record]:
    """Yield a row for each file. A photo's says what its own did, and a clip's has the answer of most frames."""
    for _, frames in groupby(enumerate(rows), lambda one: (one[1]["file"], one[0] if one[1]["time"] is None else None)):
        first, own, plain, count, passes = next(frames)[1], _Tally(), _Tally("plain_"), 0, 0
        for last in chain([first], (row for _, row in frames)):
            own.add(last)
            plain.add(last)
            count, passes = count + 1, passes + last["passes"]
        ranked = own.ranked()
        best = ranked[0].best
        yield (
            dict(best)
            | own.record()
            | plain.record()
            | {"passes": round(passes, 2), "frames": count, "share": round(ranked[0].count / count, 6)}
            | {"shots": (last["shot"] or 0) - (first["shot"] or 0) + 1}
            | {"labels": "; ".join(answer.label for answer in ranked[:_MOST_LABELS])}
        )

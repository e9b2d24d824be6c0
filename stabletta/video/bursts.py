"""The order of photos, and which belong together: by capture time, by folder, or by a table."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from stabletta.core.errors import StablettaError, warn
from stabletta.imaging.images import read_capture
from stabletta.inference.sources import Source, photos_of

_MOST_NAMED = 20

Photo = TypeVar("Photo", str, Path)


def by_capture_time(photos: Sequence[Photo]) -> list[Photo]:
    times = {photo: read_capture(Path(photo)).time for photo in photos}
    _warn_of([str(photo) for photo in photos if times[photo] is None], "come last")
    return sorted(photos, key=lambda photo: times[photo] or datetime.max)


def in_time_order(sources: Sequence[Source]) -> list[Source]:
    return [one if one.is_clip else replace(one, paths=by_capture_time(one.paths)) for one in sources]


def in_timed_bursts(sources: Sequence[Source], gap: float) -> list[Source]:
    """A longer `gap` in seconds, another folder or another camera starts a burst. Its first photo names it."""
    captures = [(photo, read_capture(Path(photo))) for photo in photos_of(sources)]
    dated = [(photo, capture.time, capture.camera) for photo, capture in captures if capture.time is not None]
    placed: list[tuple[str, str, str | None]] = []
    for _, run in groupby(dated, lambda one: (Path(one[0]).parent, one[2])):
        first, before = "", None
        for photo, time, _camera in sorted(run, key=lambda one: one[1]):
            if before is None or (time - before).total_seconds() > gap:
                first = photo
            placed.append((photo, first, (before := time).isoformat(" ")))
    undated = [photo for photo, capture in captures if capture.time is None]
    _warn_of(undated, "each stand alone")
    placed += [(photo, photo, None) for photo in undated]
    clips = [source for source in sources if source.is_clip]
    if not placed:
        return clips
    photos, groups, captured = zip(*placed, strict=True)
    return [Source(photos, groups=groups, captured=captured), *clips]


def in_known_groups(sources: Sequence[Source], groups: str) -> list[Source]:
    """Each photo's burst is its folder, or its entry in a table. A photo that the table leaves out stands alone."""
    if any(source.is_clip for source in sources):
        raise StablettaError("--groups is for photos; a clip's cuts are found without it.")
    photos = photos_of(sources)
    named = {photo: str(Path(photo).parent) for photo in photos} if groups == "folder" else _listed(groups, photos)
    return [replace(source, groups=[named[photo] for photo in source.paths]) for source in sources]


def _listed(table: str, photos: Sequence[str]) -> dict[str, str]:
    from stabletta.data.tables import Table

    # Only the folder is resolved: a table knows a linked photo by the link's name.
    names = {photo: (Path(photo).parent.resolve() / Path(photo).name).as_posix() for photo in photos}
    listed = Table(Path(table), list(dict.fromkeys(names.values()))).groups() if photos else {}
    return {photo: listed.get(name, photo) for photo, name in names.items()}


def _warn_of(undated: Sequence[str], fate: str) -> None:
    if undated:
        more = f" and {len(undated) - _MOST_NAMED} more" * (len(undated) > _MOST_NAMED)
        warn(f"{len(undated)} photos have no capture time and {fate}: {', '.join(undated[:_MOST_NAMED])}{more}.")

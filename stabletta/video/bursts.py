"""The order of photos, and which belong together: by capture time, by folder, or by a table."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from pathlib import Path

from stabletta.core.errors import StablettaError, require_range, warn
from stabletta.core.text import listing
from stabletta.data.dataset import Dataset
from stabletta.data.tables import Table
from stabletta.imaging.exif import Capture
from stabletta.imaging.images import read_capture

_MOST_NAMED = 20


def require_one_kind_of_burst(groups: str | None, gap: float | None) -> None:
    if groups is not None and gap is not None:
        raise StablettaError("--groups and --burst-gap both say what a burst is. Give one.")
    if gap is not None:
        require_range("--burst-gap", gap, 0, whole=False)


def in_time_order(photos: Dataset) -> Dataset:
    """Return the photos by their capture times."""
    times = [capture.time or datetime.max for capture in _captures(photos, "come last")]
    return photos.subset(sorted(range(len(photos)), key=times.__getitem__))


def in_timed_bursts(photos: Dataset, gap: float) -> tuple[Dataset, list[str | None]]:
    """Return the photos in bursts, and each one's capture time.

    A longer `gap` in seconds, another folder or another camera starts a burst. Its first photo names it.
    """
    captures = _captures(photos, "each stand alone")
    dated = [(index, capture.time) for index, capture in enumerate(captures) if capture.time is not None]
    placed: list[tuple[int, str, str | None]] = []
    for _, run in groupby(dated, lambda one: (Path(photos.names[one[0]]).parent, captures[one[0]].camera)):
        first, before = "", None
        for index, time in sorted(run, key=lambda one: one[1]):
            if before is None or (time - before).total_seconds() > gap:
                first = photos.names[index]
            placed.append((index, first, time.isoformat(" ")))
            before = time
    placed += [(index, photos.names[index], None) for index, capture in enumerate(captures) if capture.time is None]
    order, groups, times = zip(*placed, strict=True)
    return replace(photos.subset(order), groups=groups), list(times)


def known_bursts(photos: Sequence[str], groups: str) -> dict[str, str]:
    """Return each photo's burst: its `folder`, or its entry in a table. A photo that the table leaves out is alone."""
    if groups == "folder":
        return {photo: str(Path(photo).parent) for photo in photos}
    # Only the folder is resolved: a table knows a linked photo by the link's name.
    names = {photo: (Path(photo).parent.resolve() / Path(photo).name).as_posix() for photo in photos}
    listed = Table(Path(groups), list(dict.fromkeys(names.values()))).groups() if photos else {}
    return {photo: listed.get(name, photo) for photo, name in names.items()}


def _captures(photos: Dataset, fate_of_undated: str) -> list[Capture]:
    contents = photos.contents(range(len(photos)))
    captures = [Capture() if isinstance(one, StablettaError) else read_capture(one) for one in contents]
    undated = [name for name, capture in zip(photos.names, captures, strict=True) if capture.time is None]
    if undated:
        warn(f"{len(undated)} photos have no capture time and {fate_of_undated}: {listing(undated, _MOST_NAMED)}.")
    return captures

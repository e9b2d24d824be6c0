"""Turn the files and folders that a user names into clips and sets of photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stabletta.core.errors import StablettaError, warn
from stabletta.imaging.images import list_files, list_images
from stabletta.video.reading import VIDEO_SUFFIXES, is_animated, is_video

Report = Callable[[StablettaError], None]


@dataclass(frozen=True, eq=False)
class Source:
    """One clip, or photos in order."""

    paths: Sequence[str]
    """As text, which takes a quarter of the memory of a `Path`."""
    is_clip: bool = False
    is_sequence: bool = False
    """Whether neighbouring photos belong together."""
    groups: Sequence[str] | None = None
    """The name of each photo's burst, when that is known."""
    captured: Sequence[str | None] | None = None
    """Each photo's capture time, when that defines the bursts."""

    @cached_property
    def group_numbers(self) -> list[int]:
        numbers: dict[str, int] = {}
        return [numbers.setdefault(name, len(numbers)) for name in self.groups or ()]

    def shot(self, number: int) -> Any:
        """A value that related photos share."""
        if self.groups is not None:
            return self.groups[number]
        return str(Path(self.paths[number]).parent) if self.is_sequence else None


def gather(paths: Sequence[Path], animations: bool, report: Report) -> list[Source]:
    """Each clip is a source, and so are a folder's photos, and photos that are named one after another."""
    sources: list[Source] = []
    loose: list[str] = []
    for path in paths:
        if path.is_dir():
            photos = _below(path, list_images(path))
            clips = _below(path, list_files(path, VIDEO_SUFFIXES))
            if animations and (animated := dict.fromkeys(photo for photo in photos if is_animated(Path(photo)))):
                photos, clips = [photo for photo in photos if photo not in animated], [*clips, *animated]
            if not photos and not clips:
                report(StablettaError(f"{path}: the folder holds no images or videos"))
            sources += [Source(photos)] * bool(photos) + [Source([clip], True) for clip in clips]
        elif is_video(path) or (animations and is_animated(path)):
            sources.append(Source([str(path)], True))
        else:
            if is_animated(path):
                warn(f"Only the first frame of {path} is classified. --sequence takes them all.")
            if not sources or sources[-1].paths is not loose:
                sources.append(Source(loose := []))
            loose.append(str(path))
    return sources


def _below(folder: Path, names: list[str]) -> list[str]:
    prefix = str(folder / "_")[:-1]
    return [prefix + name for name in names]


def photos_of(sources: Sequence[Source]) -> list[str]:
    return [path for source in sources if not source.is_clip for path in source.paths]


def as_one_set(sources: Sequence[Source]) -> list[Source]:
    """All the photos together, for a method that uses the whole set. Each clip stays a set of its own."""
    photos = photos_of(sources)
    return [Source(photos)] * bool(photos) + [source for source in sources if source.is_clip]


def as_sequences(sources: Sequence[Source]) -> list[Source]:
    return [replace(source, is_sequence=True) for source in sources]

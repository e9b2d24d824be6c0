"""Turn the files and folders that a user names into sequences of pictures."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from stabletta.data.tables import Table
from stabletta.errors import StablettaError, require_choice, warn
from stabletta.images import capture_time, list_files, list_images, load_image
from stabletta.prediction import Predictor
from stabletta.records import Record
from stabletta.sequence.frames import VIDEO_SUFFIXES, is_animated, is_video, read_frames

Report = Callable[[StablettaError], None]
Placed = tuple[dict[str, Any], Image.Image]
"""A picture, after the file, frame and time that it came from."""


@dataclass(frozen=True)
class Source:
    """One clip, or photos in order."""

    paths: Sequence[Path]
    is_clip: bool = False

    def pictures(self, fps: float | None, report: Report) -> Iterator[Placed]:
        """What cannot be read is reported, and the rest goes on."""
        for number, path in enumerate(self.paths):
            try:
                if self.is_clip:
                    for frame in read_frames(path, fps):
                        yield {"file": str(path), "frame": frame.number, "time": frame.seconds}, frame.image
                else:
                    yield {"file": str(path), "frame": number, "time": None}, load_image(path)
            except StablettaError as error:
                report(error)


def gather(paths: Sequence[Path], sort: str, animations: bool, report: Report) -> list[Source]:
    """Each clip and each folder is a sequence. Photos that are named one after another form one too, as typed."""
    require_choice("sort", sort, ("name", "time"))
    sources: list[Source] = []
    loose: list[Path] = []
    for path in paths:
        if path.is_dir():
            photos = [path / name for name in list_images(path)]
            clips = [path / name for name in list_files(path, VIDEO_SUFFIXES)]
            if animations and (animated := dict.fromkeys(filter(is_animated, photos))):
                photos, clips = [photo for photo in photos if photo not in animated], [*clips, *animated]
            if not photos and not clips:
                report(StablettaError(f"{path}: the folder holds no images or videos"))
            sources += [Source(photos)] * bool(photos) + [Source([clip], True) for clip in clips]
        elif is_video(path) or (animations and is_animated(path)):
            sources.append(Source([path], True))
        else:
            if is_animated(path):
                warn(f"Only the first frame of {path} is classified. --sequence takes them all.")
            if not sources or sources[-1].paths is not loose:
                sources.append(Source(loose := []))
            loose.append(path)
    return [Source(by_capture_time(one.paths)) if sort == "time" and not one.is_clip else one for one in sources]


def by_capture_time(photos: Sequence[Path]) -> list[Path]:
    times = {photo: capture_time(photo) for photo in photos}
    if undated := [photo for photo in photos if times[photo] is None]:
        warn(f"{len(undated)} photos have no capture time and come last, such as {undated[0]}.")
    return sorted(photos, key=lambda photo: times[photo] or "~")


def known_groups(groups: str, sources: Sequence[Source]) -> dict[str, str]:
    """Each photo's burst: its folder, or its entry in a table. A photo that the table leaves out stands alone."""
    if any(source.is_clip for source in sources):
        raise StablettaError("--groups is for photos; a clip's cuts are found without it.")
    photos = [photo for source in sources for photo in source.paths]
    if groups == "folder":
        return {str(photo): str(photo.parent) for photo in photos}
    # Only the folder is resolved: a table knows a linked photo by the link's name.
    names = {str(photo): (photo.parent.resolve() / photo.name).as_posix() for photo in photos}
    listed = Table(Path(groups), list(dict.fromkeys(names.values()))).groups() if photos else {}
    return {photo: listed.get(name, photo) for photo, name in names.items()}


def classify(predictor: Predictor, placed: Iterable[Placed], groups: dict[str, str] | None = None) -> Iterator[Record]:
    """One record for each picture: where it came from, and its prediction."""
    places: deque[dict[str, Any]] = deque()
    bursts: list[str] = []

    def pictures() -> Iterator[Image.Image]:
        for place, picture in placed:
            if groups is not None:
                bursts.append(place.setdefault("group", groups[place["file"]]))
            places.append(place)
            yield picture

    for prediction in predictor(pictures(), None if groups is None else bursts):
        yield places.popleft() | prediction.as_dict()

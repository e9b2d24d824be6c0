"""What `label` finds in a folder: photos, bursts of photos, and the shots of videos."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stabletta.core.errors import StablettaError, warn
from stabletta.data.containers import FolderContainer
from stabletta.data.dataset import Dataset, images_below
from stabletta.data.locations import locate
from stabletta.imaging.images import list_files
from stabletta.video.bursts import in_timed_bursts, known_bursts, require_one_kind_of_burst
from stabletta.video.reading import VIDEO_SUFFIXES, is_video
from stabletta.video.stills import forget_old_stills, stills_of


@dataclass(frozen=True)
class Scene:
    """One shot of a video."""

    name: str
    """The video's name and, if it has several shots, the number of this one's first frame."""
    key: str
    video: str
    path: Path
    start: float
    end: float


@dataclass(frozen=True)
class Shot:
    """Pictures that get one answer and one question: the photos of a burst, or some frames of a `scene`."""

    pictures: Sequence[int]
    """Their places among the folder's pictures. The first is the one that is shown and asked for."""
    scene: Scene | None = None


@dataclass(frozen=True)
class Folder:
    """A picture that is in no shot stands alone."""

    pictures: Dataset
    shots: Sequence[Shot] = ()
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """The cause, by the name of each video that has no frame to show."""

    def __len__(self) -> int:
        """The number of answers."""
        return len(self.pictures) - sum(len(shot.pictures) - 1 for shot in self.shots)

    @property
    def names(self) -> list[str]:
        """All that a user's label may name. A label for a whole video holds for each of its shots."""
        videos = (shot.scene.video for shot in self.shots if shot.scene)
        return list(dict.fromkeys([*self.pictures.names, *videos]))


def open_pictures(path: Path) -> Dataset:
    """Return every picture in a folder or an archive. Subfolders are no labels here: they often name a day."""
    location = locate(path)
    return images_below(location.container, location.below)


def open_folder(path: Path, burst_gap: float | None = None, groups: str | None = None) -> Folder:
    """Open a folder, an archive or one video. `burst_gap` or `groups` say which photos form bursts."""
    require_one_kind_of_burst(groups, burst_gap)
    if path.is_file() and is_video(path):
        return _with_videos(Folder(Dataset.of_files([])), {path.name: path})
    videos = {name: path / name for name in list_files(path, VIDEO_SUFFIXES)}
    if videos and not (FolderContainer(path).names or FolderContainer(path).shards):
        return _with_videos(Folder(Dataset.of_files([])), videos)
    photos = open_pictures(path)
    if burst_gap is not None:
        photos = in_timed_bursts(photos, burst_gap)[0]
    elif groups is not None:
        files = [str(path / name) for name in photos.names]
        photos = replace(photos, groups=list(map(known_bursts(files, groups).__getitem__, files)))
    folder = Folder(replace(photos, groups=None), _bursts(photos.groups or ()))
    return _with_videos(folder, videos) if videos else folder


def _bursts(groups: Sequence[str]) -> list[Shot]:
    places = defaultdict(list)
    for place, group in enumerate(groups):
        places[group].append(place)
    # What set a camera off is often only half in its first photo, and gone from its last.
    return [Shot([own.pop(len(own) // 2), *own]) for own in places.values() if len(own) > 1]


def _with_videos(photos: Folder, videos: Mapping[str, Path]) -> Folder:
    forget_old_stills()
    shots, files, names, unreadable, copies = list(photos.shots), list[str](), list[str](), {}, Counter[str]()
    for video, path in videos.items():
        clip = stills_of(path)
        copies[clip.checksum] += 1
        if not clip.shots:
            unreadable[video] = clip.problem
        elif clip.problem:
            warn(f"{video}: {clip.problem}.")
        for own in clip.shots:
            name = video if len(clip.shots) == 1 else f"{video}#frame{own.first_frame}"
            # By the video's content and not by the frames' files, so that a label outlasts another decoder.
            key = f"v{clip.checksum[:16]}-{copies[clip.checksum]}-{own.first_frame}"
            first = len(photos.pictures) + len(files)
            shots.append(Shot(range(first, first + len(own.frames)), Scene(name, key, video, path, own.start, own.end)))
            files += [str(clip.file(frame)) for frame in own.frames]
            names += [name] * len(own.frames)
    if not (files or len(photos.pictures)):
        raise StablettaError("No video could be read. {}: {}".format(*next(iter(unreadable.items()))))
    return Folder(Dataset.join([photos.pictures, replace(Dataset.of_files(files), names=names)]), shots, unreadable)

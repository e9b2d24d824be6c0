"""Turn the files and folders that a user names into clips and sets of photos, and decide which belong together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from stabletta.core.errors import StablettaError, require_choice, warn
from stabletta.data.containers import FolderContainer
from stabletta.data.dataset import Dataset
from stabletta.data.locations import is_packed, packed_images
from stabletta.imaging.images import list_files, list_images
from stabletta.inference.choice import ChainChoice, for_clips
from stabletta.methods.chain import Chain
from stabletta.video import bursts
from stabletta.video.reading import VIDEO_SUFFIXES, is_animated, is_video

Report = Callable[[StablettaError], None]
"""Is told of each file that cannot be read. The others go on."""


@dataclass(frozen=True)
class Photos:
    """Photos that are classified as one set, in order."""

    dataset: Dataset
    is_sequence: bool = False
    """Whether neighbouring photos of a folder belong together."""
    captured: Sequence[str | None] | None = None
    """Each photo's capture time, when that defines the bursts."""

    def shot(self, index: int) -> str | None:
        """Return a name that related photos share, or None if the photo stands alone."""
        if self.dataset.groups is not None:
            return self.dataset.groups[index]
        return str(Path(self.dataset.names[index]).parent) if self.is_sequence else None


Input = Photos | Path
"""A set of photos, or the file of one clip."""


@dataclass(frozen=True)
class Arrangement:
    """What the user has said about the files."""

    sort: str = "name"
    sequence: bool = False
    groups: str | None = None
    burst_gap: float | None = None
    lookahead: int | None = None
    wants_segments: bool = False
    fps: float | None = None
    every_frame: bool = False

    def __post_init__(self) -> None:
        require_choice("sort", self.sort, ("name", "time"))
        bursts.require_one_kind_of_burst(self.groups, self.burst_gap)

    @property
    def classifies_every_frame(self) -> bool:
        return self.every_frame or self.fps is not None

    def clip_chain(self, choice: ChainChoice) -> Chain:
        return for_clips(choice.chain(True, self.lookahead, self.groups is not None, not self.classifies_every_frame))

    def arrange(self, files: Sequence[Path], choice: ChainChoice, report: Report) -> tuple[list[Input], Chain]:
        """Return the sources, and the chain for the photos among them."""
        grouped, timed = self.groups is not None, self.burst_gap is not None
        sequence = self.sequence or grouped or timed or choice.chain().needs("order")
        # These two also apply to clips, so beside a clip they say nothing about the photos.
        implied = self.wants_segments or self.lookahead is not None
        found = _gather(files, sequence or implied or self.classifies_every_frame, report)
        clips = [source for source in found if isinstance(source, Path)]
        sequence = sequence or (implied and not clips)
        waits = not timed and (sequence or choice.chain().deferred)
        chain = choice.chain(sequence, self.lookahead if waits else None, grouped)
        if grouped and clips:
            raise StablettaError("--groups is for photos; a clip's cuts are found without it.")
        if self.sort == "time" and not timed:
            found = [bursts.in_time_order(one) if isinstance(one, Dataset) else one for one in found]
        datasets = [source for source in found if isinstance(source, Dataset)]
        if datasets and self.burst_gap is not None:
            dataset, captured = bursts.in_timed_bursts(Dataset.join(datasets), self.burst_gap)
            return [Photos(dataset, captured=captured), *clips], chain
        if self.groups is not None:
            named = bursts.known_bursts([name for dataset in datasets for name in dataset.names], self.groups)
            found = [replace(dataset, groups=[named[name] for name in dataset.names]) for dataset in datasets]
        elif chain.deferred and not sequence and datasets:
            # A method that uses the whole set gets all the photos together. Each clip stays a set of its own.
            found = [Dataset.join(datasets), *clips]
        return [Photos(one, sequence) if isinstance(one, Dataset) else one for one in found], chain


def _gather(paths: Sequence[Path], animations: bool, report: Report) -> list[Dataset | Path]:
    """Each clip is a source, and so are the photos of a folder or an archive, and those named one after another."""

    def is_clip(path: Path) -> bool:
        return is_video(path) or (animations and is_animated(path))

    found: list[Dataset | Path] = []
    for are_photos, run in groupby(paths, lambda path: not (path.is_dir() or is_packed(path) or is_clip(path))):
        if are_photos:
            photos = list(run)
            for path in filter(is_animated, photos):
                warn(f"Only the first frame of {path} is classified. --sequence takes them all.")
            found.append(Dataset.of_files(list(map(str, photos))))
            continue
        for path in run:
            try:
                if path.is_dir():
                    found += _in_folder(path, animations)
                else:
                    found.append(packed_images(path) if is_packed(path) else path)
            except StablettaError as error:
                report(error)
    return found


def _in_folder(folder: Path, animations: bool) -> list[Dataset | Path]:
    # Paths are held as text, which takes a quarter of the memory of a `Path`.
    prefix = str(folder / "_")[:-1]
    photos = [prefix + name for name in list_images(folder)]
    clips = [folder / name for name in list_files(folder, VIDEO_SUFFIXES)]
    animated = {photo for photo in photos if animations and is_animated(Path(photo))}
    clips += [Path(photo) for photo in photos if photo in animated]
    photos = [photo for photo in photos if photo not in animated]
    if photos or clips:
        return [Dataset.of_files(photos), *clips] if photos else [*clips]
    if FolderContainer(folder).shards:
        return [packed_images(folder)]
    raise StablettaError(f"{folder}: the folder holds no images or videos")

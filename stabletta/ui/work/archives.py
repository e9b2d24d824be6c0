"""What a visitor's zip or heap of photos holds, found out as soon as it arrives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.data.conditions import Data
from stabletta.data.containers import member_name, zip_members
from stabletta.data.dataset import Dataset, in_pieces
from stabletta.imaging.conditions import Condition
from stabletta.imaging.images import is_clutter, is_image_name, load_image
from stabletta.ui.host import Host, Subject
from stabletta.ui.work.computation import PICTURES, SHORT, Turn, Updates, computation
from stabletta.ui.work.running import download

MOST_IMAGES = 500
_MOST_UNPACKED_MB = 300
# Some exports have a text file beside each image.
_MOST_ENTRIES = 3 * MOST_IMAGES
_CHECKED_AT_ONCE = 25
_WHAT_TO_DO = "Zip fewer, or run stabletta on your own machine, where there is no limit."


@dataclass(frozen=True)
class Contents:
    """The images of an upload. Each is decoded once, so that those which cannot be are named before any work."""

    images: int
    """How many have a label, or need none, whether they can be read or not."""
    classes: tuple[str, ...] = ()
    folders: tuple[Condition, ...] = ()
    """The conditions of a zip that is laid out by corruption, like ImageNet-C."""
    unlabelled: tuple[str, ...] = ()
    unreadable: Mapping[int, str] = field(default_factory=dict)
    """Why an image cannot be read, by its place in the upload."""
    checked: int = 0

    @property
    def usable(self) -> int:
        return self.images - len(self.unreadable)


@computation(PICTURES, "Looking inside…")
def look_inside(_: Host, upload: Path | tuple[Path, ...], turn: Turn) -> Updates[Contents]:
    """Yield what a zip or some photos hold, as more and more of the images have been checked."""
    images, contents = _open_zip(upload) if isinstance(upload, Path) else _open_photos(upload)
    contents = turn.known or contents
    for piece in turn.steps(in_pieces(range(contents.checked, len(images)), _CHECKED_AT_ONCE)):
        unreadable = {**contents.unreadable, **dict(_unreadable(images.subset(piece)))}
        contents = replace(contents, unreadable=unreadable, checked=piece[-1] + 1)
        yield contents


@dataclass(frozen=True)
class Naming:
    """A zip's classes, to be found among a model's."""

    subject: Subject
    classes: tuple[str, ...]


@computation(SHORT, "Checking the class names…")
def unknown_classes(host: Host, naming: Naming, _: Turn) -> Updates[list[str]]:
    """Yield one sentence for each class that the model cannot place."""
    yield from download(host, naming.subject)
    labels, sentences = host.model(naming.subject).labels, []
    for name in naming.classes:
        try:
            labels.find(name)
        except StablettaError:
            sentences.append(_why_unknown(name, labels))
    yield sentences


def _open_photos(photos: Sequence[Path]) -> tuple[Dataset, Contents]:
    images = replace(Dataset.of_files(list(map(str, photos))), names=[photo.name for photo in photos])
    return images, Contents(len(images))


def _open_zip(archive: Path) -> tuple[Dataset, Contents]:
    require_within_limits(archive)
    data = Data(archive)
    datasets = [data.dataset(condition) for condition in data.conditions()]
    container = datasets[0].container
    rows = sorted({row for dataset in datasets for row in dataset.rows})
    images = Dataset(container, rows, [container.names[row] for row in rows], [""] * len(rows))
    unlabelled = tuple(container.names[row] for row in sorted(set(range(len(container.names))) - set(rows)))
    classes = tuple(dict.fromkeys(name for dataset in datasets for name in dataset.class_names))
    return images, Contents(len(rows), classes, tuple(data.conditions()) if data.is_tree else (), unlabelled)


def require_within_limits(archive: Path) -> None:
    """Read a zip's directory. Nothing is ever unpacked, and no entry can yield more than it declares."""
    # The name decides how a file is read. One that is parquet too could name pictures anywhere on the host.
    if archive.suffix.lower() != ".zip":
        raise StablettaError(f"{archive.name} is not a zip. Upload a zip with one folder for each class.")
    members = [member for member in zip_members(archive) if not is_clutter(member_name(member))]
    size = sum(member.file_size for member in members) / 1e6
    if size > _MOST_UNPACKED_MB:
        raise StablettaError(
            f"{archive.name} unpacks to {size:,.0f} MB, and the limit here is {_MOST_UNPACKED_MB} MB. Save the images "
            "as JPEG, or zip fewer."
        )
    images = sum(is_image_name(member_name(member)) for member in members)
    for count, most, things in ((images, MOST_IMAGES, "images"), (len(members), _MOST_ENTRIES, "files")):
        if count > most:
            raise StablettaError(
                f"{archive.name} holds {count:,} {things}, and the limit here is {most:,} {things}. {_WHAT_TO_DO}"
            )


def _unreadable(images: Dataset) -> Iterator[tuple[int, str]]:
    for row, name, content in zip(images.rows, images.names, images.contents(range(len(images))), strict=True):
        try:
            if isinstance(content, StablettaError):
                raise content
            load_image(content, name=name)
        except StablettaError as error:
            yield row, error.message


def _why_unknown(name: str, labels: Labels) -> str:
    if labels.matches(name):
        options = " or ".join(f"{at} (listed after “{labels[at - 1]}”)" for at in labels.matches(name))
        return f"“{name}” fits several classes. Use the number: {options}."
    alike = ", ".join(f"“{labels[at]}”" for at in labels.resembling(name))
    return f"“{name}” is none of its classes." + f" It has {alike}." * bool(alike)

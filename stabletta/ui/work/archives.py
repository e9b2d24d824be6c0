"""A visitor's zip of labelled images, within limits."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from stabletta.core.errors import StablettaError
from stabletta.core.text import listing
from stabletta.data.conditions import Data
from stabletta.data.containers import member_name, zip_members
from stabletta.imaging.images import is_clutter
from stabletta.ui.host import Host
from stabletta.ui.screen.jobs import Computation

MOST_IMAGES = 500
_MOST_UNPACKED_MB = 300
# Some exports have a text file beside each image.
_MOST_ENTRIES = 3 * MOST_IMAGES


@dataclass(frozen=True)
class Contents:
    """What a visitor's zip holds."""

    images: int
    classes: tuple[str, ...]
    unlabelled: tuple[str, ...]

    @property
    def omission(self) -> str:
        count = len(self.unlabelled)
        if not count:
            return ""
        told = "1 image has no label and is" if count == 1 else f"{count} images have no label and are"
        return f"{told} left out: {listing(self.unlabelled, 5)}. Put each image in its class's folder."


def contents_of(archive: Path) -> Contents:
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
    data = None if len(members) > _MOST_ENTRIES else Data(archive)
    datasets = [data.dataset(condition) for condition in data.conditions()] if data else []
    if data is None or sum(map(len, datasets)) > MOST_IMAGES:
        raise StablettaError(
            f"{archive.name} holds {len(members):,} files, and the limit here is {MOST_IMAGES} images. Zip fewer, or "
            "run stabletta on your own machine, where there is no limit."
        )
    labelled = {row for dataset in datasets for row in dataset.rows}
    unlabelled = tuple(name for row, name in enumerate(datasets[0].container.names) if row not in labelled)
    return Contents(len(labelled), tuple(datasets[0].class_names), unlabelled)


def _look_inside(_: Host, archive: Path) -> Generator[Contents, None, None]:
    yield contents_of(archive)


look_inside: Computation[Contents] = Computation(_look_inside, "pictures")

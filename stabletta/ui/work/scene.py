"""A visitor's photo under the chosen corruption, and its previews."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.framing import IMAGENET_C_FRAMING, Batch, Framing, least_side
from stabletta.imaging.images import load_image, to_tensor
from stabletta.imaging.preparation import prepare
from stabletta.imaging.thumbnails import data_uri
from stabletta.ui.host import Host
from stabletta.ui.work.computation import PICTURES, Computation, Turn, Updates

_PREVIEW_SIDE = 560
_READING = "Reading the photo…"


@dataclass(frozen=True)
class Scene:
    photo: Path
    condition: Condition = CLEAN

    def batch(self, framings: Sequence[Framing]) -> Batch:
        return prepare([open_upload(self.photo, least_side(framings))], framings, self.condition)


def open_upload(path: Path, side: int | None = None) -> Image.Image:
    """Open a photo so that errors name the visitor's file and not its place on the server."""
    return load_image(path, name=path.name, least_side=side)


def _whole(_host: Host, photo: Path, _turn: Turn) -> Updates[str]:
    """Yield the photo as the server reads it, since a browser cannot show every format."""
    picture = open_upload(photo, _PREVIEW_SIDE)
    picture.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    yield data_uri(to_tensor(picture), _PREVIEW_SIDE)


def _before_and_after(_host: Host, scene: Scene, _turn: Turn) -> Updates[list[str]]:
    framing = IMAGENET_C_FRAMING
    picture = open_upload(scene.photo, least_side([framing]))
    yield [data_uri(prepare([picture], [framing], one).crops[framing][0]) for one in (CLEAN, scene.condition)]


preview: Computation[str] = Computation(_whole, PICTURES, _READING)
comparison: Computation[list[str]] = Computation(_before_and_after, PICTURES, _READING)
partner_preview: Computation[str] = Computation(_whole, PICTURES, _READING)

"""A visitor's photo under the chosen corruption."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image

from stabletta.data.conditions import CLEAN, Condition
from stabletta.errors import StablettaError
from stabletta.framing import Batch, Framing
from stabletta.images import load_image
from stabletta.preparation import prepare


@dataclass(frozen=True)
class Scene:
    photo: Path
    condition: Condition = CLEAN

    def batch(self, framings: Iterable[Framing]) -> Batch:
        return prepare([open_upload(self.photo)], list(framings), self.condition)


def open_upload(path: Path, role: str = "") -> Image.Image:
    """Messages name the visitor's file, not its place on the server."""
    name = f"{role} {path.name}" if role else path.name
    if not path.exists():
        raise StablettaError(f"{name} is no longer on the server. Upload it again.")
    return load_image(path, name=name)


def join(batches: Sequence[Batch]) -> Batch:
    crops = {framing: torch.cat([batch.crops[framing] for batch in batches]) for framing in batches[0].crops}
    return Batch(crops, [identity for batch in batches for identity in batch.identities])

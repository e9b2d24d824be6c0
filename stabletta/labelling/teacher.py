"""The teacher: an image-text model that knows the classes by name, and a feature model that knows what looks alike."""

import platform
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from stabletta.core.choices import DINOV2, SIGLIP
from stabletta.core.devices import choose_device
from stabletta.core.errors import StablettaError, warn
from stabletta.core.labels import Labels
from stabletta.core.paths import PathLike, example_photos
from stabletta.models.classifier import Classifier
from stabletta.models.engines.selection import EngineChoice
from stabletta.models.hub import is_downloaded
from stabletta.models.loading import is_image_text, locate_model, reading
from stabletta.models.preprocessing import Overrides
from stabletta.models.text_tower import TextTower
from stabletta.models.towers import load_backbone, load_towers

NONE, AUTO = "none", "auto"
_MEGABYTES = {SIGLIP: 815, DINOV2: 88}
# The prompt of SigLIP's model card. The mean of several did no better, and each costs a pass for every class.
_PROMPTS = ("this is a photo of {}.",)


@dataclass(frozen=True)
class Teacher:
    """Either part may be missing. Their weights never change, so threads and visitors can share them."""

    tower: Classifier | None = None
    text: TextTower | None = None
    backbone: Classifier | None = None

    @property
    def networks(self) -> list[Classifier]:
        """What looks at each picture, the image tower first."""
        return [network for network in (self.tower, self.backbone) if network]

    def head(
        self, labels: Labels, descriptions: Mapping[str, str], advance: Callable[[float], None] = lambda share: None
    ) -> torch.Tensor | None:
        """Return the `[C, D]` weights that turn unit embeddings into logits. A description stands in for a name."""
        if self.text is None:
            return None
        names = self.text.embed_once(labels.names, _PROMPTS, advance).clone()
        if descriptions:
            names[[labels.find(name) for name in descriptions]] = self.text.embed(list(descriptions.values()), _PROMPTS)
        return self.text.scale * names


def teacher_names(teacher: PathLike | None, features: PathLike | None = AUTO) -> tuple[str | None, str | None]:
    """Return the image-text model and the feature model that these arguments stand for."""
    first, second = (None if str(name).lower() == NONE else str(name) for name in (teacher, features))
    return first, (first and DINOV2) if second == AUTO else second


def load_teacher(teacher: str | None, features: str | None, loading: Mapping[str, Any]) -> Teacher:
    """Load what `teacher_names` gave. Of the arguments of `load`, it takes the device, precision and backend."""
    missing = [name for name in (teacher, features) if name and not is_downloaded(name)]
    if missing:
        sized = (f"{name} ({_MEGABYTES[name]} MB)" if name in _MEGABYTES else name for name in missing)
        warn(f"Downloading {' and '.join(sized)}, once. With --teacher none, nothing is downloaded.")
    choice, micro_batch, loaded = _engine_choice(loading), loading.get("micro_batch"), Teacher()
    try:
        if teacher:
            if not is_image_text(teacher):
                raise StablettaError(f"{teacher} is no image-text model, such as {SIGLIP}.")
            with reading(teacher):
                tower, text, _ = load_towers(locate_model(teacher), teacher, Overrides(), choice, micro_batch)
            loaded = Teacher(tower, text)
        if features:
            with reading(features):
                loaded = replace(loaded, backbone=load_backbone(locate_model(features), features, choice, micro_batch))
    except StablettaError as error:
        raise StablettaError(f"{error} To work without a teacher, give --teacher none.") from error
    return loaded


def read_descriptions(text: str) -> dict[str, str]:
    """Read lines like `A17: a cracked solar cell`. A tab or an equals sign may stand for the colon."""
    descriptions = {}
    for number, line in enumerate(text.splitlines(), 1):
        parts = [part.strip() for part in re.split(r"[:=\t]", line, maxsplit=1)]
        if any(parts) and (len(parts) < 2 or not all(parts)):
            raise StablettaError(f"Line {number} of the descriptions is not like “A17: a cracked solar cell”.")
        if any(parts):
            descriptions[parts[0]] = parts[1]
    return descriptions


def require_described(labels: Labels, descriptions: Mapping[str, str]) -> None:
    """Refuse a description of a class that the model lacks."""
    for name in descriptions:
        if labels.lookup(name) is None:
            alike = "".join(f" Did you mean {labels[index]!r}?" for index in labels.resembling(name)[:1])
            raise StablettaError(f"The model has no class {name!r} to describe.{alike}")


def _engine_choice(loading: Mapping[str, Any]) -> EngineChoice:
    """Take a lower precision on a CPU. The teacher is most of the wait, and no plain answer depends on it."""
    device = choose_device(loading.get("device", "auto"))
    choice = EngineChoice(device, loading.get("precision", "auto"), loading.get("backend", "auto"), example_photos())
    if choice.precision != "auto" or not choice.can_use_openvino or platform.machine() not in ("x86_64", "AMD64"):
        return choice
    from stabletta.models.engines.openvino import has_native

    return replace(choice, precision="bf16" if has_native("bf16") else "int8")

"""Each library's preprocessing in our terms, and the parts of it that a user replaces."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from stabletta.core.choices import FRAMINGS
from stabletta.core.errors import StablettaError, first_line, require_choice, require_range
from stabletta.models.network import Preprocessing

MAX_SIDE = 4096
BLACK = (0, 0, 0)
RANGES = {
    "0..1": ((0.0,) * 3, (1.0,) * 3),
    "-1..1": ((0.5,) * 3, (0.5,) * 3),
    "0..255": ((0.0,) * 3, (1 / 255,) * 3),
}
"""The mean and the std that bring pixels from 0..1 to each range."""

Numbers = float | Sequence[float] | None


@dataclass(frozen=True)
class Overrides:
    """The parts of a model's preprocessing that the user replaces. `whole` is applied first."""

    size: tuple[int, int] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    whole: Preprocessing | None = None
    bgr: bool | None = None
    framing: str | None = None

    @classmethod
    def checked(
        cls,
        size: Numbers = None,
        mean: Numbers = None,
        std: Numbers = None,
        whole: Preprocessing | Mapping[str, Any] | None = None,
        bgr: bool | None = None,
        framing: str | None = None,
    ) -> "Overrides":
        if framing is not None:
            require_choice("framing", framing, FRAMINGS)
        if isinstance(whole, Mapping):
            whole = from_fields(whole)
        if size is None and whole:
            size = whole.size
        sides = _numbers("size", size, 2, "one number, or the height and the width")
        means, stds = (_numbers(*given, 3, "one number, or three for RGB") for given in (("mean", mean), ("std", std)))
        for side in sides or ():
            require_range("The size", int(side) if side.is_integer() else side, 1, MAX_SIDE)
        if stds and min(stds) <= 0:
            raise StablettaError(f"The std must be above 0, not {std!r}.")
        if means and max(means) > 1:
            raise StablettaError(
                f"The mean and std are for pixels in 0..1, so divide them by 255; {mean!r} is above 1."
            )
        return cls((int(sides[0]), int(sides[1])) if sides else None, means, stds, whole, bgr, framing)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `load` that make these overrides again, as JSON values."""
        parts: dict[str, Any] = {"size": self.size, "mean": self.mean, "std": self.std, "bgr": self.bgr}
        parts |= {"framing": self.framing, "preprocessing": self.whole and as_fields(self.whole)}
        return json.loads(json.dumps({key: value for key, value in parts.items() if value is not None}))

    @property
    def pins(self) -> bool:
        """Whether the user has given more than the size, and so knows the preprocessing."""
        return self != Overrides(self.size)

    def applied_to(self, own: Preprocessing) -> Preprocessing:
        """Return `own` with these parts replaced."""
        own = self.whole or own
        mean, std = (_numbers("mean and std", given, 3, "one number or three") or () for given in (own.mean, own.std))
        bgr = own.bgr if self.bgr is None else self.bgr
        changed = self._resized(replace(own, mean=self.mean or mean, std=self.std or std, bgr=bgr))
        changed = framed(changed, self.framing) if self.framing else changed
        # Equal preprocessings then compare as equal, however their sizes were written.
        return replace(changed, size=changed.framing.size, resize=changed.framing.resize)

    def _resized(self, changed: Preprocessing) -> Preprocessing:
        """A new size keeps the share of the picture that the crop takes."""
        before = changed.framing
        if self.size is None or self.size == before.size:
            return changed
        if isinstance(before.resize, int) and (self.size[0] == self.size[1] or changed.pad_to_square):
            return replace(changed, size=self.size, resize=before.resize * max(self.size) // max(before.size))
        old = (before.resize, before.resize) if isinstance(before.resize, int) else before.resize
        height, width = (old[axis] * self.size[axis] // before.size[axis] for axis in (0, 1))
        cover = changed.cover or isinstance(before.resize, int)
        return replace(changed, size=self.size, resize=(height, width), cover=cover)


def framed(own: Preprocessing, framing: str) -> Preprocessing:
    """Return the preprocessing with one of `FRAMINGS`. A model that has it already keeps its share of the picture."""
    if framing_name(own) == framing:
        return own
    height, width = own.framing.size
    if framing != "crop":
        pads = framing == "pad"
        return replace(own, resize=(height, width), cover=False, pad_to_square=pads, pad_colour=BLACK if pads else None)
    resize = height if height == width else (height, width)
    return replace(own, resize=resize, cover=height != width, pad_to_square=False, pad_colour=None)


def framing_name(own: Preprocessing) -> str:
    return "pad" if own.pad_to_square else "crop" if own.cover or isinstance(own.framing.resize, int) else "squash"


def as_fields(own: Preprocessing) -> dict[str, Any]:
    """Return a preprocessing's fields as JSON values. The two that recipes of format 1 lack stand only if set."""
    framing = own.framing
    resize = framing.resize if isinstance(framing.resize, int) else list(framing.resize)
    fields: dict[str, Any] = {"size": list(framing.size), "resize": resize, "interpolation": own.interpolation}
    fields |= {"pad_to_square": own.pad_to_square, "cover": own.cover}
    fields |= {"mean": [float(value) for value in own.mean], "std": [float(value) for value in own.std]}
    later = {"bgr": own.bgr, "pad_colour": own.pad_colour and list(own.pad_colour)}
    return fields | {key: value for key, value in later.items() if value}


def from_fields(fields: Mapping[str, Any]) -> Preprocessing:
    """Make a preprocessing from its fields as JSON values."""
    values: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
    try:
        return Preprocessing(**values)
    except TypeError as error:
        raise StablettaError(f"This is no preprocessing: {first_line(error)}.") from error


def timm_recipe(config: dict[str, Any], size: tuple[int, int] | None = None) -> Preprocessing:
    height, width = size or config["input_size"][1:]
    resize = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    mode = config.get("crop_mode") or "center"
    cover = mode == "center" and resize[0] != resize[1]
    sides = resize if mode == "squash" or cover else max(resize)
    mean, std, pads = tuple(config["mean"]), tuple(config["std"]), mode == "border"
    return Preprocessing((height, width), sides, config["interpolation"], mean, std, pad_to_square=pads, cover=cover)


def torchvision_recipe(weights: Any) -> Preprocessing:
    recipe = weights.transforms()
    size, resize = recipe.crop_size[0], recipe.resize_size[0]
    return Preprocessing(size, resize, recipe.interpolation.value, recipe.mean, recipe.std)


def _numbers(what: str, given: Numbers, count: int, form: str) -> tuple[float, ...] | None:
    """Return `count` finite numbers. A single one stands for them all."""
    if given is None:
        return None
    try:
        values = torch.as_tensor(given, dtype=torch.float64).flatten().tolist()
    except (TypeError, ValueError):
        values = []
    if len(values) not in (1, count) or not all(map(math.isfinite, values)):
        raise StablettaError(f"The {what} must be {form}, not {given!r}.")
    return tuple(values * (count // len(values)))

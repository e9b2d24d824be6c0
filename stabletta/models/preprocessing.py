"""Each library's preprocessing in our terms, and the parts of it that a user replaces."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from PIL import Image

from stabletta.core.errors import StablettaError, first_line, require_range
from stabletta.models.network import Preprocessing

MAX_SIDE = 4096

Numbers = float | Sequence[float] | None


@dataclass(frozen=True)
class Overrides:
    """The parts of a model's preprocessing that the user replaces. `whole` is applied first."""

    size: tuple[int, int] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    whole: Preprocessing | None = None

    @classmethod
    def checked(
        cls, size: Numbers, mean: Numbers, std: Numbers, whole: Preprocessing | Mapping[str, Any] | None
    ) -> "Overrides":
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
        return cls((int(sides[0]), int(sides[1])) if sides else None, means, stds, whole)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `load` that make these overrides again, as JSON values."""
        whole = self.whole and asdict(self.whole)
        parts = {"size": self.size, "mean": self.mean, "std": self.std, "preprocessing": whole}
        given = {key: value for key, value in parts.items() if value}
        return json.loads(json.dumps(given, default=lambda array: array.tolist()))

    def applied_to(self, own: Preprocessing) -> Preprocessing:
        """Return `own` with these parts replaced. A new size keeps the share of the picture that the crop takes."""
        own = self.whole or own
        mean, std = (_numbers("mean and std", given, 3, "one number or three") or () for given in (own.mean, own.std))
        changed = replace(own, mean=self.mean or mean, std=self.std or std)
        before = changed.framing
        if self.size is None or self.size == before.size:
            return changed
        if isinstance(before.resize, int) and (self.size[0] == self.size[1] or own.pad_to_square):
            return replace(changed, size=self.size, resize=before.resize * max(self.size) // max(before.size))
        old = (before.resize, before.resize) if isinstance(before.resize, int) else before.resize
        height, width = (old[axis] * self.size[axis] // before.size[axis] for axis in (0, 1))
        cover = own.cover or isinstance(before.resize, int)
        return replace(changed, size=self.size, resize=(height, width), cover=cover)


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


def transformers_recipe(config: dict[str, Any]) -> Preprocessing:
    def sides(size: dict[str, int]) -> int | tuple[int, int]:
        return size.get("shortest_edge") or (size["height"], size["width"])

    resize = sides(config["size"])
    size = sides(config["crop_size"]) if config.get("do_center_crop") else resize
    if config.get("crop_pct") and isinstance(resize, int):
        # ConvNeXt's processor, which ResNets share, squashes from 384 px up and crops below that.
        squashes = resize >= 384 and not config.get("do_center_crop")
        resize = (resize, resize) if squashes else int(resize / config["crop_pct"])
    given = (config["image_mean"], config["image_std"]) if config.get("do_normalize") else (0.0, 1.0)
    mean, std = (torch.tensor(values, dtype=torch.float64).flatten().tolist() for values in given)
    # The classifier's pixels are already in 0..1, so any other rescaling folds into the normalisation.
    gain = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    interpolation = Image.Resampling(int(config.get("resample", Image.Resampling.BILINEAR))).name.lower()
    if config.get("do_flip_channel_order") or config.get("include_top") or config.get("rescale_offset"):
        raise StablettaError("This model's image processor has steps that stabletta cannot reproduce; use timm's copy.")
    return Preprocessing(size, resize, interpolation, [m / gain for m in mean], [s / gain for s in std])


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

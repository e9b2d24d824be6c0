"""The image processors of transformers, each as a `Preprocessing`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from stabletta.core.errors import StablettaError
from stabletta.models.network import Preprocessing
from stabletta.models.preprocessing import BLACK, Overrides

# On a ramp from 0 to 1, rounding differs by under 0.003 on average, and a crop of 87.5% from the whole side by 0.02.
_MOST_DIFFERENCE = 0.008

Side = int | tuple[int, int]


def has_processor(folder: Path) -> bool:
    return any(folder.glob("*processor_config.json"))


def read_preprocessing(folder: Path, config: Any, name: str, overrides: Overrides) -> Preprocessing:
    """Return what the folder's processor does. A Trainer's checkpoint has none, unless the Trainer was given one."""
    import transformers

    if not has_processor(folder):
        side = getattr(config, "image_size", 224)
        return Preprocessing(side if isinstance(side, int) else (side[0], side[1]))
    if overrides.whole:
        return overrides.whole
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    found = _translated(type(processor).__name__, processor.to_dict())
    if not (overrides.framing and overrides.mean and overrides.std) and not _agrees(found, processor):
        raise StablettaError(
            f"{name} has a {type(processor).__name__} with steps that stabletta cannot reproduce. "
            "To come close, give --framing, --mean and --std."
        )
    return found


def _translated(kind: str, config: Mapping[str, Any]) -> Preprocessing:
    size, resize = _sides(kind, config)
    given = (config["image_mean"], config["image_std"]) if config.get("do_normalize") else (0.0, 1.0)
    mean, std = (torch.tensor(values, dtype=torch.float64).expand(3) for values in given)
    rescales = config.get("do_rescale", True)
    # EfficientNet's processor can subtract 1 after rescaling, and divide by the std twice.
    mean = mean + bool(rescales and config.get("rescale_offset"))
    if config.get("include_top"):
        std = std * torch.tensor(config["image_std"], dtype=torch.float64)
    bgr = bool(config.get("do_flip_channel_order")) or kind.startswith("PPLCNet")
    # The classifier's pixels are already in 0..1, so any other rescaling folds into the normalisation.
    gain = 255 * (config.get("rescale_factor", 1 / 255) if rescales else 1)
    mean, std = ((values.flip(0) if bgr else values) / gain for values in (mean, std))
    interpolation = Image.Resampling(int(config.get("resample", Image.Resampling.BILINEAR))).name.lower()
    found = Preprocessing(size, resize, interpolation, mean.tolist(), std.tolist(), bgr=bgr)
    is_letterboxed = config.get("do_thumbnail") and config.get("do_pad")
    return replace(found, pad_to_square=True, pad_colour=BLACK) if is_letterboxed else found


def _sides(kind: str, config: Mapping[str, Any]) -> tuple[Side, Side]:
    """Return the size of the crop, and what the picture is resized to before it."""

    def sides(size: Mapping[str, int]) -> Side:
        return size.get("shortest_edge") or (size["height"], size["width"])

    resize, crops = config.get("resize_short") or sides(config["size"]), config.get("do_center_crop")
    size = sides(config["crop_size"]) if crops else resize
    if kind.startswith("Perceiver") and crops:
        # It crops first, to the share of the short side that `size` has of `crop_size`.
        return resize, config["crop_size"]["height"]
    if kind.startswith("Levit") and isinstance(resize, int):
        return size, int(256 / 224 * resize)
    if kind.startswith("PoolFormer") and config.get("crop_pct"):
        return size, int((resize if isinstance(resize, int) else resize[0]) / config["crop_pct"])
    if config.get("crop_pct") and isinstance(resize, int):
        # ConvNeXt's processor, which ResNets share, squashes from 384 px up and crops below that.
        return size, (resize, resize) if resize >= 384 and not crops else int(resize / config["crop_pct"])
    return size, resize


def _agrees(found: Preprocessing, processor: Any) -> bool:
    """Compare the two on a picture whose colours tell each place. A processor may keep a size that ours crops."""
    down = Image.linear_gradient("L")
    ramps = [one.resize((640, 480)) for one in (down, down.rotate(90), down.rotate(180))]
    picture = Image.merge("RGB", ramps)
    theirs, ours = processor(picture, return_tensors="pt")["pixel_values"][0], found.framing.cut(picture) / 255
    if theirs.shape != ours.shape:
        return theirs.ndim == 3
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (found.mean, found.std))
    difference = theirs * std + mean - (ours.flip(0) if found.bgr else ours)
    # A small size magnifies a crop that is rounded the other way.
    return bool(difference.abs().mean() < _MOST_DIFFERENCE + 1 / min(ours.shape[1:]))

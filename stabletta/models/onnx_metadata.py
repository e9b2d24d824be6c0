"""What an ONNX file, or the configuration beside it, states about its preprocessing and its classes."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from stabletta.core.class_names import NAME_KEYS, class_names_in, names_among
from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels, named_labels
from stabletta.models.checkpoints import read_config
from stabletta.models.network import PARTS, Preprocessing
from stabletta.models.onnx_graphs import OnnxFile
from stabletta.models.preprocessing import RANGES, Overrides, from_fields, timm_recipe
from stabletta.models.processors import has_processor, read_preprocessing
from stabletta.models.sources import timm_config, timm_labels

# ONNX's MetadataProps.md defines these, in any case. Windows ML reads them, and Azure's Custom Vision writes them.
_PIXEL_RANGES = {
    "nominalrange_0_255": RANGES["0..255"],
    "normalized_0_1": RANGES["0..1"],
    "normalized_1_1": RANGES["-1..1"],
    "nominalrange_16_235": ((-16 / 219,) * 3, (1 / 219,) * 3),
}
_CUSTOM_VISION = "customvision.preprocess."


def stated_preprocessing(
    path: Path, metadata: Mapping[str, str], name: str, takes_bytes: bool, overrides: Overrides
) -> tuple[Preprocessing, frozenset[str]]:
    """Return the preprocessing, and those of its parts that are only assumed."""
    whole = _whole(path, metadata, name, overrides)
    if whole:
        return whole, frozenset()
    properties = path.with_name("metadata_properties.json")
    stated = {**(json.loads(properties.read_bytes()) if properties.is_file() else {}), **metadata}
    return _image_metadata({key.lower(): str(value).lower() for key, value in stated.items()}, name, takes_bytes)


def _whole(path: Path, metadata: Mapping[str, str], name: str, overrides: Overrides) -> Preprocessing | None:
    if "preprocessing" in metadata:
        own = from_fields(json.loads(metadata["preprocessing"]))
        border = json.loads(metadata.get("border", "null"))
        return replace(own, pad_colour=tuple(border)) if border else own
    if metadata.get("author") == "Ultralytics":
        return _ultralytics(metadata, name)
    folder = _folder_with(path, "preprocessor_config.json")
    if has_processor(folder):
        return read_preprocessing(folder, None, name, overrides)
    config = timm_config(_folder_with(path, "config.json"))
    return timm_recipe(config) if "crop_pct" in config else None


def stated_labels(path: Path, file: OnnxFile, name: str) -> Labels | None:
    text = next((file.metadata[key] for key in NAME_KEYS if file.metadata.get(key)), None)
    if text or file.class_names:
        return named_labels(class_names_in(text, name) if text else file.class_names)
    folder = _folder_with(path, "config.json")
    names = read_config(folder).get("id2label")
    return named_labels(names_among(names)) if names else timm_labels(timm_config(folder))


def _ultralytics(metadata: Mapping[str, str], name: str) -> Preprocessing:
    """Its classifiers take 0..1, cropped from the whole short side or, if the size is not square, squashed."""
    if metadata.get("task", "classify") != "classify":
        raise StablettaError(f"{name} is an Ultralytics model for the task {metadata['task']!r}, and is no classifier.")
    size = Overrides.checked(json.loads(metadata.get("imgsz", "224").replace("(", "[").replace(")", "]"))).size
    assert size is not None
    return Preprocessing(size, size[0] if size[0] == size[1] else size, "bilinear", *RANGES["0..1"])


def _image_metadata(stated: Mapping[str, str], name: str, takes_bytes: bool) -> tuple[Preprocessing, frozenset[str]]:
    if stated.get("image.colorspacegamma", "srgb") != "srgb":
        raise StablettaError(f"{name} states that it takes linear light, and stabletta feeds sRGB.")
    own, assumed = Preprocessing(), PARTS
    pixels = stated.get("image.nominalpixelrange", "nominalrange_0_255" * takes_bytes)
    if pixels:
        if pixels not in _PIXEL_RANGES:
            raise StablettaError(f"{name} states the unknown pixel range {pixels!r}.")
        mean, std = _normalised(*_PIXEL_RANGES[pixels], stated)
        own, assumed = replace(own, mean=mean, std=std), assumed - {"values"}
    if "image.bitmappixelformat" in stated:
        own, assumed = replace(own, bgr=stated["image.bitmappixelformat"].startswith("bgr")), assumed - {"order"}
    size = [int(stated.get(f"{_CUSTOM_VISION}target{side}", 0)) for side in ("height", "width")]
    if all(size):
        crops = stated.get(f"{_CUSTOM_VISION}cropmethod") == "fullimageshorterside"
        whole = replace(own, size=max(size), resize=max(size))
        own = Overrides.checked(size, framing="crop" if crops else "squash").applied_to(whole)
        assumed -= {"framing"}
    return own, assumed


def _normalised(
    mean: tuple[float, ...], std: tuple[float, ...], stated: Mapping[str, str]
) -> tuple[list[float], list[float]]:
    """Fold Custom Vision's own normalisation, which follows the range, into the range."""
    shifts = json.loads(stated.get(f"{_CUSTOM_VISION}normalizemean", "null")) or [0] * 3
    scales = json.loads(stated.get(f"{_CUSTOM_VISION}normalizestd", "null")) or [1] * 3
    means = [own + shift * step for own, shift, step in zip(mean, shifts, std, strict=True)]
    return means, [step * scale for step, scale in zip(std, scales, strict=True)]


def _folder_with(path: Path, file: str) -> Path:
    """Return the folder in which to look for `file`: the graph's own or, as transformers has it, that above `onnx`."""
    is_above = path.parent.name == "onnx" and not path.with_name(file).is_file()
    return path.parent.parent if is_above else path.parent

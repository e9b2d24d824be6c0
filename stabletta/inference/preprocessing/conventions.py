"""The usual ways to prepare a picture, and how each is put in words and in flags."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean

from stabletta.core.choices import FRAMINGS
from stabletta.models.network import Preprocessing
from stabletta.models.preprocessing import RANGES, framed, framing_name

Values = tuple[Sequence[float], Sequence[float]]
"""A mean and a std."""

_IMAGENET: Values = tuple(Preprocessing().mean), tuple(Preprocessing().std)
# Caffe's and Keras's ResNets and VGGs subtract ImageNet's mean, and keep the 255 levels.
_CENTRED: Values = _IMAGENET[0], RANGES["0..255"][1]
_WORDS = {
    "ImageNet's mean and std": _IMAGENET,
    **{f"pixels in {name}": values for name, values in RANGES.items()},
    "pixels in 0..255 less ImageNet's mean": _CENTRED,
}
_FRAMING_WORDS = {"crop": "cropped", "squash": "squashed", "pad": "padded with black"}
_LARGEST_STD_OF_LEVELS = 0.01


def in_levels(own: Preprocessing) -> Preprocessing:
    """Return the preprocessing that leaves pixels in 0..255."""
    return replace(own, mean=RANGES["0..255"][0], std=RANGES["0..255"][1])


def is_in_levels(own: Preprocessing) -> bool:
    return max(own.std) < _LARGEST_STD_OF_LEVELS


def recoloured(own: Preprocessing, parts: Collection[str], levels: bool, is_grey: bool) -> list[Preprocessing]:
    """Return the conventions for the values and the order, as far as these are among `parts`, on one of two scales."""
    usual = [RANGES["0..255"], _CENTRED] if levels else [_IMAGENET, RANGES["-1..1"], RANGES["0..1"]]
    found = []
    for mean, std in usual if "values" in parts else [(own.mean, own.std)]:
        if is_grey:
            mean, std = (fmean(mean),) * 3, (fmean(std),) * 3
        for bgr in (False, True) if "order" in parts else (own.bgr,):
            # Some give each colour its own numbers. Others read with OpenCV, and use the numbers as they stand.
            orders = (-1, 1) if bgr and "values" in parts else (1,)
            found += [replace(own, mean=tuple(mean[::at]), std=tuple(std[::at]), bgr=bgr) for at in orders]
    return list(dict.fromkeys(found))


def reframed(own: Preprocessing, loaded: Preprocessing) -> list[Preprocessing]:
    """Return `own` with each framing. The crop is that which the model was `loaded` with."""
    return [framed(replace(loaded, mean=own.mean, std=own.std, bgr=own.bgr), name) for name in FRAMINGS]


def in_words(own: Preprocessing) -> str:
    given = sorted(own.mean), sorted(own.std)
    known = (words for words, (mean, std) in _WORDS.items() if given == (sorted(mean), sorted(std)))
    values = next(known, f"the mean {_numbers(own.mean)} and the std {_numbers(own.std)}")
    return f"{values}, {'BGR' if own.bgr else 'RGB'}, {_FRAMING_WORDS[framing_name(own)]}"


def as_arguments(own: Preprocessing) -> dict[str, object]:
    """Return the arguments of `load` that turn the preprocessing which a model was loaded with into this one."""
    return {"mean": list(own.mean), "std": list(own.std), "bgr": own.bgr, "framing": framing_name(own)}


def as_flags(own: Preprocessing) -> str:
    framing = framing_name(own)
    cut = f" --framing {framing}" * (framing != "crop")
    return f"--mean {_numbers(own.mean)} --std {_numbers(own.std)}{' --bgr' * own.bgr}{cut}"


def _numbers(values: Sequence[float]) -> str:
    return ",".join(f"{round(value, 6):g}" for value in (values[:1] if len(set(values)) == 1 else values))

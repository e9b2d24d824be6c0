"""The names of the corruptions, their groups, and the mean corruption error."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from stabletta.core.errors import require_choice

SEVERITIES = (1, 2, 3, 4, 5)

# AlexNet's top-1 error on the official files, averaged over the five severities.
ALEXNET_ERROR = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
    "speckle_noise": 0.845388,
    "gaussian_blur": 0.787108,
    "spatter": 0.717512,
    "saturate": 0.658248,
}

NAMES = tuple(ALEXNET_ERROR)
HELD_OUT = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
TEST = tuple(name for name in NAMES if name not in HELD_OUT)
GROUPS = {"all": NAMES, "test": TEST, "held-out": HELD_OUT}


def expand(names: Iterable[str]) -> tuple[str, ...]:
    """Replace each group's name by its members, keeping the order and dropping repeats. "clean" passes through."""
    expanded: list[str] = []
    for name in names:
        require_choice("corruption", name, ("clean", *GROUPS, *NAMES))
        expanded.extend(GROUPS.get(name, (name,)))
    return tuple(dict.fromkeys(expanded))


def mean_corruption_error(errors: Mapping[str, Sequence[float]]) -> float:
    """Return the mean, over the corruptions given, of the model's error divided by AlexNet's.

    `errors` has five error fractions per corruption, one per severity. The published mCE is this over `TEST`, × 100.
    """
    return fmean(fmean(by_severity) / ALEXNET_ERROR[name] for name, by_severity in errors.items())


def in_words(name: str) -> str:
    return name.replace("_", " ")

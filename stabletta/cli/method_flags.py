"""The flags that spell a method's setting: `-n 8` is `n=8` in the brackets of each method that has it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from stabletta.cli.options import integers, listed, read_each
from stabletta.core import choices
from stabletta.core.errors import StablettaError, require_choice


def _numbers(text: str) -> list[float]:
    return read_each(text, float, "numbers")


def _ranges(text: str) -> list[tuple[float, float]]:
    def ends(part: str) -> tuple[float, float]:
        low, high = part.split("-")
        return float(low), float(high)

    return read_each(text, ends, "ranges like 0.7-1")


def _switches(text: str) -> list[bool]:
    for switch in listed(text):
        require_choice("switch", switch, ("on", "off"))
    return [switch == "on" for switch in listed(text)]


def _modes(text: str) -> list[str]:
    return list(choices.MODES) if text == "all" else listed(text)


# For each setting: how its values are read, and its help. One that is not read is a flag without a value.
_FLAGS: dict[str, tuple[Callable[[str], list[Any]] | None, str]] = {
    "n": (integers, "Views per image. Default: 32."),
    "k": (integers, "The logits that NSS keeps in each view. Default: 10."),
    "views": (listed, f"For tta: {', '.join(choices.POLICIES)}."),
    "vote": (listed, f"{', '.join(choices.VOTES)}."),
    "partner": (listed, f"{', '.join(choices.PARTNERS)}."),
    "weights": (_ranges, "The range of the image's share in a mixup, like 0.7-1."),
    "early_stop": (None, "Make no more views once the vote is settled."),
    "span": (listed, "What a set stage draws on: stream (default), batch, causal or window:L."),
    "mode": (_modes, f"TENT's mode for a duo: {', '.join(choices.MODES)}; in eval, also all. Default: joint."),
    "optimizer": (listed, "adam or sgd. Default: the method's own."),
    "rate": (_numbers, "The learning rate of the only model, or of the large one."),
    "small_rate": (_numbers, "The learning rate of the small model."),
    "rate_scale": (_numbers, "A factor on the learning rates. Default: 1."),
    "steps": (integers, "Updates per batch. Default: 1."),
    "eta": (_switches, "ETA's weighting of reliable samples: off (default) or on."),
    "guard": (_switches, "TENT's guard against collapse: on (default) or off."),
    "frozen_statistics": (listed, "BatchNorm of a member that does not adapt: source (default) or batch."),
}


@dataclass(frozen=True)
class MethodFlags:
    """A command that has an argument of this type gets a flag for each setting in the table."""

    given: Mapping[str, Any]

    @staticmethod
    def parameters() -> list[inspect.Parameter]:
        found = []
        for name, (read, text) in _FLAGS.items():
            kind = Annotated[str | None if read else bool, Option(_spelled(name), help=text)]  # type: ignore[valid-type]
            default = None if read else False
            found.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind))
        return found

    def lists(self) -> dict[str, list[Any]]:
        """Return the values of each setting that was given, for a command that tries them all."""
        given = {name: value for name, value in self.given.items() if value not in (None, False)}
        return {name: read(given[name]) if read else [True] for name, (read, _) in _FLAGS.items() if name in given}

    def values(self) -> dict[str, Any]:
        """Return the one value of each setting that was given."""
        lists = self.lists()
        for name, values in lists.items():
            if len(values) > 1:
                raise StablettaError(f"{_spelled(name)} takes one value here. eval compares several.")
        return {name: values[0] for name, values in lists.items()}


def _spelled(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"

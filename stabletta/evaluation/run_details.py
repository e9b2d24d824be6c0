"""The words that tell a stream's runs apart."""

from collections.abc import Mapping, Sequence
from typing import Any

from stabletta.evaluation.entries import bare_name
from stabletta.evaluation.plan import Run
from stabletta.methods.adaptation.statistics import InModes
from stabletta.methods.base import Method
from stabletta.methods.random_views import RandomViews
from stabletta.methods.settings import settings_in_effect
from stabletta.methods.voting import Voting
from stabletta.methods.wording import setting_words

_LONGEST_TEXT = 80
_MOST_VALUES = 8


def details_of(run: Run, runs: Sequence[Run]) -> dict[str, str]:
    """Return the words that tell a run from the other `runs` of its stream, by method and setting.

    One that stands for a chain, as `auto` and a recipe do, names the chain instead.
    """
    if set(bare_name(run.name).split("+")) != {method.name for method in run.chain.methods}:
        return {"chain": run.chain.name}
    alike = [other.chain.methods for other in runs if (other.chain.name, other.on) == (run.chain.name, run.on)]
    details: dict[str, str] = {}
    for at, method in enumerate(run.chain.methods):
        words = setting_words(method, run.on_pair, [methods[at] for methods in alike])
        details |= {f"{at}.{name}": _shortened(text) for name, text in words.items()}
    return details


def recorded(method: Method, pair: bool) -> dict[str, Any]:
    """Return the keys that a method adds to a run of summary.json."""
    settings = settings_in_effect(method, pair)
    if isinstance(method, InModes):
        return {"mode": settings.get("mode")} | ({method.name: method.settings} if method.learns else {})
    if isinstance(method, RandomViews):
        settings["views"] = method.policy
    return {name: value for name, value in settings.items() if value or not isinstance(method, Voting)}


def brief(value: Any) -> Any:
    """Shorten a value for summary.json. What a method has learned can fill megabytes, and stays in settings.json."""
    if isinstance(value, Mapping):
        return {key: brief(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return f"{len(value):,} values" if len(value) > _MOST_VALUES else [brief(one) for one in value]
    return _shortened(value) if isinstance(value, str) else value


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"

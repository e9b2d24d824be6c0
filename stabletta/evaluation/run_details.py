"""The words that tell a stream's runs apart."""

from collections import Counter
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


def details_of(runs: Sequence[Run], more: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """Return each run's settings in words, and then its `more`. Runs that differ never get the same words."""
    own = [_own(run) for run in runs]
    found = [
        _with_defaults(run, words, runs, own) | dict(extra) for run, words, extra in zip(runs, own, more, strict=True)
    ]
    labels = [(bare_name(run.name), *words.values()) for run, words in zip(runs, found, strict=True)]
    counts = Counter(label for label, _ in set(zip(labels, (run.chain for run in runs), strict=True)))
    for run, words, label in zip(runs, found, labels, strict=True):
        # A method's own words may leave out a setting.
        for other in (
            other for other, theirs in zip(runs, labels, strict=True) if theirs == label and counts[label] > 1
        ):
            words |= {key: _generic(key, value) for key, value in _differences(run, other).items()}
    return [{key: _shortened(text) for key, text in words.items()} for words in found]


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


def _own(run: Run) -> dict[str, str]:
    """Word a run's settings. One that stands for a chain, as `auto` and a recipe do, names the chain instead."""
    if not _is_spelled_out(run):
        return {"chain": run.chain.name}
    each = (setting_words(method, run.on_pair).items() for method in run.chain.methods)
    return {f"{at}.{key}": text for at, words in enumerate(each) for key, text in words}


def _is_spelled_out(run: Run) -> bool:
    return set(bare_name(run.name).split("+")) == {method.name for method in run.chain.methods}


def _with_defaults(
    run: Run, words: dict[str, str], runs: Sequence[Run], own: Sequence[dict[str, str]]
) -> dict[str, str]:
    """Name a default too where it is one of several values, in the form that the others have."""
    words = dict(words)
    for other, theirs in zip(runs, own, strict=True):
        for key, value in _differences(other, run).items() if _is_spelled_out(run) and other.on == run.on else ():
            mine = _settings(run)[key]
            if key not in words and not isinstance(mine, bool) and theirs.get(key) in (value, _generic(key, value)):
                words[key] = str(mine) if theirs.get(key) == value else _generic(key, mine)
    return words


def _settings(run: Run) -> dict[str, Any]:
    return {f"{at}.{key}": value for at, one in enumerate(run.chain.methods) for key, value in one.settings.items()}


def _differences(run: Run, other: Run) -> dict[str, Any]:
    if run.chain.name != other.chain.name:
        return {}
    theirs = _settings(other)
    return {key: value for key, value in _settings(run).items() if value != theirs[key] and value is not None}


def _generic(key: str, value: Any) -> str:
    name = key.partition(".")[2]
    return f"default {name}" if value is None else f"{name}={value}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
